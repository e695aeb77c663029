"""Check `verify --no-rebuild` on the benchmark models: false alarms, coverage, cost and blame."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benches.models.catalog import MODELS

LEAST_COVERAGE = 0.9
MOST_COST = 2.0
SPOILT_MODELS = ("resnet50", "bert")


@dataclass(frozen=True)
class Outcome:
    passed: bool
    seconds: float
    log: str

    @property
    def coverage(self) -> float:
        """The share of the plan's kernels that were compared."""
        counts = re.search(r"from (\d+) of (\d+) kernels", self.log)
        return int(counts[1]) / int(counts[2]) if counts else 0.0

    @property
    def blamed(self) -> list[str]:
        """The layers in the kernel that is named as the source of the error."""
        held = re.search(r"Its kernel \S+ holds: (.*)", self.log)
        return held[1].split(", ") if held else []


def drive(*words: str | Path) -> Outcome:
    started = time.perf_counter()
    done = subprocess.run(
        ["migraphx-driver", *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    return Outcome(done.returncode == 0, time.perf_counter() - started, done.stderr)


def weighted_layers(model: onnx.ModelProto) -> list[tuple[str, onnx.TensorProto]]:
    """Each convolution and matrix product that has weights of its own, by node name."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    reads = [name for node in model.graph.node for name in node.input]
    return [
        (node.name, weights[node.input[1]])
        for node in model.graph.node
        if node.op_type in ("Conv", "MatMul", "Gemm")
        and node.input[1] in weights
        and reads.count(node.input[1]) == 1
    ]


def save_spoilt(model: onnx.ModelProto, seed: int, path: Path) -> str:
    """Saves `model` with noise of half their size added to one layer's weights. Gives that layer's name."""
    random, layers = np.random.default_rng(seed), weighted_layers(model)
    name, tensor = layers[random.integers(len(layers))]
    sound = numpy_helper.to_array(tensor)
    noise = random.standard_normal(sound.shape) * sound.std() / 2
    tensor.CopyFrom(numpy_helper.from_array((sound + noise).astype(sound.dtype), tensor.name))
    onnx.save(model, path)
    tensor.CopyFrom(numpy_helper.from_array(sound, tensor.name))
    return name


def missed_faults(path: Path, flags: list[str], seeds: range, scratch: Path) -> list[str]:
    """For each seed, spoils a layer of the model at `path`. Gives the layers that were not blamed."""
    model, spoilt, compiled = onnx.load(path), scratch / "spoilt.onnx", scratch / "spoilt.mxr"
    missed = []
    for seed in seeds:
        layer = save_spoilt(model, seed, spoilt)
        saving = drive("compile", spoilt, "--debug-symbols", "-o", compiled, *flags)
        if not saving.passed:
            raise RuntimeError(saving.log)
        outcome = drive("verify", path, "--debug-symbols", "--no-rebuild", "-c", compiled, *flags)
        if outcome.passed or layer not in outcome.blamed:
            missed.append(f"{layer} (blamed: {', '.join(outcome.blamed) or 'none'})")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote the models")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--target", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--faults", type=int, default=20, help="layers to spoil in ResNet-50 and in BERT")
    options = parser.parse_args()
    sound = True
    print(f"{'model':14}{'type':6}{'result':9}{'compared':>9}{'plain s':>9}{'by layer s':>12}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in options.models:
            path = MODELS[name].path(options.folder)
            inputs = path.with_name("inputs.npz")
            np.savez(inputs, allow_pickle=False, **MODELS[name].inputs())
            flags = [f"--{options.target}", "--inputs", str(inputs)]
            for kind, quantize in (("fp32", []), ("fp16", ["--fp16"])):
                plain = drive("verify", path, *quantize, *flags)
                layered = drive("verify", path, "--debug-symbols", "--no-rebuild", *quantize, *flags)
                print(
                    f"{name:14}{kind:6}{'passed' if layered.passed else 'FAILED':9}{layered.coverage:9.0%}"
                    f"{plain.seconds:9.2f}{layered.seconds:12.2f}",
                    flush=True,
                )
                if not layered.passed:
                    print(layered.log, file=sys.stderr)
                sound &= layered.passed and layered.coverage >= LEAST_COVERAGE
                sound &= layered.seconds <= MOST_COST * plain.seconds
            if name in SPOILT_MODELS and options.faults:
                missed = missed_faults(path, flags, range(options.faults), scratch)
                print(
                    f"{name}: {options.faults - len(missed)} of {options.faults} spoilt layers named", *missed
                )
                sound &= not missed
    return 0 if sound else 1
