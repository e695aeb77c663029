"""Time the `cpu` target in float, bf16 and int8 beside its peers, on all cores: median milliseconds.

Float results must match ONNX Runtime's, and the others must correlate with them. The weights are seeded, so a
correlation shows that the arithmetic is right, and says little about a trained model's accuracy.
"""

import argparse
import os
import statistics
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benches.cpu.engines import EngineError, Job, Worker, take_turns
from benches.cpu.networks import checked_error
from benches.models.catalog import SERVER_CASES

# Each column's engine and precision. The first gives the expected results.
COLUMNS = {
    "ONNX Runtime": ("onnxruntime", "fp32"),
    "OpenVINO": ("openvino", "fp32"),
    "OpenVINO bf16": ("openvino", "bf16"),
    "ours": ("cpu", "fp32"),
    "ours bf16": ("cpu", "bf16"),
    "ours int8": ("cpu", "int8"),
}
# The time of the quickest of some columns, over that of another.
RATIOS = {
    "float": (("ONNX Runtime", "OpenVINO"), "ours"),
    "bf16": (("OpenVINO bf16",), "ours bf16"),
    "int8 over bf16": (("ours bf16",), "ours int8"),
}
LEAST_CORRELATIONS = {"bf16": 0.99, "int8": 0.9}


def measure(folder: Path, threads: int, rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """Each column's milliseconds, and the correlations of those that are not in float."""
    inputs = dict(np.load(folder / "inputs.npz"))
    workers: dict[str, Worker] = {}
    correlations = {}
    with ExitStack() as stack:
        for column, (engine, precision) in COLUMNS.items():
            job = Job(engine, folder / "model.onnx", inputs, threads, precision, (inputs,))
            workers[column] = stack.enter_context(closing(Worker(job)))
            found, expected = workers[column].startup.outputs, workers["ONNX Runtime"].startup.outputs
            if precision == "fp32":
                checked_error(column, found, expected)
                continue
            correlations[column] = float(np.corrcoef(found[0].ravel(), expected[0].ravel())[0, 1])
            if engine == "cpu" and not correlations[column] >= LEAST_CORRELATIONS[precision]:
                raise EngineError(f"{column} correlates with float at only {correlations[column]:.4f}")
        return take_turns(workers, rounds), correlations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote the models")
    parser.add_argument("--cases", nargs="+", choices=SERVER_CASES, default=SERVER_CASES)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine takes")
    options = parser.parse_args()

    print(f"{options.threads} threads, median ms, with the correlation in brackets")
    print(f"{'':12}" + "".join(f"{column:>18}" for column in COLUMNS), flush=True)
    rows = []
    for case in options.cases:
        try:
            times, correlations = measure(options.folder / case, options.threads, options.rounds)
        except EngineError as error:
            print(f"{case:12}FAILED: {error}", flush=True)
            continue
        notes = {column: f" ({correlation:.4f})" for column, correlation in correlations.items()}
        cells = (f"{times[column]:.2f}{notes.get(column, '')}" for column in COLUMNS)
        print(f"{case:12}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        rows.append(times)
    for name, (others, ours) in RATIOS.items():
        if ratios := [min(times[other] for other in others) / times[ours] for times in rows]:
            print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    return 0 if len(rows) == len(options.cases) else 1
