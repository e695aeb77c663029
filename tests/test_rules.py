"""Each rewrite rule fires on one graph and declines a near miss, and both still compute what `ref` does."""

import re
from pathlib import Path

import numpy as np
import pytest

from decoders import decoder
from onnx_text import integers, model, normal

CONSTANTS = {
    **{
        name: np.float32(value)
        for name, value in {"zero": 0, "one": 1, "two": 2, "four": 4, "half": 0.5}.items()
    },
    "root2": np.float32(np.sqrt(2)),
    "step": np.float32(0.02),
    "yes": np.array(True),
    "some": np.arange(4) % 2 == 0,
    "w": normal(4, 4),
    "v": normal(4, 4, seed=1),
    "batched": normal(2, 4, 4),
    "row": normal(4),
    "filters": normal(4, 2, 3, 3),
    "channels": normal(4, 1, 1),
    "quantized": integers(-100, 100, 4, 4, dtype=np.int8),
    "offset": np.int8(0),
    "first": np.array([0]),
    "last": np.array([-1]),
    "run": np.array([1, 2]),
    "gap": np.array([0, 2]),
    "all": np.arange(4).reshape(4, 1),
    "backwards": np.arange(4)[::-1].reshape(4, 1),
    "flat": np.array([16]),
    "stretched": np.array([1, 16]),
    "wide": np.array([2, 8]),
    "group": np.array([1, 1, 32]),
    "planes": np.array([1, 2, 4, 4]),
    "deep": np.array([3, 4, 4]),
    "rows": np.array([1, 0, 2, 0]),
    "columns": np.array([0, 2, 0, -1]),
    "blank": np.zeros([2, 1], np.float32),
    "edges": np.array([0, 0, 1, 2, 0, 0, 2, 1]),
}
GELU = "a = Div(x, {}) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"
NORM = "s = Mul(x, {}) m = ReduceMean(s, last) e = Add(m, four) r = Sqrt(e) y = Div(x, r)"
GROUPS = "g = Reshape(image, group) n = {} y = Reshape(n, planes)"
HALVES = "a, b = Split<num_outputs=2>(x) y = Concat<axis=0>(z, {})"
ATTEND = "s = MatMul(x, z) p = Softmax<axis={}>(s) y = MatMul(p, z)"
EXTREME = "a = ReduceSum(x, first) b = ReduceSum(z, first) c = Concat<axis=0>(a, {}) y = ReduceMax(c, first)"
FOUND = "g = Greater(z, two) i = NonZero(g) c = Cast<to=1>(i) y = Concat<axis=1>(blank, {})"
BOUNDS = "s = ArgMax(x) {} a = Abs(i) b = Neg(i) c = Cast<to=1>(a) d = Cast<to=1>(b) y = Concat<axis=0>(c, d)"
QUANTIZED = "q = QuantizeLinear(x, step, offset) a = DequantizeLinear(q, step, offset) {} y = MatMul(a, b)"

INPUTS = {"x": [4, 4], "z": [4, 4], "t": [2, 4, 4], "image": [1, 2, 4, 4]}
RULES = {
    "neutral_operand": ("y = Mul(x, one)", "y = Div(one, x)"),
    "small_power": ("y = Pow(x, two)", "y = Pow(x, four)"),
    "reciprocal": ("y = Div(one, x)", "y = Div(two, x)"),
    "decided_choice": ("y = Where(yes, x, z)", "y = Where(some, x, z)"),
    "needless_cast": ("d = Cast<to=11>(x) y = Cast<to=1>(d)", "h = Cast<to=10>(x) y = Cast<to=1>(h)"),
    "global_pooling": ("y = MaxPool<kernel_shape=[4,4]>(image)", "y = MaxPool<kernel_shape=[4,3]>(image)"),
    "skip_repeats": ("e = Expand(x, deep) y = Exp(e)", "e = Exp(x) y = Expand(e, deep)"),
    "fold_view": ("f = Transpose(w) y = Add(x, f)", "f = Transpose(z) y = Add(x, f)"),
    "fold_constant": ("e = Exp(w) y = Add(x, e)", "e = Exp(z) y = Add(x, e)"),
    "drop_no_op": ("y = Slice(x, first, flat)", "y = Slice(x, first, last)"),
    "as_reshape": ("r = Reshape(x, flat) y = Expand(r, stretched)", "y = Expand(x, deep)"),
    "shorten_chain": ("a = Transpose(x) y = Transpose(a)", "a = Transpose(x) y = Reshape(a, wide)"),
    "group_norm": (GROUPS.format("LayerNormalization(g, one)"), GROUPS.format("Softmax(g)")),
    "gather_of_range": ("y = Gather(x, run)", "y = Gather(x, gap)"),
    "gather_of_everything": ("y = GatherND(x, all)", "y = GatherND(x, backwards)"),
    "gather_before_conversion": (
        "i = ArgMax(x) j = ReduceMax(i) h = Cast<to=11>(z) y = Gather(h, j)",
        "i = ArgMax(x) h = Cast<to=11>(z) y = Gather(h, i)",
    ),
    "tidy_concat": (
        "a = Concat<axis=0>(x, z) y = Concat<axis=0>(a, x)",
        "a = Concat<axis=0>(x, z) y = Concat<axis=1>(a, a)",
    ),
    "rejoin_slices": (HALVES.format("a, b"), HALVES.format("b, a")),
    "extreme_of_concat": (EXTREME.format("b"), EXTREME.format("x")),
    "concat_as_pad": (FOUND.format("c"), FOUND.format("c, c")),
    "crop_pad": (
        "p = Pad(x, rows, one) y = Slice(p, last, flat)",
        'p = Pad<mode="edge">(x, rows) y = Slice(p, last, flat)',
    ),
    "merge_pads": ("p = Pad(x, rows) y = Pad(p, columns)", "p = Pad(x, rows) y = Pad(p, columns, one)"),
    "recompute_indices": (BOUNDS.format("m = ArgMax<axis=1>(s) i = Neg(m)"), BOUNDS.format("i = Neg(s)")),
    "share_weights": ("y = MatMul(t, w)", "y = MatMul(t, batched)"),
    "absorb_padding": (
        "p = Pad(image, edges) y = Conv(p, filters)",
        "p = Pad(image, edges, one) y = Conv(p, filters)",
    ),
    "negate_bias": ("c = MatMul(x, w) y = Sub(c, row)", "c = MatMul(x, w) y = Sub(row, c)"),
    "merge_biases": (
        "c = MatMul(x, w) a = Sub(c, row) y = Add(a, two)",
        "c = MatMul(x, w) a = Sub(row, c) y = Add(a, two)",
    ),
    "gelu": (GELU.format("root2"), GELU.format("two")),
    "layer_norm": (NORM.format("x"), NORM.format("z")),
    "attention": (ATTEND.format(1), ATTEND.format(0)),
    "extend_producer": ("p = MatMul(x, w) y = Relu(p)", "p = MatMul(x, w) r = Relu(p) y = MatMul(r, p)"),
    "absorb_pointwise": (
        "e = Exp(x) y = ReduceMax(e, last)",
        "e = Exp(x) m = ReduceMax(e, last) y = MatMul(e, m)",
    ),
    "absorb_statistic": ("m = ReduceMax(x, last) y = Sub(x, m)", "m = ReduceMax(x, last) y = Sub(t, m)"),
    "cancel_reshapes": (
        "p = MatMul(t, w) r = Relu(p) y = MatMul(r, v)",
        "p = MatMul(x, w) r = Reshape(p, wide) y = Softmax(r)",
    ),
    "merge_products": (
        "a = MatMul(x, w) b = MatMul(x, v) y = MatMul(a, b)",
        "a = MatMul(x, w) b = MatMul(z, v) y = MatMul(a, b)",
    ),
    "quantized_product": (
        QUANTIZED.format("b = DequantizeLinear(quantized, step)"),
        QUANTIZED.format("b = Neg(w)"),
    ),
}


# The unit tests of the passes have these: no finite ONNX model that is only compiled holds what they match.
TESTED_IN_RUST = ["unsigned_weights", "scale_weights", "separate_padding", "pad_for_non_finite_weights"]
TESTED_IN_RUST += ["gather_of_positions", "gather_nd_of_positions"]
# Only the gpu target asks for these.
TESTED_IN_RUST += ["product_as_projection", "absorb_gate", "absorb_norm", "pad_heads", "expand_wide_heads"]
TESTED_IN_RUST += ["inline_broadcast", "apply_to_parts", "split_gated_product", "unflatten_product"]
TESTED_IN_RUST += [
    "gather_rows",
    "convolve_before_upsampling",
    "convolve_shuffled_rows",
    "join_norm",
    "absorb_affine",
    "join_depthwise",
]


# These match only in a whole decoder.
DECODER_RULES = {"share_heads", "append_to_cache", "absorb_rotary"}


def rules_fired(driver, nodes):
    inputs = ", ".join(f"float{lengths} {name}" for name, lengths in INPUTS.items())
    proto = model(f"({inputs}) => (y) {{ {nodes} }}", **CONSTANTS)
    trace = driver("verify", proto, "--cpu", "--rms-tol", "1e-6", TRACE_MATCHES="1").stdout
    return re.findall(r"Matched by (\w+):", trace)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_fires_only_where_it_holds(driver, rule):
    firing, near_miss = RULES[rule]
    assert rule in rules_fired(driver, firing)
    assert rule not in rules_fired(driver, near_miss)


@pytest.mark.parametrize(("form", "expected"), [("concat", DECODER_RULES), ("grouped", set())])
def test_only_attention_that_is_spelled_out_is_made_into_attention_over_a_cache(driver, form, expected):
    trace = driver("verify", decoder(form), "--cpu", "--rms-tol", "1e-6", TRACE_MATCHES="1").stdout
    assert DECODER_RULES & set(re.findall(r"Matched by (\w+):", trace)) == expected


def test_every_rule_of_the_optimizer_has_a_case():
    sources = (Path(__file__).parent.parent / "src/passes/src/rules").rglob("*.rs")
    lists = re.findall(r"=\s+rules!\[(.*?)\]", "".join(path.read_text() for path in sources), re.DOTALL)
    names = re.findall(r"(\w+)(?:\(folder\))?:", ",".join(lists))
    assert set(names) == {*RULES, *DECODER_RULES, *TESTED_IN_RUST}


def test_winograd_needs_fast_math(driver):
    proto = model("(float[1,32,32,32] x) => (y) { y = Conv(x, w) }", w=normal(64, 32, 3, 3))
    for flags, is_used in [([], True), (["--disable-fast-math"], False)]:
        assert ("winograd" in driver("perf", proto, "--cpu", "-n", "1", *flags).stdout) == is_used
