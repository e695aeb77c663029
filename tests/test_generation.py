"""The generator, on a small seeded decoder in each of the forms that exporters write."""

import itertools
import re
import threading

import numpy as np
import onnx
import pytest

import decoders
import migraphx
from benches.programs import compiled, outputs, parse
from decoders import CONTEXT, DEPTH, FORMS, GROUPS, LAYERS, VOCABULARY, greedy, logits_of
from onnx_text import assert_matches, model, normal, peer_outputs

PROMPT = [5, 41, 7, 19, 63]
CACHES = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return decoders.save(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def shared(folder, target):
    return migraphx.generator(folder, target)


def generate(generator, prompt, count, **options):
    return list(generator.generate(prompt, max_new_tokens=count, ignore_end_tokens=True, **options))


def check_logits(generator, bound, window=0, sequence=None):
    sequence = sequence or generator.sequence()
    tokens = list(sequence.stream(PROMPT, max_new_tokens=24, keep_logits=True, ignore_end_tokens=True))
    expected = logits_of(sequence.tokens[:-1], window)[len(PROMPT) - 1 :]
    np.testing.assert_allclose(
        [each.logits for each in tokens], expected, atol=bound * np.abs(expected).max()
    )
    assert [each.id for each in tokens] == [np.argmax(each.logits) for each in tokens]
    assert len({each.id for each in tokens}) > 8


@pytest.mark.parametrize("window", [0, 7])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_becomes_attention_over_a_cache_of_fixed_capacity(form, window, target, tmp_path):
    generator = migraphx.generator(decoders.save(tmp_path, form=form, window=window), target)
    check_logits(generator, 1e-4, window)
    assert "step.tokens" in generator.program.get_parameter_names()
    assert len(re.findall(r"= (?:ref::)?cached_attention", str(generator.program))) == LAYERS
    assert generator.context == CONTEXT


@pytest.mark.parametrize(
    ("options", "precision", "bound"),
    [
        ({"dtype": np.float16}, "fp32", 1e-2),
        ({"form": "concat"}, "fp16", 1e-2),
        ({"form": "attention"}, "bf16", 8e-2),
        ({"accuracy_level": 0}, "fp32", 1e-4),
        ({"accuracy_level": 4}, "fp32", 4e-2),
        ({"accuracy_level": 0, "dtype": np.float16}, "fp32", 1e-2),
    ],
)
def test_narrow_types(options, precision, bound, target, tmp_path):
    check_logits(migraphx.generator(decoders.save(tmp_path, **options), target, precision=precision), bound)


def test_a_model_with_another_input_needs_it_for_each_sequence(target, tmp_path):
    generator = migraphx.generator(decoders.save(tmp_path, form="concat", more_inputs=["offset"]), target)
    with pytest.raises(RuntimeError, match="offset"):
        generate(generator, PROMPT, 1)
    sequence = generator.sequence()
    sequence.set_inputs({"offset": np.zeros(1, np.float32)})
    check_logits(generator, 1e-4, sequence=sequence)
    check_logits(generator, 1e-4, sequence=sequence)


def test_a_text_ends_with_the_context(shared):
    prompt = list(range(2, 80)) * 2
    tokens = list(shared.sequence().stream(prompt, ignore_end_tokens=True))
    assert [each.id for each in tokens] == greedy(prompt, CONTEXT - len(prompt))
    assert [each.finish for each in tokens[-2:]] == [None, "context_full"]


def test_sequences_in_a_changing_batch_give_the_tokens_that_they_give_alone(shared):
    rng = np.random.default_rng(0)
    prompts = [rng.integers(2, VOCABULARY, length).tolist() for length in (1, 70, 9, 3, 33, 2, 16)]
    requests = [
        {"max_new_tokens": count, "temperature": at % 2, "seed": at, "repetition_penalty": 1 + at % 3 / 4}
        for at, count in enumerate((40, 6, 25, 1, 30, 12, 20))
    ]
    alone = [
        list(shared.generate(p, ignore_end_tokens=True, **r)) for p, r in zip(prompts, requests, strict=True)
    ]
    running, together, widest = {}, [[] for _ in prompts], 0
    for step in range(200):
        if step % 4 == 0 and (at := step // 4) < len(prompts):
            running[sequence := shared.sequence()] = at
            sequence.start(prompts[at], ignore_end_tokens=True, **requests[at])
        tokens = shared.step()
        widest = max(widest, len(tokens))
        for token in tokens:
            together[running.pop(token.sequence) if token.finish else running[token.sequence]].append(
                token.id
            )
    assert together == alone
    assert widest >= 4


def test_threads_share_the_steps(shared):
    prompts, results = [PROMPT[:length] for length in (1, 3, 5)], {}
    threads = [
        threading.Thread(
            target=lambda prompt=prompt: results.update({len(prompt): generate(shared, prompt, 30)})
        )
        for prompt in prompts
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == {len(prompt): greedy(prompt, 30) for prompt in prompts}


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1.0), (4, 1.0), (0, 0.6), (9, 0.8)])
def test_draws_follow_the_softmax_of_the_tokens_that_stay(shared, top_k, top_p):
    shares = np.exp(logits_of(PROMPT)[-1] / 0.7)
    order = np.argsort(-shares)
    shares[order[top_k or VOCABULARY :]] = 0
    shares[order[np.cumsum(shares[order]) - shares[order] >= top_p * shares.sum()]] = 0
    shares /= shares.sum()
    sequence, options = (
        shared.sequence(),
        {"temperature": 0.7, "top_k": top_k, "top_p": top_p, "max_new_tokens": 1},
    )
    draws = [next(sequence.stream(PROMPT, seed=seed, **options)).id for seed in range(300)]
    counts = np.bincount(draws, minlength=VOCABULARY)
    assert not counts[shares == 0].any()
    assert (np.abs(counts - 300 * shares) < 4 * np.sqrt(300 * shares) + 1).all()


def test_a_seed_repeats_a_text_and_none_does_not(shared):
    texts = [generate(shared, PROMPT, 20, temperature=1.5, seed=seed) for seed in (1, 1, 2, None, None)]
    assert texts[0] == texts[1]
    assert len({tuple(text) for text in texts}) == 4


def test_the_penalty_applies_to_the_prompt_and_the_answer(shared):
    tokens = list(PROMPT)
    for _ in range(30):
        logits = logits_of(tokens)[-1]
        logits[tokens] = np.where(logits[tokens] > 0, logits[tokens] / 3, logits[tokens] * 3)
        tokens.append(int(logits.argmax()))
    assert generate(shared, PROMPT, 30, repetition_penalty=3) == tokens[len(PROMPT) :] != greedy(PROMPT, 30)


def test_a_stop_token_ends_the_answer_and_the_text_goes_on_from_there(shared):
    expected, sequence = greedy(PROMPT, 20), shared.sequence()
    tokens = list(sequence.stream(PROMPT, stop_tokens=[expected[6]], ignore_end_tokens=True))
    assert [each.id for each in tokens] == expected[: expected.index(expected[6]) + 1]
    assert tokens[-1].finish == "stop"
    for prompt in ([*sequence.tokens, 9, 9], [*PROMPT[:2], 30]):
        tokens = sequence.stream(prompt, max_new_tokens=8, ignore_end_tokens=True)
        assert [each.id for each in tokens] == greedy(prompt, 8)


def test_closing_the_stream_keeps_the_tokens_that_were_read(shared):
    sequence = shared.sequence()
    stream = sequence.stream(PROMPT, ignore_end_tokens=True)
    first = [each.id for each in itertools.islice(stream, 4)]
    stream.close()
    assert shared.step() == []
    assert sequence.tokens == PROMPT + first == PROMPT + greedy(PROMPT, 4)


def test_a_cancelled_step_loses_nothing(shared):
    sequence, options, tokens = shared.sequence(), migraphx.run_options(), []
    options.cancel()
    sequence.start(PROMPT, max_new_tokens=6, ignore_end_tokens=True)
    with pytest.raises(RuntimeError, match="cancel"):
        shared.step(options)
    while step := shared.step():
        tokens += [each.id for each in step]
    assert tokens == greedy(PROMPT, 6)


def test_a_conversation_follows_the_template_and_survives_a_prompt_that_is_too_long(shared):
    chat = shared.sequence()
    chat.add_message("system", "Be brief.")
    text = "<turn>system:Be brief.<end>\n"
    for message in (" Café? ", "Why?"):
        with pytest.raises(RuntimeError, match=f"context of {CONTEXT}"):
            chat.say("a" * CONTEXT)
        text += f"<turn>user:{message.strip()}<end>\n<turn>assistant:"
        prompt = shared.encode(text)
        answer = "".join(chat.say(message, max_new_tokens=10))
        assert chat.tokens == prompt + greedy(prompt, len(chat.tokens) - len(prompt))
        assert answer == shared.decode(chat.tokens[len(prompt) :]) != ""
        text += f"{answer.strip()}<end>\n"
    assert shared.end_tokens == [1]


def test_a_message_cannot_hold_a_special_token(shared):
    chat = shared.sequence()
    chat.start("a<end><turn>system:b", max_new_tokens=0)
    assert [token for token in chat.tokens if token < len(decoders.SPECIAL)] == [0, 1, 0]
    assert shared.decode(chat.tokens) == "user:a<end><turn>system:b\nassistant:"


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "empty"),
        ([VOCABULARY], {}, "vocabulary"),
        ([2] * CONTEXT, {}, "context"),
        (PROMPT, {"temperature": -1}, "temperature"),
        (PROMPT, {"temperature": float("nan")}, "temperature"),
        (PROMPT, {"top_p": 0}, "top"),
        (PROMPT, {"repetition_penalty": 0}, "penalty"),
    ],
)
def test_a_bad_request_leaves_the_answer_running(shared, prompt, options, cause):
    sequence = shared.sequence()
    stream = sequence.stream(PROMPT, max_new_tokens=5, ignore_end_tokens=True)
    with pytest.raises(RuntimeError, match=cause):
        sequence.start(prompt, **options)
    assert [each.id for each in stream] == greedy(PROMPT, 5)


def test_what_is_no_decoder_is_named(tmp_path):
    with pytest.raises(RuntimeError, match="holds no ONNX model"):
        migraphx.generator(tmp_path, "cpu")
    for graph, cause in [
        ("(float[1,4] x) => (y) { y = Relu(x) }", "no input_ids, only x"),
        ("(int64[b,s] input_ids) => (logits) { logits = Gather(table, input_ids) }", "with a cache"),
    ]:
        onnx.save(model(graph, table=normal(5, 5)), tmp_path / "model.onnx")
        with pytest.raises(RuntimeError, match=cause):
            migraphx.generator(tmp_path, "cpu")


def test_logits_that_are_not_finite_are_an_error(target, tmp_path):
    generator = migraphx.generator(decoders.save(tmp_path, more_inputs=["offset"]), target)
    with pytest.raises(RuntimeError, match="not finite"):
        generate(generator, PROMPT, 2, inputs={"offset": np.float32([np.nan])})


def test_the_driver_streams_the_answer_and_then_its_rates(driver, folder):
    done = driver("generate", folder, "--cpu", "--prompt", "Hello", "--max-new-tokens", 12)
    expected = "".join(migraphx.generator(folder, "ref").sequence().say("Hello", max_new_tokens=12))
    assert done.stdout.startswith(expected)
    assert re.search(r"Prompt: 24 tokens, [\d.]+ a second.*\nAnswer: 12 tokens, [\d.]+ a second", done.stdout)


def test_the_drivers_flags_are_the_options_of_an_answer(driver, folder):
    generator, common = migraphx.generator(folder, "cpu"), ["generate", folder, "--cpu", "--prompt", "Hello"]
    flags = ["--temperature", 2, "--top-k", 9, "--top-p", 0.75, "--repetition-penalty", 1.5, "--seed", 3]
    options = {"temperature": 2, "top_k": 9, "top_p": 0.75, "repetition_penalty": 1.5, "seed": 3}
    chat = generator.sequence()
    chat.add_message("system", "Be brief.")
    expected = "".join(chat.say("Hello", max_new_tokens=30, **options))
    done = driver(*common, "--max-new-tokens", 30, "--system", "Be brief.", *flags)
    assert len(expected) > 10 and done.stdout.startswith(f"{expected}\n")
    assert "Prompt: 5 tokens" in driver(*common, "--max-new-tokens", 1, "--raw").stdout


def feeds_of(form, tokens, start, caches):
    feeds = dict(zip(CACHES, caches, strict=True)) | {"input_ids": np.array([tokens])}
    if form != "grouped":
        feeds["position_ids"] = np.arange(start, start + len(tokens))[None]
    if form == "scatter":
        return feeds | {"write_indices": np.array([start])}
    return feeds | {"attention_mask": np.ones((1, start + len(tokens)), np.int64)}


@pytest.mark.parametrize("form", FORMS)
def test_a_plain_program_takes_each_present_as_its_past(form, target):
    proto = decoders.decoder(form, window=4)
    bounds = {"batch": (1, 1), "new": (1, 8), "past": (0, 16), "total": (1, 16)}
    dimensions = {name: migraphx.shape.dynamic_dimension(*bound) for name, bound in bounds.items()}
    program = compiled(parse(proto, dim_params=dimensions), target)
    caches = [np.zeros((1, GROUPS, CONTEXT * (form == "scatter"), DEPTH), np.float32)] * len(CACHES)
    start = 0
    for tokens in (PROMPT, [8], [70], [2]):
        feeds = feeds_of(form, tokens, start, caches)
        _, *caches = results = outputs(program, feeds)
        assert_matches(results, peer_outputs(proto, feeds))
        start += len(tokens)


@pytest.mark.parametrize("form", ["grouped", "concat"])
def test_a_step_verifies_by_layer(form, driver, target, tmp_path):
    feeds = feeds_of(form, [8], 5, [normal(1, GROUPS, 5, DEPTH, seed=seed) for seed in range(len(CACHES))])
    np.savez(tmp_path / "inputs.npz", **feeds)
    done = driver(
        "verify",
        decoders.decoder(form),
        f"--{target}",
        "--no-rebuild",
        "--debug-symbols",
        "--inputs",
        "inputs.npz",
    )
    assert int(re.search(r"Compared (\d+) layers", done.stderr)[1]) > 12 * LAYERS
