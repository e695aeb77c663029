"""Deep models whose every layer derives its sizes from those of the one before."""

import re

import pytest

from onnx_text import assert_matches, compiled, model, normal, outputs, parse, peer_outputs

DEPTH = 40
WHOLE = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "last": [-1],
    "end": [2**63 - 1],
    "front": [0, 0, 1, 0, 0, 0],
    "both": [0, 0, 1, 0, 0, 1],
    "swapped": [0, 2, 1],
}
# Each takes `x` to `y`, and has values of its own named `_…`.
LAYERS = {
    "delay": "_s = Slice(x, zero, last, two) y = Pad(_s, front)",
    "crop": '_s = Slice(x, one, last, two) y = Pad<mode="edge">(_s, both)',
    "roll": "_a = Slice(x, zero, three, two) _b = Slice(x, three, end, two) y = Concat<axis=2>(_b, _a)",
    "relative shift": """_d = Shape(x) _p = Pad(x, front) _e = Shape(_p) _f = Gather(_e, swapped)
        _r = Reshape(_p, _f) _s = Slice(_r, one, end, one) y = Reshape(_s, _d)""",
    "inferred size": """_s = Slice(x, one, end, two) _d = Shape<start=2>(_s) _e = Concat<axis=0>(_d, last)
        _r = Reshape(_s, _e) _f = Shape<end=2>(x) _g = Concat<axis=0>(_f, last) _t = Reshape(_r, _g)
        y = Pad(_t, front)""",
    "unlike branches": """_a = MaxPool<kernel_shape=[3]>(x) _p = Pad(_a, both) _s = Slice(x, one, end, two)
        _q = Pad(_s, front) y = Mean(_p, _q)""",
}


def deep(layer):
    layers = [
        re.sub(
            r"\b(x|y|_[a-z])\b",
            lambda name, i=i: {"x": f"v{i}", "y": f"v{i + 1}"}.get(name[0], f"t{i}{name[0]}"),
            layer,
        )
        for i in range(DEPTH)
    ]
    return model(f"(float[b,c,n] v0) => (v{DEPTH}) {{ {' '.join(layers)} }}", **WHOLE)


@pytest.mark.parametrize("least", [0, 1])
@pytest.mark.parametrize("layer", LAYERS)
def test_expressions_do_not_double_with_each_layer(target, layer, least):
    proto = deep(LAYERS[layer])
    ranges = {"v0": [(1, 4), (least, 64), (least, 64)]}
    program = compiled(parse(proto, map_dyn_input_dims=ranges), target)
    for lengths in [(2, 5, 64), (1, 64, 47), (3, 1, 4)]:
        feeds = {"v0": normal(*lengths)}
        assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))
