"""`to_py` gives a script that builds a program with the same results."""

from pathlib import Path

import numpy as np
import pytest

from onnx_text import assert_matches, feeds_for, model, outputs, parse

CASES = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/model.onnx"))
BRANCH = "b () => (z) {{ z = {}(x) }}"
BODY = "b (int64 i, bool c, float[2,3] v) => (d, w, s) { d = Identity(c)  w = Add(v, x)  s = Neg(w) }"


def assert_rebuilds(program, feeds):
    names = {}
    exec(program.to_py(), names)
    got, want = ([np.atleast_1d(y) for y in outputs(each, feeds)] for each in (names["p"], program))
    assert_matches(got, want)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softplus(x)",
        "y = Cast<to = 10>(x)",
        f"y = If(c0) <then_branch = {BRANCH.format('Neg')}, else_branch = {BRANCH.format('Softplus')}>",
        f'last, y = Loop(two, "", x) <body = {BODY}>',
        "y = NonZero(x)",
        "s = Shape(x)  z = ConstantOfShape(s)  y = Concat<axis = 0>(x, z)",
        "y = Trilu(x)",
        "y, i = TopK(x, k)",
        "y = ReduceSum<keepdims = 0>(x)",
        "y = Gather(x, one)",
        'y = Pad<mode = "wrap">(x, pads)',
        "f = Flatten<axis = 0>(x)  y = Tile(f, twice)",
    ],
)
@pytest.mark.parametrize("rows", [2, (1, 4)])
def test_operators_that_migraphx_lacks(nodes, rows):
    weights = {"two": 2, "one": 1, "k": [2], "pads": [0, 1, 0, 2], "twice": [2, 2]}
    proto = model(f"(float[n,3] x, bool c0) => (y) {{ {nodes} }}", **weights)
    program = parse(proto, dim_params={"n": rows if rows != 2 else (2, 2)})
    for flag in (False, True):
        assert_rebuilds(program, feeds_for(proto, {"x": np.float32([[1, -2, 0], [4, 0, 6]]), "c0": flag}))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_stored_cases(folder):
    feeds = {name: x for name, x in np.load(folder / "data.npz").items() if not name.startswith("out")}
    program = parse(
        folder / "model.onnx", map_input_dims={name: x.shape for name, x in feeds.items() if x.ndim}
    )
    if "generate_argument" in program.to_py():
        pytest.skip("the script generates its large weights")
    assert_rebuilds(program, feeds)
