"""The generator on a small model in the form of Optimum's Whisper and T5, with a merged decoder."""

import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import model, normal, peer_outputs

PROMPT, VOCABULARY = [3, 17, 8, 30], 40
CACHES = [f"0.{side}.{part}" for side in ("decoder", "encoder") for part in ("key", "value")]
#: What picks a score's bias from the table. T5 goes by the distance, and Whisper has none.
BIASES = {"none": "Mul(behind, zero)", "relative": "Identity(behind)", "absolute": "Sub(rows, behind)"}


def heads(name, x):
    return f"""{name}_all = MatMul({x}, w_{name})  {name}_split = Reshape({name}_all, split)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}_split)"""


def attend(name, x, q, k, v, bias):
    return f"""{name}_t = Transpose<perm = [0, 1, 3, 2]>({k})  {name}_s = MatMul({q}, {name}_t)
        {name}_b = Add({name}_s, {bias})  {name}_p = Softmax({name}_b)  {name}_m = MatMul({name}_p, {v})
        {name}_r = Transpose<perm = [0, 2, 1, 3]>({name}_m)  {name}_j = Reshape({name}_r, joined)
        {name} = Add({x}, {name}_j)"""


def branch(has_past, bias, has_mask):
    past = [f'"past_key_values.{name}"' for name in CACHES]
    if has_past:
        caches = f"""keys = Concat<axis = 2>({past[0]}, k)  values = Concat<axis = 2>({past[1]}, v)
            ek = Identity({past[2]})  ev = Identity({past[3]})"""
    else:
        caches = "keys = Identity(k)  values = Identity(v) "
        caches += " ".join(heads(name, "encoder_hidden_states") for name in ("ek", "ev"))
    return f"""branch () => (float y, float keys, float values, float ek, float ev) {{
        x = Gather(embedding, input_ids)  {" ".join(heads(name, "x") for name in "qkv")}  {caches}
        sizes = Shape(keys)  total = Gather(sizes, two)  new_sizes = Shape(k)  count = Gather(new_sizes, two)
        start = Sub(total, count)  positions = Range(start, total, one)  rows = Unsqueeze(positions, last)
        columns = Range(zero, total, one)  behind = Sub(rows, columns)
        picked = {BIASES[bias]}  buckets = Clip(picked, zero, eight)  added = Gather<axis = 1>(table, buckets)
        visible = GreaterOrEqual(behind, zero)
        bias = {"Where(visible, added, lowest)" if has_mask else "Identity(added)"}
        {attend("mixed", "x", "q", "keys", "values", "bias")}  {heads("eq", "mixed")}
        {attend("crossed", "mixed", "eq", "ek", "ev", "nothing")}  y = MatMul(crossed, head) }}"""


def decoder(bias, has_mask):
    lengths = ["past", "past", "encoded", "encoded"]
    pasts = [f'float[batch, 2, {n}, 8] "past_key_values.{c}"' for c, n in zip(CACHES, lengths, strict=True)]
    presents = [f'"present.{name}"' for name in CACHES]
    declared = ", ".join(f"float[?, 2, ?, 8] {name}" for name in presents)
    graph = f"""(int64[batch, new] input_ids, float[batch, frames, 16] encoder_hidden_states,
            {", ".join(pasts)}, bool[1] use_cache_branch)
        => (float[batch, new, {VOCABULARY}] logits, {declared}) {{
        logits, {", ".join(presents)} = If(use_cache_branch)
            <then_branch = {branch(True, bias, has_mask)}, else_branch = {branch(False, bias, True)}> }}"""
    names = ["q", "k", "v", "eq", "ek", "ev"]
    weights = {f"w_{name}": normal(16, 16, seed=seed) / 4 for seed, name in enumerate(names)}
    weights |= {"embedding": normal(VOCABULARY, 16), "head": normal(16, VOCABULARY)}
    weights |= {"table": normal(2, 9) * (bias != "none"), "nothing": np.float32(0)}
    numbers = {"zero": 0, "one": 1, "two": 2, "eight": 8, "last": [1], "lowest": np.finfo(np.float32).min}
    return model(graph, **weights, **numbers, split=[0, 0, 2, 8], joined=[0, 0, 16])


@pytest.mark.parametrize(
    ("bias", "has_mask", "is_in_place"),
    [("none", True, True), ("relative", True, True), ("relative", False, True), ("absolute", True, False)],
)
def test_sequences_with_their_own_encodings_give_the_logits_of_one_pass(
    bias, has_mask, is_in_place, target, tmp_path
):
    proto = decoder(bias, has_mask)
    onnx.save(proto, tmp_path / "decoder_model_merged.onnx")
    encoder = "(float[batch, frames, 16] features) => (float[batch, frames, 16] y) { y = Tanh(features) }"
    onnx.save(model(encoder), tmp_path / "encoder_model.onnx")
    (tmp_path / "config.json").write_text('{"max_target_positions": 64}')
    generator = migraphx.generator(tmp_path, target)
    assert ("use_cache_branch" not in generator.program.get_parameter_names()) == is_in_place
    with pytest.raises(RuntimeError, match="encoder_hidden_states"):
        list(generator.generate(PROMPT, max_new_tokens=1))

    features = {generator.sequence(): normal(1, frames, 16) for frames in (5, 21)}
    for sequence, each in features.items():
        sequence.set_inputs({"features": each})
        sequence.start(PROMPT, max_new_tokens=20, keep_logits=True, temperature=2, seed=1)
    tokens = [token for step in iter(generator.step, []) for token in step]
    for sequence, each in features.items():
        feeds = {f"past_key_values.{name}": normal(1, 2, 0, 8) for name in CACHES}
        feeds |= {"input_ids": np.array([sequence.tokens[:-1]]), "encoder_hidden_states": np.tanh(each)}
        expected = peer_outputs(proto, feeds | {"use_cache_branch": np.array([False])})[0][0, -20:]
        logits = [token.logits for token in tokens if token.sequence is sequence]
        np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())
