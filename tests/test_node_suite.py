"""ONNX's own node tests: all pass but those that node_suite_exceptions.txt explains."""

import re
from pathlib import Path

import pytest

from node_suite import load_cases, outcome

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
