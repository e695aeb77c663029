"""Time single operators on one thread beside ONNX Runtime, and list them from our slowest up.

Each figure is the least processor time of several runs, taken in turns, so other work on the machine matters
little. Results are checked against ONNX Runtime's.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benches.cpu.operator_cases import Case, cases
from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse

# The newest that ONNX Runtime has each of these for.
OPSETS = {"Attention": 23, "RMSNormalization": 23, "RotaryEmbedding": 23}
OPSET = 21


def build(case: Case) -> tuple[onnx.ModelProto, dict[str, Array]]:
    random = np.random.default_rng(0)
    feeds = {name: draw(random) for name, draw in case.inputs.items()}
    results = ", ".join(["y", *(f"y{index}" for index in range(1, case.results))])
    header = f'<ir_version: 10, opset_import: ["": {OPSETS.get(case.operator, OPSET)}]>'
    model = onnx.parser.parse_model(f"{header} g () => ({results}) {{ {results} = {case.node} }}")
    for name, x in feeds.items():
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )
    for name, value in case.constants.items():
        array = np.asarray(value(random) if callable(value) else value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model, feeds


def agree(found: Sequence[Array], expected: Sequence[Array]) -> bool:
    """A last bit may move a quantized value by one."""

    def is_near(ours: Array, theirs: Array) -> bool:
        bound = 1e-3 * np.abs(theirs).max() if theirs.dtype.kind == "f" else theirs.dtype == np.uint8
        return ours.shape == theirs.shape and np.allclose(np.float64(ours), np.float64(theirs), 0, bound)

    return all(is_near(ours, theirs) for ours, theirs in zip(found, expected, strict=True))


def milliseconds(run: Callable[[], object]) -> float:
    began = time.thread_time()
    run()
    return (time.thread_time() - began) * 1e3


def measure(case: Case, rounds: int) -> tuple[float, float]:
    """Our time and the peer's."""
    model, feeds = build(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    program = compiled(parse(model), "cpu", threads=1)
    if not agree(outputs(program, feeds), session.run(None, feeds)):
        raise ValueError("the results differ")
    runs = partial(program.run, program.bind(feeds)), partial(session.run, None, feeds)
    ours, theirs = np.min([[milliseconds(run) for run in runs] for _ in range(rounds)], 0)
    return ours, theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", nargs="+", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    times, failures = {}, 0
    for case in cases():
        if options.operators is None or case.operator in options.operators:
            try:
                times[case.label] = measure(case, options.rounds)
            except Exception as error:  # ONNX Runtime's errors share no other base.
                print(f"{case.label}: {error}")
                failures += 1
    print(f"{'':32} {'ours, ms':>9} {'peer, ms':>9} {'speed':>7}")
    for label, (ours, theirs) in sorted(times.items(), key=lambda row: row[1][1] / row[1][0]):
        print(f"{label:32} {ours:9.3f} {theirs:9.3f} {theirs / ours:7.2f}")
    return 1 if failures else 0
