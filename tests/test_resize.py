"""Nearest Resize against the specification's formulas, in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from onnx_text import compiled, model, parse, peer_outputs

HALF = Fraction(1, 2)
TRANSFORMS = {
    "half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF,
    "half_pixel_symmetric": lambda i, n, m, s: n * HALF * (1 - m / (s * n)) + (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF if m > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, m, s: (i + HALF) / s if s != 1 else i,
    "align_corners": lambda i, n, m, s: Fraction(i * (n - 1), m - 1) if m > 1 else 0,
    "asymmetric": lambda i, n, m, s: i / s,
    # With the whole input as the region.
    "tf_crop_and_resize": lambda i, n, m, s: Fraction(i * (n - 1), m - 1) if m > 1 else (n - 1) * HALF,
}
ROUNDINGS = {
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def expected(transform, n, m, scale):
    """The indices that each way of rounding picks."""
    positions = [TRANSFORMS[transform](i, n, m, scale) for i in range(m)]
    return [[min(max(rounding(at), 0), n - 1) for at in positions] for rounding in ROUNDINGS.values()]


def resizes(transform, inputs, operands, **weights):
    """A model that resizes x in each way of rounding."""
    mode = f'coordinate_transformation_mode = "{transform}"'
    nodes = " ".join(
        f'{name} = Resize<{mode}, nearest_mode = "{name}">(x, roi, {operands})' for name in ROUNDINGS
    )
    return model(f"({inputs}) => ({', '.join(ROUNDINGS)}) {{ {nodes} }}", roi=np.float32([0, 1]), **weights)


def results(program, **feeds):
    return [np.array(result).tolist() for result in program.run(feeds)]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_every_pair_of_sizes_up_to_64(transform):
    proto = resizes(transform, "int32[n] x, int64[1] m", '"", m')
    program = compiled(parse(proto, default_dyn_dim_value=(1, 64)), "ref")
    for n in range(1, 65):
        for m in range(1, 65):
            got = results(program, x=np.arange(n, dtype=np.int32), m=np.array([m]))
            assert got == expected(transform, n, m, Fraction(m, n)), (n, m)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("n", "m"), [(20, 26), (14, 3), (3, 21), (7, 1), (1, 5)])
def test_fixed_sizes(target, transform, n, m):
    program = compiled(parse(resizes(transform, f"int32[{n}] x", '"", m', m=[m])), target)
    assert results(program, x=np.arange(n, dtype=np.int32)) == expected(transform, n, m, Fraction(m, n))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_scale_means_the_fraction_that_it_rounds(transform):
    x = np.arange(60, dtype=np.int32)
    at_run_time = compiled(parse(resizes(transform, "int32[60] x, float[1] s", "s")), "cpu")
    for scale in map(Fraction, ["3/5", "13/10", "1/3", "7/10", "5/3", "3/2", "11/7", "1"]):
        s = np.float32([scale])
        want = expected(transform, 60, int(np.float32(60) * s[0]), scale)
        assert results(compiled(parse(resizes(transform, "int32[60] x", "s", s=s)), "cpu"), x=x) == want, (
            scale
        )
        assert results(at_run_time, x=x, s=s) == want, scale


@pytest.mark.parametrize("scale", [0.6, 0.5, 0.35, 1.3, 2])
def test_opset_10_rounds_up_when_it_shrinks(target, scale):
    x, s = np.arange(20, dtype=np.float32), np.float32([scale])
    constant = model("(float[20] x) => (float[?] y) { y = Resize(x, s) }", opset=10, s=s)
    variable = model("(float[20] x, float[1] s) => (float[?] y) { y = Resize(x, s) }", opset=10)
    want = [peer_outputs(constant, {"x": x})[0].tolist()]
    assert results(compiled(parse(constant), target), x=x) == want
    assert results(compiled(parse(variable), target), x=x, s=s) == want
