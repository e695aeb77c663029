"""Lowering a model's precision, and running models that arrive quantized."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import migraphx
from onnx_text import check, compiled, integers, model, normal, outputs, parse, peer_outputs, quantized

EXAMPLES = Path(__file__).parent.parent / "examples"

# A residual block between a pooled stem and a classifier. The channels of `w1` differ a thousandfold in size.
NETWORK = model(
    """(float[2,3,16,16] x) => (float[2,10] y) {
    a = Conv<pads=[1,1,1,1]>(x, w0, b) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    c = Conv<pads=[1,1,1,1]>(p, w1) d = Div(c, sizes) s = Relu(d) e = Conv(s, w2, b) f = Add(e, p) g = Relu(f)
    h = Flatten(g) y = Gemm(h, w3, b3) }""",
    w0=normal(16, 3, 3, 3) / 5,
    w1=normal(16, 16, 3, 3) * np.float32(np.logspace(-3, 0, 16).reshape(16, 1, 1, 1)) / 12,
    sizes=np.float32(np.logspace(-3, 0, 16).reshape(16, 1, 1)),
    w2=normal(16, 16, 1, 1) / 4,
    w3=normal(1024, 10) / 32,
    b=normal(16),
    b3=normal(10),
)
# A transformer block, with a batched product of two inputs and a few channels far larger than the rest.
BLOCK = model(
    """(float[2,12,32] x) => (float[2,12,12] y) {
    n = LayerNormalization(x, gains) a = MatMul(n, up) b = Add(a, bias) g = Gelu(b) d = MatMul(g, down)
    r = Add(d, x) t = Transpose<perm=[0,2,1]>(r) y = MatMul(r, t) }""",
    gains=np.float32([30, 30] + [1] * 30),
    up=normal(32, 64) * np.float32([0.03, 0.03] + [1] * 30).reshape(32, 1) / 6,
    bias=normal(64),
    down=normal(64, 32) / 8,
)


def sample(proto, seed):
    return {
        "x": normal(*(dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim), seed=seed)
    }


def samples(proto):
    return [sample(proto, seed) for seed in range(1, 5)]


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def error_of(program, proto):
    return relative_error(outputs(program, sample(proto, 0))[0], peer_outputs(proto, sample(proto, 0))[0])


@pytest.mark.parametrize("proto", [NETWORK, BLOCK], ids=["network", "block"])
@pytest.mark.parametrize("is_calibrated", [True, False])
@pytest.mark.parametrize(
    ("precision", "bound"),
    [
        ("int8", 0.04),
        ("fp16+int8", 0.04),
        ("int8+fp16", 0.04),
        ("int8+bf16", 0.04),
        ("fp8", 0.1),
        ("fp8+fp16", 0.1),
    ],
)
def test_eight_bits_round_a_little(target, proto, is_calibrated, precision, bound):
    program = parse(proto)
    quantized(program, precision, target, samples(proto) if is_calibrated else [])
    assert 2e-3 < error_of(compiled(program, target), proto) < bound


def test_an_image_that_is_barely_negative_uses_all_eight_bits(target):
    """SiLU reaches only -0.28. A range that is symmetric about 0 would double the error."""
    proto = model(
        """(float[1,8,16,16] x) => (float[1,8,16,16] y) {
        s = Sigmoid(x) a = Mul(x, s) y = Conv<pads=[1,1,1,1]>(a, w) }""",
        w=np.float32(np.sign(normal(8, 8, 3, 3))),
    )
    program = parse(proto)
    quantized(program, "int8", target, samples(proto))
    assert 2e-3 < error_of(compiled(program, target), proto) < 0.02


@pytest.mark.parametrize("precision", ["int4", "fp16+int4", "int4+fp16"])
def test_four_bit_weights_round_a_little(target, precision):
    program = quantized(parse(BLOCK), precision, target)
    assert 0.01 < error_of(compiled(program, target), BLOCK) < 0.9
    plain = model("(float[3,96] x) => (float[3,20] y) { y = MatMul(x, w) }", w=normal(96, 20))
    program = quantized(parse(plain), precision, target)
    assert 0.02 < error_of(compiled(program, target), plain) < 0.12


@pytest.mark.parametrize(
    "scales", [{}, {"x": np.float32([0.1]), "r": np.float32([0.2])}], ids=["empty", "table"]
)
def test_a_sample_without_data_counts_as_none(scales):
    def result(samples):
        program = quantized(parse(NETWORK), "int8", "cpu", samples)
        return outputs(compiled(program, "cpu"), sample(NETWORK, 0))[0]

    np.testing.assert_array_equal(result([scales]), result([]))


def test_a_bad_sample_is_named_and_leaves_the_program_in_float():
    program = parse(NETWORK)
    with pytest.raises(RuntimeError, match=r"calibration sample 1.*Incorrect shape"):
        quantized(program, "int8", "cpu", [sample(NETWORK, 1), {"x": normal(2, 3)}])
    with pytest.raises(RuntimeError, match="not finite"):
        quantized(program, "int8", "cpu", [{"x": np.full((2, 3, 16, 16), np.inf, np.float32)}])
    assert error_of(compiled(program, "cpu"), NETWORK) < 1e-5


def test_sizes_may_change_after_calibration(target):
    proto = model(
        "(float[n,3,h,w] x) => (y) { a = Conv(x, v) r = Relu(a) y = Conv(r, u) }",
        v=normal(8, 3, 3, 3),
        u=normal(4, 8, 1, 1),
    )
    program = parse(proto, map_dyn_input_dims={"x": [(1, 4), (3, 3), (3, 40), (3, 40)]})
    compiled(
        quantized(program, "int8", target, [{"x": normal(2, 3, 20, 20)}, {"x": normal(1, 3, 30, 9)}]), target
    )
    for feeds in ({"x": normal(1, 3, 5, 7)}, {"x": normal(3, 3, 33, 18)}):
        assert 2e-3 < relative_error(outputs(program, feeds)[0], peer_outputs(proto, feeds)[0]) < 0.04


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_digits_are_classified_as_in_float(target, precision):
    pixels = np.loadtxt(EXAMPLES / "digits/test_digits.csv", np.float32, delimiter=",")[:, 1:] / 16
    proto = onnx.load(EXAMPLES / "digits/digits.onnx")
    name = proto.graph.input[0].name
    calibration, *batches = ({name: batch} for batch in pixels.reshape(6, 50, 1, 8, 8))
    program = parse(proto, map_input_dims={name: (50, 1, 8, 8)})
    compiled(quantized(program, precision, target, [calibration]), target)
    same = [
        outputs(program, batch)[0].argmax(1) == peer_outputs(proto, batch)[0].argmax(1) for batch in batches
    ]
    assert np.mean(same) >= 0.98


def test_mask_values_stay_finite_in_half(target):
    proto = model(
        "(float[2,4] x) => (float[2,4] y) { s = Add(x, mask) y = Softmax(s) }",
        mask=np.float32([[0, 0, -1e9, -3e38], [-1e9] * 4]),
    )
    (y,) = outputs(compiled(quantized(parse(proto), "fp16", target), target), sample(proto, 0))
    np.testing.assert_allclose(y.sum(1), 1, atol=2e-3)
    assert (y[0, 2:] == 0).all()


SUPPRESSION = """l = Cast<to=1>(labels) top = ReduceMax<keepdims=0>(boxes) side = Add(top, one)
    shift = Mul(l, side) apart = Add(boxes, shift) kept = NonMaxSuppression(apart, scores, most, overlap)"""


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("is_in_branch", [False, True])
def test_boxes_stay_in_float(target, precision, is_in_branch):
    branches = f"""picks = If(any) <then_branch = t () => (int64[n,3] kept) {{ {SUPPRESSION} }},
        else_branch = e () => (int64[n,3] none) {{ none = Identity(nothing) }}>"""
    proto = model(
        f"""(float[1,4,4] x, float[1,1,4] scores, int64[1,4,1] labels, bool any) => (float[1,n,4] y) {{
            boxes = Mul(x, size) {branches if is_in_branch else SUPPRESSION + " picks = Identity(kept)"}
            at = Gather<axis=1>(picks, two) y = Gather<axis=1>(boxes, at) }}""",
        size=np.float32(1333),
        one=np.float32(1),
        most=[4],
        overlap=np.float32([0.5]),
        two=np.int64(2),
        nothing=np.zeros((0, 3), np.int64),
    )
    # The second box repeats the first, the third does so in another class, and the last is small and near by.
    corners = [
        [901, 903, 1301, 1307],
        [902, 903, 1301, 1309],
        [901, 903, 1301, 1307],
        [1001, 1001, 1004, 1005],
    ]
    x = np.float32([corners]) / np.float32(1333)
    feeds = {"x": x, "scores": np.float32([[[0.9, 0.8, 0.7, 0.6]]]), "any": np.bool_(True)}
    feeds["labels"] = np.int64([[[90], [90], [89], [90]]])
    (y,) = outputs(compiled(quantized(parse(proto), precision, target), target), feeds)
    np.testing.assert_allclose(y[0], np.float32(corners)[[0, 2, 3]], atol=1e-3)


# Ways to make the angles of a rotary embedding, from the number `n` of tokens.
ANGLES = {
    "product": "r = Range(zero, n, one) p = Cast<to=1>(r) c = Unsqueeze(p, last) a = Mul(c, rates)",
    "outer product": """r = Range(zero, n, one) b = Shape<end=2>(x) q = Expand(r, b) p = Cast<to=1>(q)
        c = Unsqueeze(p, last) l = Shape<end=1>(x) s = Concat<axis=0>(l, row) e = Expand(rates, s)
        a = MatMul(c, e)""",
    "running sum": "s = Shape<start=1>(x) e = Expand(rates, s) a = CumSum(e, zero)",
    "tiled rates": """r = Range(zero, n, one) p = Cast<to=1>(r) c = Unsqueeze(p, last)
        l = Unsqueeze(n, last) s = Concat<axis=0>(l, row) u = Slice(s, start, last) t = Tile(rates, u)
        a = Mul(c, t)""",
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("angles", ANGLES)
def test_positions_stay_exact_where_sizes_vary(target, angles, precision):
    """A rate rounded to half turns the 1,000th token's angle by up to a quarter of a radian."""
    text = f"d = Shape(x) n = Gather(d, one) {ANGLES[angles]} v = Cos(a) k = Mul(x, rates) y = Add(k, v)"
    # Multiples of 2^-13 sum exactly in float, and half cannot hold them.
    rates = np.float32([[8190, 6002, 4098, 7777]]) / 8192
    whole = {"zero": 0, "one": 1, "start": [0], "last": [-1], "row": [1, 4]}
    proto = model(f"(float[batch,tokens,4] x) => (y) {{ {text} }}", rates=rates, **whole)
    program = parse(proto, map_dyn_input_dims={"x": [(1, 2), (1, 1024), (4, 4)]})
    feeds = {"x": normal(2, 1000, 4) / 8}
    (y,) = outputs(compiled(quantized(program, precision, target), target), feeds)
    np.testing.assert_allclose(y, peer_outputs(proto, feeds)[0], atol=2e-3 if precision == "fp16" else 16e-3)


def test_a_table_of_positions_is_stored_in_half(driver):
    text = "n = Shape<end=1>(x) p = Slice(places, start, n) e = Gather(table, p) y = Add(x, e)"
    proto = model(
        f"(float[tokens,8] x) => (y) {{ {text} }}", places=np.arange(64), start=[0], table=normal(64, 8)
    )
    printed = driver("compile", proto, "--cpu", "--fp16", "--default-dyn-dim", "{min:1, max:64}").stdout
    assert re.findall(r"-> (\w+), \{64, 8\}", printed) == ["half_type"]


def test_keeping_the_blamed_layer_in_float_cures_an_overflow(driver, target):
    words = ["verify", EXAMPLES / "first_nan/overflow.onnx", f"--{target}", "--fp16"]
    driver(*words, status=1)
    words += ["--debug-symbols", "--no-rebuild"]
    (blamed,) = re.findall(r"diverges starting at (\w+)", driver(*words, status=1).stderr)
    driver(*words, "--keep-float", "classify", status=1)
    for name in (blamed, "energies"):
        driver(*words, "--keep-float", name)
    assert '"absent"' in driver(*words, "--keep-float", "absent", status=1).stderr


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_verify_compares_eight_bit_tensors_and_finds_a_wrong_one(target, precision):
    def network(gain):
        layers = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(v{i}, w{i}) v{i + 1} = Relu(c{i})" for i in range(4))
        weights = {f"w{i}": normal(16, 16, 3, 3, seed=i) / 8 * (gain if i == 1 else 1) for i in range(4)}
        return parse(model(f"(float[1,16,8,8] v0) => (v4) {{ {layers} }}", **weights), use_debug_symbols=True)

    feeds = {"v0": normal(1, 16, 8, 8)}
    sound, spoilt = (
        migraphx.verify(
            network(1), compiled(quantized(network(gain), precision, target, [feeds]), target), feeds, 0.04
        )
        for gain in (1, 0.3)
    )
    assert sound.passed and {"v1", "v2", "v3", "v4"} <= {layer["tensor"] for layer in sound.layers}
    assert next(layer["tensor"] for layer in spoilt.layers if not layer["passed"]) in ("c1", "v2")


def test_a_kept_layer_has_float_factors(driver):
    text = driver("compile", NETWORK, "--cpu", "--int8", "--keep-float", "y", "--text").stdout
    assert len(re.findall(r"= \S*fused_convolution.*float_type\(x0\)", text)) == 3
    assert re.search(r"fused_dot\[epilogue=\{add\(x0,x1\)\}\]", text)


def kernels(driver, proto, *flags):
    """The CPU kernels of a model's products, none of which may be left to the reference."""
    report = driver("perf", proto, "--cpu", "-n", "1", *flags)
    assert "No fast kernel" not in report.stderr
    return set(
        re.findall(r"^cpu::(\w*(?:gemm|convolution)):", report.stdout.replace("winograd_", ""), re.MULTILINE)
    )


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--int8", {"integer_convolution", "integer_gemm"}),
        ("--int4-weights", {"convolution", "four_bit_gemm"}),
    ],
)
def test_quantized_programs_have_their_kernels_and_survive_saving(driver, flag, expected):
    assert kernels(driver, NETWORK, flag) == expected
    driver("compile", NETWORK, "--cpu", flag, "-o", "saved.mxr")
    assert kernels(driver, "saved.mxr") == expected


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(
    ("proto", "form", "activations", "weights"),
    [
        (NETWORK, "QDQ", "QInt8", "QInt8"),
        (NETWORK, "QDQ", "QUInt8", "QUInt8"),
        (NETWORK, "QOperator", "QUInt8", "QInt8"),
        (NETWORK, "QOperator", "QUInt8", "QUInt8"),
        (NETWORK, "dynamic", None, "QUInt8"),
        (BLOCK, "QDQ", "QUInt8", "QInt8"),
        (BLOCK, "dynamic", None, "QInt8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_models_from_the_peers_tool_run_on_integers(
    driver, target, tmp_path, proto, form, activations, weights, per_channel
):
    class Reader(quantization.CalibrationDataReader):
        remaining = iter(samples(proto))

        def get_next(self):
            return next(self.remaining, None)

    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(proto, source)
    options = {"per_channel": per_channel, "weight_type": quantization.QuantType[weights]}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        options |= {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType[activations],
        }
        quantization.quantize_static(source, path, Reader(), **options)
    # Without this, ONNX Runtime's own sums saturate on AVX2.
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.x64quantprecision", "1")
    (expected,) = onnxruntime.InferenceSession(path, exact).run(None, sample(proto, 0))
    (found,) = outputs(compiled(parse(path), target), sample(proto, 0))
    assert relative_error(found, expected) < 0.01
    if target == "cpu":
        used = kernels(driver, path)
        assert "integer_gemm" in used and (proto is BLOCK or used == {"integer_gemm", "integer_convolution"})


@pytest.mark.parametrize(("rows", "k", "block"), [(1, 128, 32), (9, 100, 32), (3, 47, 16)])
@pytest.mark.parametrize("has_zeros", [True, False])
def test_four_bit_weights_of_a_model_stay_packed(driver, target, rows, k, block, has_zeros):
    blocks = -(-k // block)
    proto = model(
        f"""(float[2,{rows},{k}] x) => (y) {{
        y = com.microsoft.MatMulNBits<K={k}, N=21, bits=4, block_size={block}>
        (x, codes, scales{", zeros" * has_zeros}) }}""",
        codes=integers(0, 256, 21, blocks, block // 2, dtype=np.uint8),
        scales=normal(21 * blocks),
        **({"zeros": integers(0, 256, 21 * -(-blocks // 2), dtype=np.uint8)} if has_zeros else {}),
    )
    check(target, proto)
    assert target != "cpu" or kernels(driver, proto) == {"four_bit_gemm"}


def test_a_sample_that_lacks_a_parameter_is_refused():
    proto = model("(float[4,8] a, float[4,8] b) => (y) { s = Add(a, b) y = MatMul(s, w) }", w=normal(8, 8))
    cpu = migraphx.get_target("cpu")
    for incomplete in ({"a": normal(4, 8), "bb": normal(4, 8)}, {"x": normal(4, 8)}):
        with pytest.raises(RuntimeError, match=r'calibration sample 0: no data is given for .*"b"'):
            migraphx.quantize_int8(parse(proto), cpu, [incomplete])
    # ONNX Runtime's provider lays its table of ranges over a run's inputs.
    program, feeds = parse(proto), {"a": normal(4, 8), "b": normal(4, 8, seed=1)}
    migraphx.quantize_int8(program, cpu, [{"a": feeds["a"], "b": np.float32([0.1]), "s": np.float32([0.2])}])
    assert relative_error(outputs(compiled(program, "cpu"), feeds)[0], peer_outputs(proto, feeds)[0]) < 0.03


@pytest.mark.parametrize("files", [[], ["bright.npy", "dark.npy"]], ids=["none", "several"])
def test_the_driver_calibrates_on_every_file_and_never_on_noise(driver, tmp_path, files):
    proto = model("(float[1,8,16,16] x) => (y) { y = Conv(x, w) }", w=normal(16, 8, 3, 3))
    feeds = {"x": integers(0, 256, 1, 8, 16, 16, dtype=np.float32)}
    np.save(tmp_path / "bright.npy", feeds["x"])
    np.save(tmp_path / "dark.npy", feeds["x"] / 50)
    driver("compile", proto, "--cpu", "--int8", "-o", "saved.mxr", *(["--inputs", *files] if files else []))
    (y,) = outputs(migraphx.load(str(tmp_path / "saved.mxr")), feeds)
    assert 1e-3 < relative_error(y, peer_outputs(proto, feeds)[0]) < 0.03
