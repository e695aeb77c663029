"""The lengths of a bucket share a padded plan, and each still has its own results."""

import numpy as np
import pytest

import migraphx
from onnx_text import (
    assert_matches,
    compiled,
    integers,
    model,
    normal,
    outputs,
    parse,
    peer_outputs,
    quantized,
)

POSITIONS = 70
# Longer ones come first, so that the padding of the next holds what they left.
SIZES = [(2, 40), (2, 33), (2, 37), (1, 10), (3, 9), (3, 8), (1, 64), (1, 57), (2, 70), (2, 65), (1, 1)]


def encoder():
    """A mask that is indexed as exporters do, computed positions, attention, and three kinds of pooling."""
    graph = """(int64[b,n] tokens, int64[b,n] mask) => (y, mean, most, first, is_large) {
        b = Shape<end=1>(tokens) n = Shape<start=1>(tokens) rows = Squeeze(b) length = Squeeze(n)
        row = Range(zero, rows, one) column = Range(zero, length, one)
        starts = Mul(row, length) start = Reshape(starts, upright) index = Add(start, column)
        flat = Reshape(mask, line) same = Gather(flat, index)
        keep = Cast<to=9>(same) bias = Where(keep, nought, never)
        counts = CumSum(mask, one) positions = Sub(counts, mask) reached = Slice(table, origin, n)
        words = Gather(vocabulary, tokens) places = Gather(table, positions)
        e = Add(words, places) x = Add(e, reached) p = MatMul(x, w) split = Reshape(p, heads)
        q = Transpose<perm=[0,2,1,3]>(split) k = Transpose<perm=[0,2,3,1]>(split)
        s = MatMul(q, k) biased = Add(s, bias) shares = Softmax(biased) mixed = MatMul(shares, q)
        back = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(back, merged)
        o = MatMul(joined, w) r = Add(o, x)
        y = LayerNormalization(r, ones) mean = ReduceMean(y, along) most = ReduceMax(y, along)
        first = Gather<axis=1>(y, zero) is_large = Greater(tokens, one)
    }"""
    sizes = {"upright": [-1, 1, 1, 1], "line": [-1], "heads": [0, 0, 2, 16], "merged": [0, 0, 32]}
    sizes |= {"zero": 0, "one": 1, "origin": [0], "along": [1]}
    weights = {"vocabulary": normal(50, 32), "table": normal(POSITIONS, 32), "w": normal(32, 32) / 16}
    weights |= {"nought": np.float32(0), "never": np.float32(-np.inf), "ones": np.ones(32, np.float32)}
    return model(graph, **sizes, **weights)


def feeds(batch, length):
    mask = np.arange(length) <= integers(length // 2, length, batch, 1)
    return {"tokens": integers(0, 50, batch, length), "mask": mask.astype(np.int64)}


def program(most, precision="fp32"):
    parsed = parse(encoder(), default_dyn_dim_value=migraphx.shape.dynamic_dimension(1, most))
    return compiled(quantized(parsed, precision, "gpu"), "gpu")


@pytest.fixture(autouse=True)
def no_tuning(monkeypatch):
    monkeypatch.setenv("MIGRAPHX_SKIP_BENCHMARKING", "1")


@pytest.mark.parametrize("most", [POSITIONS, 1 << 20])
def test_each_length_has_its_own_results(most, monkeypatch, capfd):
    monkeypatch.setenv("MIGRAPHX_GPU_DUMP_SRC", "1")
    padded = program(most)
    assert "#define KERNEL copy_rows" in capfd.readouterr().out
    for sizes in SIZES:
        assert_matches(outputs(padded, feeds(*sizes)), peer_outputs(encoder(), feeds(*sizes)))


def test_half_does_too():
    padded = program(POSITIONS, "fp16")
    for sizes in SIZES[:3]:
        got, want = outputs(padded, feeds(*sizes))[0], peer_outputs(encoder(), feeds(*sizes))[0]
        assert_matches([got.astype(np.float16)], [want.astype(np.float16)])


def test_a_bad_index_is_reported_and_the_next_run_is_right():
    padded, given = program(POSITIONS), feeds(2, 33)
    with pytest.raises(RuntimeError, match="index 50 is out of range"):
        outputs(padded, given | {"tokens": np.full((2, 33), 50)})
    assert_matches(outputs(padded, given), peer_outputs(encoder(), given))


def test_a_row_with_no_key_is_nan_and_spoils_no_other():
    given = feeds(2, 33)
    given["mask"][0] = 0
    assert_matches(outputs(program(POSITIONS), given)[:2], peer_outputs(encoder(), given)[:2])


def test_a_trace_shows_the_plain_run_without_its_padding():
    def traced(compiled_program):
        values = []
        results = compiled_program.run_trace(given, lambda info: values.append(np.array(info.result)))
        return values, [np.array(result) for result in results]

    given, padded = feeds(2, 33), program(POSITIONS)
    values, results = traced(padded)
    for got, want in zip(results, outputs(padded, given), strict=True):
        np.testing.assert_array_equal(got, want)
    # An eager compile pads nothing.
    parsed = parse(encoder(), default_dyn_dim_value=migraphx.shape.dynamic_dimension(1, POSITIONS))
    assert len(values) > 20
    assert_matches(values, traced(compiled(parsed, "gpu", compile_mode=migraphx.compile_modes.eager))[0])
