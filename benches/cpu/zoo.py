"""Check the `cpu` target against ONNX Runtime on the model zoo, and time it beside that and OpenVINO.

A model fails if its outputs differ, or if the reference evaluator takes over 5% of its time.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np

from benches.cpu.engines import EngineError, Job
from benches.cpu.networks import TOLERANCE, measure
from benches.timeline import kernel_events

# A waveform sums many long convolutions, and the engines already differ among themselves by more than 1e-4.
AUDIO_TOLERANCE = {"piper": 1e-3}
FALLBACK_LIMIT = 0.05


def fallback_share(folder: Path) -> float:
    """The share of the instructions' time that goes to the reference evaluator."""
    events = kernel_events(folder / "model.onnx", "--cpu", "-n", "4", "--inputs", folder / "inputs.npz")
    slow = sum(event["dur"] for event in events if event["cat"] == "fallback")
    return float(slow / sum(event["dur"] for event in events))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote the models")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine takes")
    options = parser.parse_args()
    names = options.models or sorted(path.parent.name for path in options.folder.glob("*/model.onnx"))

    print(f"fp32, {options.threads} threads, median ms; ratio = ours / the faster peer")
    columns = f"{'ours':>10}{'ONNX Runtime':>14}{'OpenVINO':>10}{'ratio':>7}{'error':>9}{'fallbacks':>11}"
    print(f"{'model':17}{columns}{'compile s':>11}", flush=True)
    ratios, passed = [], 0
    for name in names:
        folder = options.folder / name
        job = Job(
            "cpu",
            folder / "model.onnx",
            dict(np.load(folder / "inputs.npz")),
            options.threads,
        )
        try:
            result = measure(
                job, options.rounds, tolerance=AUDIO_TOLERANCE.get(name, TOLERANCE), optional=("openvino",)
            )
            share = fallback_share(folder)
        except (EngineError, RuntimeError) as error:
            print(f"{name:17}FAILED: {error}", flush=True)
            continue
        times = result.milliseconds
        openvino = f"{times['openvino']:.2f}" if "openvino" in times else "-"
        print(
            f"{name:17}{times['cpu']:10.2f}{times['onnxruntime']:14.2f}{openvino:>10}{result.ratio:7.2f}"
            f"{result.errors['cpu']:9.1e}{share:11.1%}{result.startup.seconds:11.2f}",
            flush=True,
        )
        ratios.append(result.ratio)
        passed += share <= FALLBACK_LIMIT
    if ratios:
        print(f"{f'geometric mean of {len(ratios)}':51}{statistics.geometric_mean(ratios):7.2f}")
    print(f"{passed} of {len(names)} models pass")
    return 0 if names and passed == len(names) else 1
