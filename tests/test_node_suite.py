"""ONNX's own node tests: all pass but those that node_suite_exceptions.txt explains."""

import re
from pathlib import Path

import numpy as np
import pytest

from node_suite import as_array, feeds_of, load_cases, outcome
from onnx_text import assert_matches, peer_outputs, run

LINES = Path(__file__).with_name("node_suite_exceptions.txt").read_text().splitlines()
EXCEPTIONS = [line.split(" | ")[:2] for line in LINES if line and not line.startswith("#")]


def valid_draws(case, feeds, results, _expected):
    """A Bernoulli draw is 0 or 1. Dropout keeps some elements, rescaled, and its mask says which."""
    if "bernoulli" in case.name:
        assert set(np.unique(results[0])) <= {0, 1}
        return
    kept = results[0] != 0
    assert 0 < kept.mean() < 1
    assert_matches(results, [kept * feeds["x"] / (1 - feeds["r"]), kept][: len(results)])


def within_rounding_of_one(_case, _feeds, results, expected):
    [got], [want] = results, expected
    np.testing.assert_allclose(got, want, rtol=np.finfo(want.dtype).eps, atol=np.finfo(want.dtype).eps)


def exact_inverse_dft(case, feeds, results, _expected):
    x = feeds["x"].astype("f8")
    exact = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    np.testing.assert_allclose(results[0], np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)


def two_half_units(_case, _feeds, results, expected):
    [got], [want] = results, expected
    assert np.max(np.abs(got.astype("f8") - want) / np.spacing(np.abs(want))) <= 2


def as_onnx_runtime(case, feeds, results, _expected):
    assert_matches(results, peer_outputs(case.model, feeds))


def exact_attention(case, feeds, results, _expected):
    q, k, v = (feeds[name].astype("f8") for name in "QKV")
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    if "causal" in case.name:
        weights = np.tril(weights)
    exact = weights / weights.sum(-1, keepdims=True) @ v
    assert np.max(np.abs(results[0] - exact) / np.spacing(np.abs(exact).astype("f2"))) < 1


def exception_for(name, target):
    for kind, pattern in EXCEPTIONS:
        check, _, only = kind.partition(" on ")
        if only in ("", target) and re.fullmatch(f"test_({pattern})", name):
            return check
    return None


def surprise(target, case):
    """What is wrong with the case on `target`, or None."""
    check = exception_for(case.name, target)
    if check in (None, "error"):
        status, detail = outcome(target, case)
        return None if status == (check or "pass") else f"{case.name}: {status} {detail}"
    for inputs, given in case.data_sets:
        feeds, expected = feeds_of(case, inputs), [as_array(x) for x in given]
        try:
            results = run(target, case.model, feeds)
            assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
            globals()[check](case, feeds, results, expected)
        except (AssertionError, RuntimeError) as error:
            return f"{case.name}: {check}: {error}"
    return None


@pytest.fixture(scope="module")
def cases():
    return load_cases()


def test_node_suite(target, cases):
    surprises = [found for case in cases.values() if (found := surprise(target, case))]
    assert not surprises, "\n".join(surprises)
    assert len(cases) == 2173 and sum(exception_for(name, target) is None for name in cases) >= 2000


def test_every_exception_names_a_case(cases):
    assert not [
        row for row in EXCEPTIONS if not any(re.fullmatch(f"test_({row[1]})", name) for name in cases)
    ]


@pytest.mark.parametrize("name", ["test_attention_4d_fp16", "test_attention_4d_causal_fp16"])
def test_half_attention_is_within_one_unit(target, cases, name):
    case = cases[name]
    feeds = feeds_of(case, case.data_sets[0][0])
    exact_attention(case, feeds, run(target, case.model, feeds), None)
