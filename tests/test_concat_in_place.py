"""On gpu, the inputs of a concat or a pad are written straight into its result, and are read there."""

import numpy as np
import pytest

from onnx_text import assert_matches, compiled, model, normal, outputs, parse, peer_outputs

JOIN = "Concat <axis = 1>"
CONVOLVE = "Conv <pads = [1, 1, 1, 1]>"
# Each body, with the number of concats that still copy.
GRAPHS = {
    "dense_block": (
        f"a = {CONVOLVE} (x, w16) b = {CONVOLVE} (a, w16) ab = {JOIN} (a, b) c = {CONVOLVE} (ab, w32)"
        f" abc = {JOIN} (a, b, c) d = {CONVOLVE} (abc, w48) y = Add (d, a)",
        0,
    ),
    "nested": (
        f"a = {CONVOLVE} (x, w16) b = Relu (a) ab = {JOIN} (a, b) "
        f"c = {CONVOLVE} (ab, w32) y = {JOIN} (c, ab)",
        0,
    ),
    "halves_of_one_result": (
        f"a = {CONVOLVE} (x, wide) b, c = Split <axis = 1> (a) d = {CONVOLVE} (c, w16) all = {JOIN} (b, c, d)"
        f" y = {CONVOLVE} (all, w48)",
        0,
    ),
    "result_of_the_program": (f"a = Relu (x) b = Neg (a) y = {JOIN} (a, b)", 0),
    "input_between": (f"a = Relu (x) b = Neg (x) y = {JOIN} (a, x, b)", 1),
    "repeated": (f"a = Relu (x) y = {JOIN} (a, a)", 1),
    "two_orders": (
        f"a = Relu (x) b = Neg (x) c = {JOIN} (a, b) d = {JOIN} (b, a) y = Concat <axis = 0> (c, d)",
        1,
    ),
    "part_that_is_flattened": (
        f"a = Relu (x) b = Neg (x) c = {JOIN} (a, b) d = Flatten <axis = 0> (a) e = Flatten <axis = 0> (c)"
        f" f = Softmax (d) y = {JOIN} (e, f)",
        1,
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("target", ["gpu"], indirect=True)
def test_a_concat_gives_what_ref_does_and_copies_only_what_it_must(name, target, monkeypatch, capfd):
    body, copies = GRAPHS[name]
    random = np.random.default_rng(0)
    sizes = {"w16": (16, 16), "w32": (16, 32), "w48": (16, 48), "wide": (32, 16)}
    weights = {key: random.normal(0, 0.1, (*pair, 3, 3)).astype(np.float32) for key, pair in sizes.items()}
    proto = model(f"(float[2, 16, 4, 6] x) => (y) {{ {body} }}", opset=17, **weights)
    feeds = {"x": random.standard_normal((2, 16, 4, 6), np.float32)}
    monkeypatch.setenv("MIGRAPHX_GPU_DUMP_SRC", "1")
    [found] = outputs(compiled(parse(proto), target), feeds)
    assert capfd.readouterr().out.count("#define KERNEL movement") == copies
    [expected] = outputs(compiled(parse(proto), "ref"), feeds)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("mode", "height", "kernels"), [("reflect", 256, 2), ("edge", 256, 2), ("wrap", 255, 1)]
)
@pytest.mark.parametrize("target", ["gpu"], indirect=True)
def test_a_large_pad_writes_only_its_borders(mode, height, kernels, target, monkeypatch, capfd):
    body = f'a = Neg (x) b = Pad <mode = "{mode}"> (a, pads) c = ReduceMax (a) y = Add (b, c)'
    proto = model(f"(float[2, {height}, 64, 16] x) => (y) {{ {body} }}", pads=[0, 2, 1, 0, 0, 0, 3, 0])
    x = np.random.default_rng(0).standard_normal((2, height, 64, 16), np.float32)
    monkeypatch.setenv("MIGRAPHX_GPU_DUMP_SRC", "1")
    [found] = outputs(compiled(parse(proto), target), {"x": x})
    assert capfd.readouterr().out.count("#define KERNEL movement") == kernels
    np.testing.assert_array_equal(found, np.pad(-x, [(0, 0), (2, 0), (1, 3), (0, 0)], mode) + (-x).max())


@pytest.mark.parametrize(
    ("mode", "side", "before", "convolutions"),
    [
        ("CRD", 2, "Identity (a)", 2),
        ("DCR", 2, "PRelu (a, slopes)", 2),
        ("CRD", 3, "Relu (a)", 3),
        ("CRD", 2, "Softmax (a)", 1),
    ],
)
@pytest.mark.parametrize("target", ["gpu"], indirect=True)
def test_a_convolution_writes_shuffled_pixels_in_place(
    mode, side, before, convolutions, target, monkeypatch, capfd
):
    filters = 16 * side * side
    body = f'a = Conv (x, w, bias) b = {before} c = DepthToSpace <blocksize = {side}, mode = "{mode}"> (b)'
    body += " d = LeakyRelu (c) y = MaxPool <kernel_shape = [1, 2]> (d)"
    weights = {"w": normal(filters, 3, 1, 1), "bias": normal(filters), "slopes": normal(filters, 1, 1)}
    proto = model(f"(float[2, 3, 90, 93] x) => (y) {{ {body} }}", **weights)
    monkeypatch.setenv("MIGRAPHX_GPU_DUMP_SRC", "1")
    program, feeds = compiled(parse(proto), target), {"x": normal(2, 3, 90, 93)}
    assert "#define KERNEL movement" not in capfd.readouterr().out
    assert str(program).count(" = fused_convolution[") == convolutions
    # The result is copied into row-major order, and otherwise the shuffle is a copy too.
    assert str(program).count(" = fused_pointwise[") == (1 if convolutions > 1 else 2)
    assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))
