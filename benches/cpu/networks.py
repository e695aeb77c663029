"""Time the `cpu` target beside ONNX Runtime and OpenVINO: fp32, batch 1, median milliseconds.

Every engine's outputs are checked against ONNX Runtime's before anything is timed.
"""

import argparse
import statistics
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benches.cpu.engines import MEGABYTE, EngineError, Job, Startup, Worker, take_turns
from benches.models.catalog import MODELS, Array

PEERS = ("onnxruntime", "openvino")
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Result:
    milliseconds: dict[str, float]
    errors: dict[str, float]
    startup: Startup
    peer_startup: Startup
    weight_bytes: int

    @property
    def ratio(self) -> float:
        return self.milliseconds["cpu"] / min(
            self.milliseconds[peer] for peer in PEERS if peer in self.milliseconds
        )


def checked_error(
    engine: str, outputs: list[Array], expected: list[Array], tolerance: float = TOLERANCE
) -> float:
    """The largest difference as a share of the largest expected value."""
    shapes, expected_shapes = [a.shape for a in outputs], [a.shape for a in expected]
    if shapes != expected_shapes:
        raise EngineError(f"{engine} gave shapes {shapes}, not {expected_shapes}")
    pairs = zip(outputs, expected, strict=True)
    errors = [
        np.abs(found - wanted).max() / np.abs(wanted).max()
        for found, wanted in pairs
        if (found != wanted).any()
    ]
    error = float(np.max(errors, initial=0))
    if not error <= tolerance:
        raise EngineError(f"{engine} differs from ONNX Runtime by {error:.1e} of the largest value")
    return error


def measure(
    job: Job,
    rounds: int,
    check_ref: bool = False,
    tolerance: float = TOLERANCE,
    optional: tuple[str, ...] = (),
    peers: tuple[str, ...] = PEERS,
) -> Result:
    """A peer in `optional` is left out, with a message, if it fails or gives another result."""
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        errors = {}
        for engine in (*peers, "cpu", *(["ref"] if check_ref else [])):
            try:
                worker = stack.enter_context(closing(Worker(replace(job, engine=engine))))
                expected = workers.get(PEERS[0], worker).startup.outputs
                errors[engine] = checked_error(engine, worker.startup.outputs, expected, tolerance)
            except EngineError as error:
                if engine not in optional:
                    raise
                print(f"  left out: {error}", flush=True)
            else:
                if engine != "ref":
                    workers[engine] = worker
        milliseconds = take_turns(workers, rounds)
    return Result(
        milliseconds,
        errors,
        workers["cpu"].startup,
        workers[PEERS[0]].startup,
        sum(file.stat().st_size for file in job.model.parent.glob(f"{job.model.name}*")),
    )


def print_row(name: str, result: Result) -> None:
    times = "".join(f"{result.milliseconds.get(engine, np.nan):13.2f}" for engine in ("cpu", *PEERS))
    errors = "".join(f"{result.errors[t]:11.1e}" for t in ("cpu", "ref") if t in result.errors)
    print(f"{name:14}{times}{result.ratio:8.2f}{errors}", flush=True)


def print_startup(results: dict[str, Result]) -> None:
    print("\nParsing and compiling for cpu. Memory is in MB above the process's size before parsing.")
    print("The last two columns are peaks with the library and two runs: ours, and ONNX Runtime's.")
    print(
        f"{'model':14}{'seconds':>9}{'weights':>9}{'resident':>10}{'peak':>8}"
        f"{'with runs':>11}{'ONNX Runtime':>14}"
    )
    for name, result in results.items():
        startup = result.startup
        print(
            f"{name:14}{startup.seconds:9.2f}{result.weight_bytes / MEGABYTE:9.0f}"
            f"{startup.resident / MEGABYTE:10.0f}{startup.peak / MEGABYTE:8.0f}"
            f"{startup.running_peak / MEGABYTE:11.0f}{result.peer_startup.running_peak / MEGABYTE:14.0f}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote the models")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--check-ref", action="store_true", help="also check the ref target's outputs")
    parser.add_argument("--no-openvino", action="store_true", help="compare with ONNX Runtime alone")
    options = parser.parse_args()

    print(f"fp32, batch 1, {options.threads} threads, median ms; ratio = ours / the faster peer")
    header = f"{'model':14}{'ours':>13}{'ONNX Runtime':>13}{'OpenVINO':>13}{'ratio':>8}{'cpu error':>11}"
    print(header + (f"{'ref error':>11}" if options.check_ref else ""), flush=True)
    results = {}
    for name in options.models:
        model = MODELS[name]
        job = Job("cpu", model.path(options.folder), model.inputs(), options.threads)
        try:
            results[name] = measure(
                job, options.rounds, options.check_ref, peers=PEERS[: 2 - options.no_openvino]
            )
        except EngineError as error:
            print(f"{name:14}FAILED: {error}", flush=True)
        else:
            print_row(name, results[name])
    if results:
        mean = statistics.geometric_mean(result.ratio for result in results.values())
        print(f"{f'geometric mean of {len(results)}':53}{mean:8.2f}")
        print_startup(results)
    return 0 if results.keys() == set(options.models) else 1
