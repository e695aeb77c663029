"""Forms of standard operators that the node tests leave out, and dynamic sizes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from onnx_text import (
    assert_matches,
    check,
    compiled,
    integers,
    model,
    normal,
    outputs,
    parse,
    peer_outputs,
    run,
)

IMAGE = "float[2,6,9,11] x"
CONSTANTS = {
    "up": np.array([1, 1, 1.7, 2], np.float32),
    "down": np.array([1, 1, 0.6, 0.5], np.float32),
    "size": [2, 6, 5, 17],
    "far": [2**63 - 1],
    "near": [-(2**63)],
    "last": [-1],
    "back": [-3],
    "three": [3],
    "rois": np.array([[0, 1, 1, 7, 6], [1, 0, 3, 10, 8], [1, 4, 4, 4, 4]], np.float32),
    "boxes": np.array([[1, 1, 7.5, 6], [-2, 3, 14, 8], [4, 4, 4.2, 4.1]], np.float32),
    "images": [0, 1, 1],
    "pads": [0, 0, 2, -1, 0, 0, -2, 3],
    "w": normal(6, 2, 3, 4),
    "k": normal(6, 3, 2, 3),
    "b": normal(6),
    "grid": normal(2, 4, 5, 2),
}
IMAGE_CALLS = [
    *(
        f'Resize<mode="{mode}", coordinate_transformation_mode="{positions}">(x, "", {amounts})'
        for mode in ["nearest", "linear", "cubic"]
        for positions in ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
        for amounts in ["up", "down", '"", size']
    ),
    'Resize<mode="linear", antialias=1>(x, "", down)',
    "ConvTranspose<group=3, strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]>(x, w, b)",
    "ConvTranspose<group=3, strides=[2,1], dilations=[2,3]>(x, w)",
    'ConvTranspose<group=3, strides=[2,2], auto_pad="SAME_LOWER">(x, w)',
    "ConvTranspose<group=3, strides=[5,6]>(x, w)",
    'Conv<group=2, auto_pad="SAME_LOWER", strides=[2,2]>(x, k, b)',
    "Conv<group=2, dilations=[3,2], pads=[0,2,1,0]>(x, k)",
    "MaxPool<kernel_shape=[2,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[4,3], strides=[3,3], pads=[1,0,1,1], ceil_mode=1, count_include_pad=1>(x)",
    "MaxRoiPool<pooled_shape=[2,3]>(x, rois)",
    'RoiAlign<output_height=2, output_width=3, coordinate_transformation_mode="half_pixel">'
    "(x, boxes, images)",
    "RoiAlign<output_height=3, output_width=2, sampling_ratio=2, spatial_scale=0.5, "
    'coordinate_transformation_mode="output_half_pixel">(x, boxes, images)',
    *(
        f'GridSample<mode="{mode}", padding_mode="{border}", align_corners={aligned}>(x, grid)'
        for mode in ["nearest", "linear", "cubic"]
        for border in ["zeros", "border", "reflection"]
        for aligned in [0, 1]
    ),
    "Slice(x, last, near, three, back)",
    "Slice(x, back, far, last, three)",
    "Slice(x, far, three, last, last)",
    *(f'Pad<mode="{mode}">(x, pads)' for mode in ["constant", "edge", "reflect"]),
    "LRN<size=3, alpha=0.5>(x)",
    "InstanceNormalization(x, b, b)",
    "GlobalLpPool<p=3>(x)",
    'Einsum<equation="bchw,bdhw->dcb">(x, x)',
    'Einsum<equation="...hw,c,...vw->...hv">(x, b, x)',
]


def image_model(call, inputs=IMAGE):
    # ONNX Runtime has kernels for some of these only up to opset 20.
    return model(f"({inputs}) => (y) {{ y = {call} }}", opset=20, **CONSTANTS)


@pytest.mark.parametrize("call", IMAGE_CALLS)
def test_image_operator(target, call):
    check(target, image_model(call))


@pytest.mark.parametrize("call", [call for call in IMAGE_CALLS if "align_corners" not in call])
def test_image_operator_with_symbolic_sizes(target, call):
    proto = image_model(call, "float[2,6,h,w_] x")
    program = compiled(parse(proto, default_dyn_dim_value=(4, 64)), target)
    for height, width in [(9, 11), (14, 8)]:
        feeds = {"x": normal(2, 6, height, width)}
        assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
        (9, 'Upsample<mode="linear">(x, up)'),
        (10, "Resize(x, up)"),
        (9, "Slice<starts=[1,-4], ends=[100,-1], axes=[1,3]>(x)"),
        (10, "Pad<pads=[0,1,0,0,0,0,2,1], value=1.5>(x)"),
        (10, "Clip<min=-0.5>(x)"),
        (11, "Hardmax<axis=2>(x)"),
        (11, "ReduceSum<axes=[0,-1], keepdims=0>(x)"),
        (11, "Unsqueeze<axes=[-1,0]>(x)"),
    ],
)
def test_older_form(target, opset, call):
    check(target, model(f"({IMAGE}) => (y) {{ y = {call} }}", opset=opset, **CONSTANTS))


@pytest.mark.parametrize("kind", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
def test_four_bit_weights_in_blocks(target, kind):
    graph = """(float[2,7] x) => (y) {
        w = DequantizeLinear<axis=0, block_size=4>(q, s, z)  p = MatMul(x, w)
        r = QuantizeLinear(p, one, zero)  y = DequantizeLinear(r, one, zero) }"""
    proto = model(graph, s=normal(2, 3) / 8, one=np.float32(1))
    low = -8 if kind == onnx.TensorProto.INT4 else 0
    for name, lengths in {"q": (7, 3), "z": (2, 3), "zero": ()}.items():
        proto.graph.initializer.append(
            onnx.helper.make_tensor(name, kind, lengths, integers(low, low + 16, *lengths).flatten())
        )
    check(target, proto)


def test_int64_arithmetic_is_exact(target):
    graph = (
        "(int64[3] a, int64[3] b) => (y, s) { p = Mul(a, b)  q = Div(p, b)  y = Max(q, b)  s = ReduceSum(a) }"
    )
    a, b = np.array([2**60 + 1, -(2**59) - 3, 2**53 + 1]), np.array([3, 5, -7])
    assert_matches(run(target, model(graph), {"a": a, "b": b}), [np.maximum(a, b), a.sum(keepdims=True)])


@pytest.mark.parametrize(
    "node",
    [
        "ConvTranspose<strides=[2,2]>(x, w)",
        "ConvTranspose<strides=[2,3], dilations=[3,2], pads=[1,0,0,2]>(x, w)",
        "ConvTranspose<strides=[4,5], dilations=[2,1]>(x, w)",
        "GridSample(x, grid)",
    ],
)
def test_a_nan_reaches_only_the_outputs_that_read_it(target, node):
    x = normal(1, 2, 5, 6)
    x[0, 0, 0, 0], x[0, 1, 3, 5] = np.nan, np.inf
    constants = {"w": normal(2, 3, 3, 3), "grid": normal(1, 9, 9, 2) * 2}
    check(target, model(f"(float[1,2,5,6] x) => (y) {{ y = {node} }}", **constants), x=x)
