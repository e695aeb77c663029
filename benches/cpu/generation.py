"""Time the generator on `cpu`: SmolLM2 beside onnxruntime-genai, and Whisper beside ONNX Runtime."""

import argparse
import json
import runpy
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import onnxruntime_genai

import migraphx
from benches.models.catalog import Array

NEW_TOKENS = 128
PROMPT_LENGTHS = (16, 1000)
SCORED_TOKENS = 512
PAUSE_SECONDS = 0.2
TEXT = Path(__file__).parents[1] / "models" / "sentences.txt"


def peer_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options)


def peer_tokens(model: Any, prompt: list[int]) -> Iterator[int]:
    options = onnxruntime_genai.GeneratorParams(model)
    options.set_search_options(max_length=len(prompt) + NEW_TOKENS)
    generator = onnxruntime_genai.Generator(model, options)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
        yield int(generator.get_next_tokens()[0])


def timed(generate: Callable[[], Iterator[Any]]) -> tuple[list[Any], list[float]]:
    """What is yielded, and the seconds after which each item came."""
    # The other engine's threads spin for a while.
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    items, times = zip(*((item, time.perf_counter() - began) for item in generate()), strict=True)
    return list(items), list(times)


def perplexity(logits: Array, tokens: list[int]) -> float:
    scores = logits.astype(np.float64)
    return float(np.exp((np.logaddexp.reduce(scores, 1) - scores[range(len(tokens)), tokens]).mean()))


def perplexities(
    folder: Path, ours: migraphx.generator, text: list[int], threads: int
) -> tuple[float, float]:
    """Ours reads one token at a time, as it does in an answer."""
    sequence, session = ours.sequence(), peer_session(folder / "model.onnx", threads)
    steps = (sequence.stream(text[:end], max_new_tokens=1, keep_logits=True) for end in range(1, len(text)))
    found = np.array([next(step).logits for step in steps], np.float32)
    feeds = empty_caches(session, 3, 64) | {"input_ids": np.array([text[:-1]])}
    expected = session.run(["logits"], feeds | {"attention_mask": np.ones_like(feeds["input_ids"])})[0][0]
    return perplexity(found, text[1:]), perplexity(expected, text[1:])


def empty_caches(session: Any, heads: int, depth: int) -> dict[str, Array]:
    names = (each.name for each in session.get_inputs() if each.name.startswith("past_key_values"))
    return dict.fromkeys(names, np.zeros((1, heads, 0, depth), np.float32))


def language_model(name: str, options: argparse.Namespace) -> None:
    folder = options.folder / f"smollm2-{name}"
    ours, config = (
        migraphx.generator(folder, "cpu", threads=options.threads),
        onnxruntime_genai.Config(str(folder)),
    )
    session = {"session_options": {"intra_op_num_threads": options.threads}}
    # With padding as the only end token, the peer's answers are as long as ours.
    config.overlay(json.dumps({"model": {"decoder": session, "eos_token_id": 16}}))
    peer, text = onnxruntime_genai.Model(config), ours.encode(TEXT.read_text().partition("\n")[2])
    for length in PROMPT_LENGTHS:
        prompt = text[:length]
        engines = (
            partial(ours.generate, prompt, max_new_tokens=NEW_TOKENS, ignore_end_tokens=True),
            partial(peer_tokens, peer, prompt),
        )
        found, expected = zip(
            *([timed(engine) for engine in engines] for _ in range(options.rounds)), strict=True
        )
        if name == "fp32" and found[0][0] != expected[0][0]:
            raise ValueError("the tokens are not onnxruntime-genai's")
        firsts = [1e3 * statistics.median(times[0] for _, times in runs) for runs in (found, expected)]
        rates = [
            1 / statistics.median(np.diff(times).mean() for _, times in runs) for runs in (found, expected)
        ]
        line = f"{name} after {length:4}: {rates[0]:.1f} and {rates[1]:.1f} tokens/s"
        line += f", ratio {rates[0] / rates[1]:.2f}"
        print(f"{line}; first token after {firsts[0]:.0f} and {firsts[1]:.0f} ms", flush=True)
    scores = perplexities(folder, ours, text[:SCORED_TOKENS], options.threads)
    print(f"{name} perplexity: {scores[0]:.3f}, and {scores[1]:.3f} in ONNX Runtime", flush=True)
    if not abs(scores[0] / scores[1] - 1) < 0.01:
        raise ValueError("the perplexities differ by more than 1%")


def peer_transcript(sessions: list[Any], features: Array, prompt: list[int], end: int) -> Iterator[int]:
    encoder, decoder = sessions
    feeds = empty_caches(decoder, 6, 64)
    names = [each.name.replace("present", "past_key_values") for each in decoder.get_outputs()[1:]]
    feeds["encoder_hidden_states"] = encoder.run(None, {"input_features": features})[0]
    new, past = prompt, 0
    while new != [end]:
        feeds |= {"input_ids": np.array([new]), "use_cache_branch": np.array([past > 0])}
        if any(each.name == "cache_position" for each in decoder.get_inputs()):
            feeds["cache_position"] = np.arange(past, past + len(new))
        logits, *caches = decoder.run(None, feeds)
        feeds |= {name: x for name, x in zip(names, caches, strict=True) if "decoder" in name or not past}
        new, past = [int(logits[0, -1].argmax())], past + len(new)
        yield new[0]


def whisper(options: argparse.Namespace) -> None:
    import librosa
    from transformers import WhisperFeatureExtractor

    folder = options.folder / "whisper-tiny"
    sound, rate = librosa.load(options.speech, sr=16000)
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(sound, sampling_rate=rate, return_tensors="np").input_features
    ours = migraphx.generator(folder, "cpu", threads=options.threads)
    settings = json.loads((folder / "generation_config.json").read_bytes())
    prompt = [settings["decoder_start_token_id"], settings["lang_to_id"]["<|en|>"]]
    prompt += [settings["task_to_id"]["transcribe"], settings["no_timestamps_token_id"]]
    sessions = [
        peer_session(folder / f"{name}.onnx", options.threads)
        for name in ("encoder_model", "decoder_model_merged")
    ]
    engines = (
        partial(ours.generate, prompt, {"input_features": features}),
        partial(peer_transcript, sessions, features, prompt, settings["eos_token_id"]),
    )
    found, expected = zip(
        *([timed(engine) for engine in engines] for _ in range(options.rounds)), strict=True
    )
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/transcribe/transcribe.py"))
    text = "".join(example["transcribe"](ours, settings, features))
    if found[0][0] != expected[0][0] or text != ours.decode(expected[0][0]):
        raise ValueError("the transcript is not ONNX Runtime's")
    totals = [1e3 * statistics.median(times[-1] for _, times in runs) for runs in (found, expected)]
    print(f"whisper-tiny, {len(found[0][0])} tokens: {totals[0]:.0f} and {totals[1]:.0f} ms\n{text}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="holds the exported models")
    parser.add_argument("--weights", nargs="*", choices=["int4", "fp32"], default=["int4", "fp32"])
    parser.add_argument(
        "--speech", type=Path, help="a recording in English; without one, Whisper is left out"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine takes")
    options = parser.parse_args()
    print("Each pair of figures is ours, then the peer's.")
    for name in options.weights:
        language_model(name, options)
    if options.speech:
        whisper(options)
    return 0
