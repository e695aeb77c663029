"""One node of each ONNX operator that computes something, at a size that real models use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benches.models.catalog import Array

Draw = Callable[[np.random.Generator], Array]

IMAGE = (1, 64, 112, 112)
TOKENS = (4, 256, 768)


@dataclass(frozen=True)
class Case:
    """`node` is ONNX's text for one node, whose results are `y` and then `y1`, `y2` and so on."""

    node: str
    inputs: dict[str, Draw]
    constants: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    note: str = ""

    @property
    def operator(self) -> str:
        return self.node.split("(")[0].split("<")[0]

    @property
    def label(self) -> str:
        return f"{self.operator} {self.note}".strip()


def normal(*lengths: int, dtype: type = np.float32) -> Draw:
    return lambda random: random.standard_normal(lengths).astype(dtype)


def uniform(low: float, high: float, *lengths: int, dtype: type = np.float32) -> Draw:
    return lambda random: random.uniform(low, high, lengths).astype(dtype)


def integers(low: int, high: int, *lengths: int, dtype: type = np.int64) -> Draw:
    return lambda random: random.integers(low, high, lengths).astype(dtype)


def flags(*lengths: int, share: float = 0.5) -> Draw:
    return lambda random: random.random(lengths) < share


def weights(*lengths: int) -> Draw:
    return lambda random: normal(*lengths)(random) / np.float32(np.sqrt(lengths[-1]))


def boxes(count: int, side: float) -> Draw:
    def draw(random: np.random.Generator) -> Array:
        corners = random.uniform(0, 0.8 * side, (count, 2))
        return np.hstack([corners, corners + random.uniform(2, 0.2 * side, (count, 2))]).astype(np.float32)

    return draw


def elementwise() -> Iterator[Case]:
    x, positive, unit = normal(*TOKENS), uniform(1, 50, *TOKENS), uniform(-1, 1, *TOKENS)
    anywhere = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
        LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh
        ThresholdedRelu"""
    for names, draw in ((anywhere, x), ("Acosh Log Reciprocal Sqrt", positive), ("Acos Asin Atanh", unit)):
        yield from (Case(f"{name}(x)", {"x": draw}) for name in names.split())
    yield Case("Sin(x)", {"x": uniform(0, 2e5, *TOKENS)}, note="of large phases")
    pairs = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum"
    yield from (Case(f"{name}(x, z)", {"x": x, "z": x}) for name in pairs.split())
    yield Case("Pow(x, z)", {"x": positive, "z": x})
    yield Case("Pow(x, z)", {"x": positive}, {"z": np.float32(0.3)}, note="by a constant")
    yield Case("Mod<fmod=1>(x, z)", {"x": x, "z": positive}, note="float")
    for dtype in (np.int32, np.int64):
        whole = {"x": integers(-9999, 9999, *TOKENS, dtype=dtype), "z": integers(1, 99, *TOKENS, dtype=dtype)}
        for name in ("Add", "Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"):
            yield Case(f"{name}(x, z)", whole, note=dtype.__name__)
    yield Case("BitwiseNot(x)", {"x": integers(0, 9999, *TOKENS)})
    bits = integers(0, 8, *TOKENS, dtype=np.uint32)
    yield Case('BitShift<direction="LEFT">(x, z)', {"x": bits, "z": bits})
    yield from (
        Case(f"{name}(x, z)", {"x": flags(*TOKENS), "z": flags(*TOKENS)}) for name in ("And", "Or", "Xor")
    )
    yield Case("Not(x)", {"x": flags(*TOKENS)})
    yield Case("Where(c, x, z)", {"c": flags(*TOKENS), "x": x, "z": x})
    yield Case("Clip(x, a, b)", {"x": x}, {"a": np.float32(0), "b": np.float32(6)})
    yield Case("Cast<to=10>(x)", {"x": x}, note="to half")
    yield Case("Cast<to=7>(x)", {"x": positive}, note="to int64")
    grid = {"s": np.float32(0.02), "p": np.uint8(128)}
    yield Case("QuantizeLinear(x, s, p)", {"x": x}, grid)
    yield Case("DequantizeLinear(x, s, p)", {"x": integers(0, 256, *TOKENS, dtype=np.uint8)}, grid)
    yield Case("DynamicQuantizeLinear(x)", {"x": x}, results=3)


def reductions() -> Iterator[Case]:
    x, image = normal(*TOKENS), normal(*IMAGE)
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield Case(f"Reduce{name}(x, a)", {"x": uniform(0.9, 1.1, *TOKENS)}, {"a": [-1]})
    yield Case("ReduceSum(x, a)", {"x": image}, {"a": [1]}, note="over channels")
    for name in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        yield Case(f"{name}<axis=-1>(x)", {"x": x})
        yield Case(f"{name}<axis=1>(x)", {"x": image}, note="over channels")
    yield Case("CumSum(x, a)", {"x": x}, {"a": -1})
    yield Case("CumSum(x, a)", {"x": x}, {"a": 1}, note="over rows")
    yield Case("TopK(x, k)", {"x": normal(8, 50_000)}, {"k": [50]}, results=2)
    yield Case("NonZero(x)", {"x": flags(*TOKENS, share=0.1)})
    yield Case("Unique(x)", {"x": integers(0, 5000, 50_000)}, results=4)
    yield Case("Compress<axis=1>(x, c)", {"x": x, "c": flags(256)})
    row, channel = {"s": normal(768), "b": normal(768)}, {"s": normal(64), "b": normal(64)}
    yield Case("LayerNormalization(x, s, b)", {"x": x}, row)
    yield Case("RMSNormalization(x, s)", {"x": x}, {"s": normal(768)})
    yield Case("InstanceNormalization(x, s, b)", {"x": image}, channel)
    yield Case("GroupNormalization<num_groups=8>(x, s, b)", {"x": image}, channel)
    yield Case("BatchNormalization(x, s, b, b, v)", {"x": image}, channel | {"v": uniform(1, 2, 64)})
    yield Case("MeanVarianceNormalization(x)", {"x": image})
    yield Case("LRN<size=5>(x)", {"x": image})
    scores = {"x": normal(512, 1000), "t": integers(0, 1000, 512)}
    yield from (
        Case(f"{name}(x, t)", scores) for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    )


def products() -> Iterator[Case]:
    image, small = normal(1, 64, 56, 56), integers(0, 100, 1, 64, 56, 56, dtype=np.uint8)
    for dtype in (np.float32, np.float64, np.int32, np.int64):
        factor = integers(-9, 9, 256, 256, dtype=dtype)
        yield Case("MatMul(x, z)", {"x": factor, "z": factor}, note=dtype.__name__)
    yield Case("Gemm<transB=1>(x, w, b)", {"x": normal(256, 768)}, {"w": weights(768, 768), "b": normal(768)})
    yield Case('Einsum<equation="bid,bjd->bij">(x, z)', {"x": normal(*TOKENS), "z": normal(*TOKENS)})
    yield Case("Conv<pads=[1,1,1,1]>(x, w)", {"x": image}, {"w": weights(64, 64, 3, 3)})
    yield Case("ConvTranspose<strides=[2,2]>(x, w)", {"x": image}, {"w": weights(64, 32, 3, 3)})
    shifts = normal(1, 18, 56, 56)
    yield Case("DeformConv<pads=[1,1,1,1]>(x, w, o)", {"x": image, "o": shifts}, {"w": weights(64, 64, 3, 3)})
    rows = {"x": integers(0, 100, 256, 768, dtype=np.uint8)}
    matrix = {"w": integers(-60, 60, 768, 768, dtype=np.int8)}
    filters = {"w": integers(-60, 60, 64, 64, 3, 3, dtype=np.int8)}
    grid = {"s": np.float32(0.02), "p": np.uint8(3), "q": np.int8(0), "t": np.float32(0.5)}
    yield Case("MatMulInteger(x, w)", rows, matrix)
    yield Case("ConvInteger(x, w)", {"x": small}, filters)
    yield Case("QLinearMatMul(x, s, p, w, s, q, t, p)", rows, matrix | grid)
    yield Case("QLinearConv(x, s, p, w, s, q, t, p)", {"x": small}, filters | grid)
    heads = normal(1, 12, 256, 64)
    yield Case("Attention<is_causal=1>(q, k, v)", {"q": heads, "k": heads, "v": heads})
    angles = uniform(-1, 1, 1, 256, 32)
    turned = {"x": heads, "c": angles, "s": angles}
    yield Case("RotaryEmbedding(x, c, s)", turned)
    yield Case("RotaryEmbedding<interleaved=1>(x, c, s)", turned, note="interleaved")
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for batch, units in ((1, 64), (1, 256), (16, 256)):
            matrices = {name: weights(1, gates * units, units) for name in "wr"}
            steps = {"x": normal(100, batch, units)}
            yield Case(f"{name}<hidden_size={units}>(x, w, r)", steps, matrices, note=f"{batch} by {units}")
    yield Case("Det(x)", {"x": normal(2000, 4, 4)})
    for points in (400, 4096):
        yield Case("DFT(x)", {"x": normal(32, points, 2)}, note=f"of {points}")
    framing = {"h": 160, "w": np.float32(np.hanning(400))}
    yield Case("STFT(x, h, w)", {"x": normal(1, 160_000, 1)}, framing)


def images() -> Iterator[Case]:
    x, window = {"x": normal(*IMAGE)}, "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"
    yield from (Case(f"{name}<{window}>(x)", x) for name in ("AveragePool", "LpPool", "MaxPool"))
    yield Case(f"MaxPool<{window}>(x)", x, results=2, note="with indices")
    yield from (Case(f"Global{name}Pool(x)", x) for name in ("Average", "Lp", "Max"))
    places = np.arange(np.prod(IMAGE)).reshape(IMAGE) * 4
    yield Case("MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i)", x | {"i": lambda _: places})
    for mode in ("nearest", "linear", "cubic"):
        yield Case(
            f'Resize<mode="{mode}">(x, "", s)', x, {"s": np.array([1, 1, 2, 2], np.float32)}, note=mode
        )
    for mode in ("constant", "reflect", "edge"):
        yield Case(f'Pad<mode="{mode}">(x, p)', x, {"p": [0, 0, 3, 3] * 2}, note=mode)
    grid = uniform(-1, 1, 1, 112, 112, 2)
    yield Case("GridSample(x, g)", x | {"g": grid})
    yield Case(
        "GridSample(x, g)", {"x": normal(1, 3, 512, 512), "g": uniform(-1, 1, 1, 512, 512, 2)}, note="of RGB"
    )
    yield Case("AffineGrid(t, s)", {"t": normal(4, 2, 3)}, {"s": [4, 3, 256, 256]})
    regions = x | {"r": boxes(300, 112), "i": integers(0, 1, 300)}
    yield Case("RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, i)", regions)
    found = {"b": lambda random: boxes(4000, 800)(random)[None], "s": uniform(0, 1, 1, 1, 4000)}
    yield Case("NonMaxSuppression(b, s, m, t)", found, {"m": [1000], "t": np.full(1, 0.5, np.float32)})
    yield Case("Col2Im(x, i, b)", {"x": normal(1, 32 * 9, 54 * 54)}, {"i": [56, 56], "b": [3, 3]})
    yield from (Case(f"{name}<blocksize=2>(x)", x) for name in ("DepthToSpace", "SpaceToDepth"))
    yield Case("CenterCropPad(x, s)", x, {"s": [1, 64, 96, 128]})


def movement() -> Iterator[Case]:
    x = {"x": normal(*TOKENS)}
    yield Case("Concat<axis=2>(x, z)", x | {"z": normal(*TOKENS)})
    yield Case("Split<axis=2, num_outputs=3>(x)", x, results=3)
    yield Case("Slice(x, a, b, c, s)", x, {"a": [1], "b": [768], "c": [2], "s": [2]})
    yield Case("Transpose<perm=[0,2,1]>(x)", x)
    yield Case("Tile(x, r)", x, {"r": [1, 1, 2]})
    yield Case("Expand(x, s)", {"x": normal(4, 1, 768)}, {"s": list(TOKENS)})
    yield Case("Trilu(x)", x)
    yield Case("ReverseSequence<batch_axis=0, time_axis=1>(x, n)", x | {"n": integers(1, 256, 4)})
    yield Case(
        "OneHot(i, d, v)", {"i": integers(0, 1000, 1024)}, {"d": 1000, "v": np.arange(2, dtype=np.float32)}
    )
    yield Case("Gather(w, i)", {"i": integers(0, 8000, 4, 256)}, {"w": normal(8000, 768)})
    yield Case("GatherND(w, i)", {"i": integers(0, 8000, 1024, 1)}, {"w": normal(8000, 768)})
    for axis, note in ((2, ""), (1, "over rows")):
        indices = {"i": integers(0, 256, *TOKENS)}
        yield Case(f"GatherElements<axis={axis}>(x, i)", x | indices, note=note)
        yield Case(f'ScatterElements<axis={axis}, reduction="add">(x, i, x)', x | indices, note=note)
    rows = {"i": lambda random: random.permutation(2048)[:1024, None], "u": normal(1024, 768)}
    yield Case("ScatterND(x, i, u)", {"x": normal(2048, 768)} | rows)


def cases() -> list[Case]:
    return [case for group in (elementwise, reductions, products, images, movement) for case in group()]
