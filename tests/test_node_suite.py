"""ONNX's own node tests: all pass but those that node_suite_exceptions.txt explains."""

import re
from pathlib import Path

import numpy as np
import pytest

from node_suite import as_array, load_cases, outcome

LINES = Path(__file__).with_name("node_suite_exceptions.txt").read_text().splitlines()
EXCEPTIONS = [line.split(" | ")[:2] for line in LINES if line and not line.startswith("#")]


def allowed_outcomes(name, target):
    listed = next((kind for kind, pattern in EXCEPTIONS if re.fullmatch(f"test_({pattern})", name)), None)
    if listed == "error":
        return {"error"}
    return {"pass", "wrong"} if listed in ("differs", f"differs on {target}") else {"pass"}


@pytest.fixture(scope="module")
def cases():
    return load_cases()


def test_node_suite(library, target, cases):
    passed, surprises = 0, []
    for name, case in cases.items():
        status, detail = outcome(library, target, case)
        passed += status == "pass"
        if status not in allowed_outcomes(name, target):
            surprises.append(f"{name}: {status} {detail}")
    assert not surprises, "\n".join(surprises)
    assert (len(cases), passed >= 2000) == (2173, True), passed


@pytest.mark.parametrize("name", ["test_attention_4d_fp16", "test_attention_4d_causal_fp16"])
def test_half_attention_is_within_one_unit(library, target, cases, name):
    """On the gpu these two are exceptions, which would let any value pass."""
    feeds = dict(zip("QKV", map(as_array, cases[name].data_sets[0][0]), strict=True))
    q, k, v = (x.astype("f8") for x in feeds.values())
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    if "causal" in name:
        weights = np.tril(weights)
    exact = weights / weights.sum(-1, keepdims=True) @ v
    [got] = library.parse_onnx(cases[name].model.SerializeToString()).compile(target).run(feeds)
    assert (got.dtype, got.shape) == (np.float16, exact.shape)
    assert np.max(np.abs(got - exact) / np.spacing(np.abs(exact).astype("f2"))) < 1
