"""Runs ONNX's node tests.

As a script, with the package and the repository on PYTHONPATH, `node_suite.py TARGET [-k REGEX] [--workers
N]` prints each case that does not pass.
"""

import argparse
import multiprocessing
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_text import run


def has_only_tensors(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(
        value.type.HasField("tensor_type") and value.type.tensor_type.elem_type != onnx.TensorProto.STRING
        for value in values
    )


def load_cases():
    from onnx.backend.test.loader import load_model_tests

    np.random.seed(0)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node") if has_only_tensors(case)}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def difference(got, want, case):
    """How `got` differs from `want` by more than the case allows, or None."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} is not {want.dtype}{list(want.shape)}"
    if "float" in want.dtype.name:
        # ONNX's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2.0**-6) if want.dtype.name == "bfloat16" else case.rtol
        same = np.isclose(got.astype("f8"), want.astype("f8"), rtol, case.atol, equal_nan=True)
    else:
        same = np.asarray(got == want)
    if same.all():
        return None
    return f"{(~same).sum()} of {same.size} values differ: {got[~same][:3]} for {want[~same][:3]}"


def feeds_of(case, inputs):
    return {value.name: as_array(x) for value, x in zip(case.model.graph.input, inputs, strict=False)}


def outcome(target, case):
    """("pass" | "wrong" | "error", detail)."""
    try:
        for inputs, expected in case.data_sets:
            for got, want in zip(run(target, case.model, feeds_of(case, inputs)), expected, strict=True):
                if detail := difference(got, as_array(want), case):
                    return "wrong", detail
    except RuntimeError as error:
        return "error", str(error)
    return "pass", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("-k", default="")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    cases = load_cases()
    names = sorted(name for name in cases if re.search(options.k, name))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("fork")) as pool:
        results = pool.map(partial(outcome, options.target), [cases[name] for name in names], chunksize=8)
        rows = [(name, *result) for name, result in zip(names, results, strict=True)]
    for name, status, detail in sorted(rows):
        if status != "pass":
            print(status, name, detail[:200])
    print(f"{options.target}: passed {sum(row[1] == 'pass' for row in rows)} of {len(names)}")


if __name__ == "__main__":
    main()
