"""`cpu` holds each weight once, from parsing or loading to running."""

import copy
import subprocess

import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import assert_matches, compiled, model, outputs, parse

BRANCH = "{0}_branch = {0} () => (float[1,?] {0}_y) {{ {0}_x = {1}(x) {0}_y = MatMul({0}_x, w) }}"
GRAPHS = {
    "both branches": f"y = If(flag) <{BRANCH.format('then', 'Abs')}, {BRANCH.format('else', 'Neg')}>",
    "after a NonZero": """i = NonZero(flag_vector) j = Squeeze(i, first) r = Gather(x, j) y = MatMul(r, w)""",
    "transposed": "y = Gemm<transB=1>(x, w)",
    "loaded": "y = MatMul(x, w)",
}


@pytest.fixture(scope="module")
def weights():
    """One tensor of 128 MB. Its columns do not fill whole panels."""
    return np.random.default_rng(0).random((5801, 5801), np.float32)


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_peak_is_little_more_than_the_weights(child, tmp_path, weights, graph):
    inputs = f"float[1,{len(weights)}] x, bool flag, bool[1] flag_vector"
    onnx.save(model(f"({inputs}) => (y) {{ {GRAPHS[graph]} }}", w=weights, first=[0]), tmp_path / "m.onnx")
    opening = 'compiled(migraphx.parse_onnx("m.onnx"), "cpu")'
    if graph == "loaded":
        migraphx.save(compiled(parse(tmp_path / "m.onnx"), "cpu"), tmp_path / "m.mxr")
        opening = 'migraphx.load("m.mxr")'
    running = child(
        f"""
        import re
        def kilobytes(key):
            return int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
        feeds = {{"x": np.ones((1, {len(weights)}), np.float32), "flag": True, "flag_vector": [True]}}
        before = kilobytes("VmRSS")
        np.save("y.npy", outputs({opening}, feeds)[0])
        print(kilobytes("VmHWM") - before)
        """,
        stdout=subprocess.PIPE,
    )
    assert 0.95 < int(running.communicate()[0]) * 1024 / weights.nbytes < 1.4
    sums = weights.sum(1 if graph == "transposed" else 0, np.float64)
    assert_matches([np.load(tmp_path / "y.npy")], [np.float32([sums])])


def test_compiling_a_copy_leaves_the_weights_of_the_original(weights):
    original = parse(model(f"(float[1,{len(weights)}] x) => (y) {{ y = MatMul(x, w) }}", w=weights))
    feeds = {"x": np.ones((1, len(weights)), np.float32)}
    for program in (copy.copy(original), original):
        assert_matches(outputs(compiled(program, "cpu"), feeds), [np.float32([weights.sum(0, np.float64)])])
