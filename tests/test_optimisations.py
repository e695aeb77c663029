"""An optimisation may change rounding, and nothing else.

Each graph just hits or just misses a rule or a special kernel. A fast target must agree with `ref` on it, on
ordinary inputs and with one NaN, infinity, signed zero or extreme value placed among them. Every draw is
seeded by the test's name, so a failure repeats.
"""

import zlib

import numpy as np
import pytest

from onnx_text import compiled, model, outputs, parse
from test_rules import CONSTANTS, INPUTS, RULES

OUTLIERS = {
    np.dtype(np.float32): [np.nan, np.inf, -np.inf, -3e38, 1e8, -0.0, 1e-30],
    np.dtype(np.float16): [np.nan, np.inf, -np.inf, -0.0],
}
TYPE_NAMES = {"float32": "float", "float16": "float16", "uint8": "uint8", "int8": "int8", "bool": "bool"}
# The HIP stand-in takes seconds to compile each kernel.
SEEDS = {"cpu": 24, "gpu": 10}


@pytest.fixture
def random(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def fast_target(target):
    if target == "ref":
        pytest.skip("ref is what the others are compared with")
    return target


def runner(proto, target):
    # A size that is written as 0 is open unless it is given.
    sizes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in proto.graph.input}
    program = compiled(parse(proto, map_input_dims=sizes), target)
    return lambda feeds: outputs(program, feeds)[0]


def with_outliers(random, feeds, left_out):
    """`feeds` with one element changed, for each outlier and each float input."""
    for name, array in feeds.items():
        for outlier in OUTLIERS.get(array.dtype, []) if array.size else []:
            if outlier in left_out:
                continue
            changed = array.copy()
            changed.flat[random.integers(array.size)] = outlier
            yield f"{outlier} in {name}", feeds | {name: changed}


def compare(random, target, nodes, feeds, constants, left_out=()):
    declared = ", ".join(f"{TYPE_NAMES[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items())
    proto = model(f"({declared}) => (y) {{ {nodes} }}", **constants)
    reference, candidate = runner(proto, "ref"), runner(proto, target)
    # An outlier must not widen the tolerance of the outputs that it does not reach.
    ordinary = np.abs(reference(feeds).astype(np.float64))
    size = ordinary[np.isfinite(ordinary)].max(initial=0)
    for label, arrays in [("ordinary inputs", feeds), *with_outliers(random, feeds, left_out)]:
        got, want = candidate(arrays), reference(arrays)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        bound = 1e-2 if want.dtype == np.float16 else 1e-4
        context = f"{label} of ({declared}) {nodes}"
        np.testing.assert_allclose(got, want, rtol=bound, atol=bound * size, err_msg=context)


def floats(random, *lengths, dtype=np.float32):
    return random.standard_normal(lengths).astype(dtype)


def pick(random, *choices):
    return choices[random.integers(len(choices))]


@pytest.mark.parametrize("side", ["hit", "miss"])
@pytest.mark.parametrize("rule", RULES)
def test_each_rule(fast_target, random, rule, side):
    feeds = {name: floats(random, *lengths) for name, lengths in INPUTS.items()}
    nodes = RULES[rule][side == "miss"]
    # A second product sums terms that each overflow a float, but not the doubles that `ref` sums in.
    left_out = [-3e38] if nodes.count("MatMul") > 1 else []
    compare(random, fast_target, nodes, feeds, CONSTANTS, left_out)


def attention(random):
    queries, keys, depth = pick(random, 0, 1, 5, 30), pick(random, 1, 7, 70), pick(random, 1, 8, 16)
    feeds = {
        "q": floats(random, 1, 2, queries, depth),
        "k": floats(random, 1, 2, depth, keys),
        "v": floats(random, 1, 2, keys, 8),
        "causal": np.tril(np.ones((queries, keys), bool)),
        "padding": np.arange(keys) < random.integers(keys + 1),
    }
    fills = (-np.inf, np.finfo(np.float32).min, -1e9, -1e4, 0)
    constants = {name: np.float32(pick(random, *fills)) for name in ("low", "lower")}
    constants |= {"scale": np.float32(0.25), "zero": np.float32(0), "bias": floats(random, queries, keys)}
    steps = ["Mul({}, scale)", "Where(causal, {}, low)", "Where(padding, {}, lower)", "Add({}, bias)"]
    nodes = ["s0 = MatMul(q, k)"]
    for step in random.permutation(steps)[: random.integers(1, 5)]:
        nodes.append(f"s{len(nodes)} = {step.format(f's{len(nodes) - 1}')}")
    guard = pick(random, "w = Identity(p)", "n = IsNaN(p) w = Where(n, zero, p)")
    return f"{' '.join(nodes)} p = Softmax(s{len(nodes) - 1}) {guard} y = MatMul(w, v)", feeds, constants


def attention_in_windows(random):
    """Each of three windows has a mask of its own, in every image."""
    images = pick(random, 1, 2)
    feeds = {name: floats(random, 3 * images, 2, 8, 8) for name in "qkv"}
    constants = {
        "bias": floats(random, 2, 8, 8),
        # Between these a weight is subnormal, and rounding decides whether it makes an infinity a NaN.
        "mask": np.float32(pick(random, -30, -1e4)) * (random.random((3, 1, 8, 8)) < 0.3),
        "keep": random.random((3, 1, 8, 8)) < 0.7,
        "low": np.float32(-1e9),
        "windows": [images, 3, 2, 8, 8],
        "joined": [3 * images, 2, 8, 8],
    }
    biased = pick(random, "Add(s, bias)", "Identity(s)")
    masked = pick(random, "Add(w, mask)", "Where(keep, w, low)")
    scores = f"s = MatMul(q, k) b = {biased} w = Reshape(b, windows) m = {masked} j = Reshape(m, joined)"
    return f"{scores} p = Softmax(j) y = MatMul(p, v)", feeds, constants


def sums_of_bytes(random):
    """A 32-bit sum holds 33,025 products of 255, and 65,793 of 255 and -128."""
    terms, dtype = pick(random, 1, 33_025, 33_026, 65_794, 140_000), pick(random, np.uint8, np.int8)
    extreme = 255 if dtype == np.uint8 else -128
    feeds = {"a": np.full((pick(random, 0, 1, 3), terms), pick(random, 255, 254), np.uint8)}
    constants = {"b": np.full((terms, 2), extreme, dtype), "step": np.float32(0.5)}
    widen = pick(random, "Cast<to=1>({})", "DequantizeLinear({}, step)")
    return f"f = {widen.format('a')} g = {widen.format('b')} y = MatMul(f, g)", feeds, constants


def extreme_quantization_scales(random):
    feeds = {"a": random.integers(0, 2, (3, 8)).astype(np.uint8)}
    first, second = pick(random, (1e37, 1e-37), (1e-30, 1e30), (1e20, 1e20), (np.inf, 1), (0.1, 0.2))
    constants = {
        "b": np.int8(random.integers(1, 100, (8, 4))),
        "s": np.float32(first),
        "t": np.float32(second),
    }
    feeds["a"][0] = 255
    return "f = DequantizeLinear(a, s) g = DequantizeLinear(b, t) y = MatMul(f, g)", feeds, constants


def convolution(random):
    """The CPU uses Winograd from 16 channels on. Narrow groups are those that a GPU could join."""
    channels, group = pick(random, (15, 1), (16, 1), (40, 1), (32, 8), (16, 16))
    dtype, side, dilation = (
        pick(random, np.float32, np.float16),
        pick(random, 1, 9, 18),
        pick(random, 1, 1, 3),
    )
    feeds = {"x": floats(random, pick(random, 0, 1, 1, 2), channels, side, side, dtype=dtype)}
    filters = floats(random, 16 if group == 16 else 64, channels // group, 3, 3, dtype=dtype)
    filters[0, 0, 0, 0] = pick(random, 1, 1, 1, np.inf, np.nan)
    attributes = f"group={group}, pads={[dilation] * 4}, dilations={[dilation] * 2}"
    return f"y = Conv<{attributes}>(x, w)", feeds, {"w": filters}


def scaled_product(random):
    data, weights, scale = pick(random, (1, 1, 0.1), (1e-30, 1e30, 1e10), (1e30, 1e-30, 1e-20), (1, 1, 0))
    feeds = {"x": floats(random, pick(random, 0, 1, 5), 1) * np.float32(data)}
    constants = {
        "w": floats(random, 1, 20) * np.float32(weights),
        "c": floats(random, 20) * np.float32(scale),
    }
    return "p = MatMul(x, w) y = Mul(p, c)", feeds, constants


def cancelling_biases(random):
    """Adding and subtracting 1.5 · 2²³ is a way to round to whole numbers."""
    constants = {
        "w": np.eye(6, dtype=np.float32),
        "b": np.full(6, pick(random, 2, 12582912, 3e38), np.float32),
    }
    return "p = MatMul(x, w) a = Add(p, b) y = Sub(a, b)", {"x": floats(random, 4, 6) * 9}, constants


def signed_zero(random):
    step = pick(random, "Add(x, zero)", "Sub(x, zero)", "Add(zero, x)")
    return (
        f"s = {step} y = Reciprocal(s)",
        {"x": floats(random, 5)},
        {"zero": np.float32(pick(random, 0.0, -0.0))},
    )


def normalisation(random):
    centre = pick(random, "m = ReduceMean(x, last) c = Sub(x, m)", "c = Identity(x)")
    nodes = f"{centre} s = Pow(c, two) v = ReduceMean(s, last) e = Add(v, epsilon) r = Sqrt(e) y = Div(c, r)"
    constants = {"last": [-1], "two": np.float32(2), "epsilon": np.float32(1e-5)}
    return nodes, {"x": floats(random, pick(random, 0, 1, 5), pick(random, 1, 3, 100, 20_000))}, constants


def group_norm_between_convolutions(random, side):
    """As PyTorch exports it. Images of an odd side are cropped first, so that their lines lie apart."""
    crop, sizes = side % 2, [2, 12, side, side]
    constants = {
        "first": floats(random, 12, 5, 1, 1),
        "second": floats(random, 3, 12, 1, 1),
        "offset": floats(random, 12) + 30,
        "scale": np.float32(pick(random, np.ones(3), [0.5, 2, -1])),
        "bias": np.float32(pick(random, np.zeros(3), [0.5, 2, -1])),
        "channels": floats(random, 12, 1, 1),
        "start": [0, 0, 0, crop],
        "end": [2, 12, side, side + crop],
        "groups": [0, 3, -1],
        "sizes": sizes,
    }
    nodes = """c = Conv(x, first, offset) s = Slice(c, start, end) g = Reshape(s, groups)
        n = InstanceNormalization(g, scale, bias) r = Reshape(n, sizes)
        m = Mul(r, channels) y = Conv(m, second)"""
    return nodes, {"x": floats(random, 2, 5, side, side + crop)}, constants


def upsampled_convolution(random):
    """The GPU adds up the taps that read copies of one pixel."""
    dtype, channels = pick(random, np.float32, np.float16), pick(random, 24, 32, 40)
    feeds = {"x": floats(random, pick(random, 0, 1, 2), channels, pick(random, 1, 5), 3, dtype=dtype)}
    constants = {"w": floats(random, 8, channels, 3, 3, dtype=dtype) / 16, "by": np.float32([1, 1, 2, 2])}
    return 'u = Resize(x, "", by) y = Conv<pads=[1,1,1,1]>(u, w)', feeds, constants


def inverted_residual(random):
    depth, channels, stride = pick(random, 8, 12, 40), pick(random, 8, 48), pick(random, 1, 2)
    feeds = {"x": floats(random, pick(random, 0, 1, 2), depth, pick(random, 1, 9), 6, dtype=np.float16)}
    sizes = {"w": (channels, depth, 1, 1), "b": (channels,), "d": (channels, 1, 3, 3)}
    constants = {name: floats(random, *lengths, dtype=np.float16) for name, lengths in sizes.items()}
    depthwise = f"Conv<group={channels}, pads=[1,1,1,1], strides={[stride] * 2}>"
    return f"e = Conv(x, w, b) r = Relu(e) y = {depthwise}(r, d)", feeds, constants


def norm_and_product(random):
    """Hopper scales the sums of rows that it has not centred, so some have a large mean, or no spread."""
    mean, spread = pick(random, (0, 1), (20, 1), (200, 1), (3, 0), (0, 1e4))
    feeds = {"x": (floats(random, pick(random, 32, 70, 70), 96) * spread + mean).astype(np.float16)}
    sizes = {"scale": (96,), "shift": (96,), "w": (96, 40), "v": (40, 96)}
    constants = {name: floats(random, *lengths, dtype=np.float16) / 4 for name, lengths in sizes.items()}
    rest = pick(random, "y = Relu(h)", "p = MatMul(h, v) y = Add(p, n)")
    # A product before the norm takes its statistics. This one rounds nothing.
    first, constants["same"] = pick(random, "Identity(x)", "MatMul(x, same)"), np.eye(96, dtype=np.float16)
    return f"f = {first} n = LayerNormalization(f, scale, shift) h = MatMul(n, w) {rest}", feeds, constants


def softmax_and_pooling(random):
    nodes = pick(
        random,
        "y = Softmax(x)",
        "y = LogSoftmax<axis=1>(x)",
        "y = GlobalMaxPool(x)",
        "y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
        "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
        "y = CumSum(x, last)",
    )
    return nodes, {"x": floats(random, pick(random, 0, 1, 2), 5, pick(random, 1, 6), 37)}, {"last": -1}


GRAPHS = [
    attention,
    attention_in_windows,
    sums_of_bytes,
    extreme_quantization_scales,
    convolution,
    scaled_product,
    cancelling_biases,
    signed_zero,
    normalisation,
    upsampled_convolution,
    inverted_residual,
    norm_and_product,
    softmax_and_pooling,
]


@pytest.mark.parametrize(("side", "reductions"), [(1, 1), (9, 1), (210, 4)])
def test_group_norm_keeps_the_channels_last(fast_target, random, side, reductions):
    nodes, feeds, constants = group_norm_between_convolutions(random, side)
    # The square of a huge value overflows a float, but not the doubles that `ref` sums in.
    compare(random, fast_target, nodes, feeds, constants, left_out=[-3e38])
    proto = model(f"(float{list(feeds['x'].shape)} x) => (y) {{ {nodes} }}", **constants)
    text = str(compiled(parse(proto), fast_target))
    # gpu has kernels for the whole of it.
    assert text.count(" = fused_reduce[") == (reductions if fast_target == "cpu" else 1)
    # Only the model's input and result change their layouts.
    assert text.count("body={x0}") <= 2


def test_attention_in_windows_is_one_kernel(fast_target, random):
    nodes, _, constants = attention_in_windows(random)
    declared = ", ".join(f"float{constants['joined']} {name}" for name in "qkv")
    program = compiled(parse(model(f"({declared}) => (y) {{ {nodes} }}", **constants)), fast_target)
    assert " = attention[" in str(program)


@pytest.mark.parametrize(("rows", "depth"), [(640, 42), (620, 44), (256, 264)])
def test_heads_that_fit_no_tile_keep_scores_that_half_cannot_hold(fast_target, random, rows, depth):
    declared = ", ".join(f"float16[1,1,{rows},{depth}] {name}" for name in "qkv")
    nodes = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    feeds = {name: floats(random, 1, 1, rows, depth, dtype=np.float16) / 2 for name in "qkv"}
    # Every score of the first query gains 90,000, which changes none of its weights.
    feeds["q"][..., 0], feeds["k"][..., 0] = 0, 300
    feeds["q"][0, 0, 0, 0] = 300
    q, k, v = (np.float64(x[0, 0]) for x in feeds.values())
    scores = q @ k.T
    weights = np.exp(scores - scores.max(1, keepdims=True))
    expected = weights / weights.sum(1, keepdims=True) @ v
    got = runner(model(f"({declared}) => (y) {{ {nodes} }}"), fast_target)(feeds)[0, 0]
    np.testing.assert_allclose(got[1:], expected[1:], rtol=0, atol=2e-3 * np.abs(expected).max())
    # A float keeps such scores to about a hundredth.
    assert np.corrcoef(got[0], expected[0])[0, 1] > 0.99


@pytest.mark.parametrize("draw", GRAPHS, ids=lambda draw: draw.__name__)
def test_drawn_graphs(fast_target, random, draw):
    for _ in range(SEEDS[fast_target]):
        compare(random, fast_target, *draw(random))
