"""A driver for another processor gives the expected results. scripts/test-platform runs these."""

import os
import shlex
import subprocess

import numpy as np
import onnx
import pytest

from node_suite import as_array, difference, feeds_of, load_cases
from test_cases import CASES, check_case
from test_node_suite import exception_for

# Every so many of the node suite's cases are run.
SAMPLING = 10


@pytest.fixture
def results(tmp_path):
    def run(model, feeds):
        np.savez(tmp_path / "inputs.npz", **feeds)
        words = ["run", model, "--cpu", "--save-outputs", tmp_path / "outputs.npz"]
        words += ["--inputs", tmp_path / "inputs.npz"] if feeds else []
        command = [*shlex.split(os.environ["EMULATED_DRIVER"]), *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return list(np.load(tmp_path / "outputs.npz").values())

    return run


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(results, folder):
    check_case(folder, results)


def test_node_suite(results, tmp_path):
    def suits_numpy_files(case):
        return all(as_array(x).dtype.isbuiltin == 1 for arrays in case.data_sets[0] for x in arrays)

    cases = [case for name, case in sorted(load_cases().items()) if not exception_for(name, "cpu")]
    sample, wrong = list(filter(suits_numpy_files, cases))[::SAMPLING], []
    for case in sample:
        inputs, expected = case.data_sets[0]
        onnx.save(case.model, tmp_path / "model.onnx")
        for got, want in zip(results(tmp_path / "model.onnx", feeds_of(case, inputs)), expected, strict=True):
            if detail := difference(got, as_array(want), case):
                wrong.append(f"{case.name}: {detail}")
    assert len(sample) > 150 and not wrong
