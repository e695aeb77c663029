"""The GPU benchmark's cases, and what is measured of ours."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

import migraphx
from benches.gpu.timing import (
    TOLERANCE,
    Buffers,
    median_milliseconds,
    reference_session,
    start_device,
    used_device_bytes,
)
from benches.models import weightless
from benches.models.catalog import MODELS, Array
from benches.programs import compiled, parse, quantized

# Relative RMS errors against fp32. They are the bounds that tests/test_quantization.py holds small networks
# to.
EIGHT_BIT_TOLERANCES = {"int8": 0.04, "fp8": 0.1}


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    scratch: Path

    def __str__(self) -> str:
        return f"{self.name}:{self.batch}"

    @property
    def model(self) -> Path:
        return self.scratch / f"{self.name}_{self.batch}" / "model.onnx"

    def inputs(self, seed: int = 0) -> dict[str, Array]:
        return MODELS[self.name].inputs(self.batch, seed)

    def prepare(self, graphs: Path, threads: int) -> None:
        """Writes the model with seeded weights, and the result of computing it in fp32."""
        weightless.fill(weightless.graph_path(graphs, self.name, self.batch), self.model.parent)
        [expected] = reference_session(self.model, threads).run(None, self.inputs())
        np.save(self.model.with_name("expected.npy"), expected)

    def needed_bytes(self) -> int:
        """The exported graph's weights and peak of live tensors, in half, without its inputs and result."""
        graph = onnx.load(self.model, load_external_data=False).graph
        sizes = {
            v.name: math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in graph.value_info
        }
        last_use = {name: position for position, node in enumerate(graph.node) for name in node.input}
        live: set[str] = set()
        peak = 0
        for position, node in enumerate(graph.node):
            live = {name for name in live if last_use.get(name, 0) >= position} | set(node.output)
            peak = max(peak, sum(sizes.get(name, 0) for name in live))
        return 2 * (peak + sum(math.prod(tensor.dims) for tensor in graph.initializer))


@dataclass(frozen=True)
class Mode:
    """A way to compile."""

    name: str
    effort: migraphx.compile_modes = migraphx.compile_modes.balanced
    libraries: bool = True
    eight_bits: str | None = None

    @property
    def tolerance(self) -> float:
        return EIGHT_BIT_TOLERANCES[self.eight_bits] if self.eight_bits else TOLERANCE


@dataclass(frozen=True)
class Measurement:
    milliseconds: float
    error: float
    # From the file to the end of the first run.
    ready_seconds: float
    device_bytes: int

    def verdict(self, mode: Mode) -> str:
        """Empty if it has passed."""
        return "" if self.error < mode.tolerance else f"  FAILED: the error is not under {mode.tolerance}"


def measure(case: Case, mode: Mode) -> Measurement:
    """Each case has a compile cache of its own for each effort. They start empty."""
    os.environ["MIGRAPHX_CACHE_DIR"] = str(case.model.with_name(f"cache-{mode.effort.name}"))
    if not mode.libraries:
        os.environ.update(MIGRAPHX_DISABLE_CUBLASLT="1", MIGRAPHX_DISABLE_CUDNN="1")
    start_device()
    buffers = Buffers(case.inputs(), np.load(case.model.with_name("expected.npy")))
    idle_bytes, began = used_device_bytes(), time.perf_counter()
    precision = f"{mode.eight_bits}+fp16" if mode.eight_bits else "fp16"
    program = quantized(parse(case.model), precision, "gpu", [case.inputs(seed=1)] if mode.eight_bits else [])
    run = buffers.runner(compiled(program, "gpu", offload_copy=False, compile_mode=mode.effort))
    run()
    torch.cuda.synchronize()
    ready_seconds, device_bytes = time.perf_counter() - began, used_device_bytes() - idle_bytes
    first_error, milliseconds = buffers.error(math.inf), median_milliseconds(run)
    return Measurement(milliseconds, max(first_error, buffers.error(math.inf)), ready_seconds, device_bytes)
