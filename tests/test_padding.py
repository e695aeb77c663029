"""Chains of pads, slices and concats with zeros, which the optimizer makes into one pad."""

import itertools

import numpy as np
import pytest

from onnx_text import compiled, model, normal, outputs, parse

# As torchvision pastes a mask into its image: the part of `x` that lies inside, with zeros around it.
PASTE = """(float[5,6] x, int64[2] first, int64[2] end,
    int64[1] top, int64[1] bottom, int64[1] left, int64[1] right) => (y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] side = {7}> {
    part = Slice(x, first, end)
    width = Shape<start=1>(part)
    s0 = Concat<axis=0>(top, width) above = ConstantOfShape(s0)
    s1 = Concat<axis=0>(bottom, width) below = ConstantOfShape(s1)
    tall = Concat<axis=0>(above, part, below) column = Slice(tall, zero, side, zero)
    height = Shape<end=1>(column)
    s2 = Concat<axis=0>(height, left) before = ConstantOfShape(s2)
    s3 = Concat<axis=0>(height, right) after = ConstantOfShape(s3)
    wide = Concat<axis=1>(before, column, after) y = Slice(wide, zero, side, one)
}"""


def test_pasting_by_concats_is_one_pad_for_any_box(target):
    program, x, random = compiled(parse(model(PASTE)), target), normal(5, 6), np.random.default_rng(0)
    if target != "ref":
        assert (str(program).count(" = pad["), str(program).count(" = concat[")) == (1, 0)
    for _ in range(60):
        first, end, margins = random.integers(-2, 4, 2), random.integers(-2, 8, 2), random.integers(0, 10, 4)
        feeds = dict(zip(["top", "bottom", "left", "right"], margins[:, None], strict=True))
        [y] = outputs(program, feeds | {"x": x, "first": first, "end": end})
        expected = np.pad(x[first[0] : end[0], first[1] : end[1]], margins.reshape(2, 2))[:7, :7]
        np.testing.assert_array_equal(y, expected, strict=True)


def test_zeros_of_another_width_stay_an_error(target):
    nodes = "zeros = ConstantOfShape(sizes) y = Concat<axis=0>(zeros, x)"
    program = compiled(parse(model(f"(float[2,3] x, int64[2] sizes) => (y) {{ {nodes} }}")), target)
    with pytest.raises(RuntimeError, match="differ outside axis 0"):
        outputs(program, {"x": normal(2, 3), "sizes": np.array([1, 4])})


@pytest.mark.parametrize(("before", "after"), [(3, 2), (-1, 4), (4, -2), (-1, -1)])
def test_any_slice_of_a_pad(target, before, after):
    x, nodes = normal(2, 3), "p = Pad(x, pads, fill) y = Slice(p, first, end, axis)"
    constants = {"pads": [0, before, 0, after], "fill": np.float32(7), "axis": [1]}
    kept = x[:, max(-before, 0) : 3 + min(after, 0)]
    padded = np.pad(kept, [(0, 0), (max(before, 0), max(after, 0))], constant_values=7)
    graph = f"(float[2,3] x, int64[1] first, int64[1] end) => (y) {{ {nodes} }}"
    program = compiled(parse(model(graph, **constants)), target)
    for first, end in itertools.product(range(-2, 9), repeat=2):
        [y] = outputs(program, {"x": x, "first": np.array([first]), "end": np.array([end])})
        np.testing.assert_array_equal(y, padded[:, first:end], strict=True)


def test_padding_nothing_by_amounts_that_are_data_fills(target):
    graph = "(float[0,2,3,2] x, int64[8] pads) => (y) { y = Pad(x, pads, fill) }"
    program = parse(model(graph, fill=np.float32(7)), map_input_dims={"x": [0, 2, 3, 2]})
    # Compiling tries large amounts, at which the result would take terabytes.
    [y] = outputs(
        compiled(program, target), {"x": normal(0, 2, 3, 2), "pads": np.array([1, 0, -1, 0, 2, 1, 0, 0])}
    )
    np.testing.assert_array_equal(y, np.full((3, 3, 2, 2), 7, np.float32), strict=True)
