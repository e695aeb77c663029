"""What the GPU benchmarks share: running on device buffers, checking, timing, and child processes."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

import migraphx
from benches.models.catalog import Array
from benches.programs import compiled, quantized

TOLERANCE = 1e-2
SAMPLES = 100
DEVICE = "cuda"
CORES = len(os.sched_getaffinity(0))
# Forking saves importing torch again, and is safe because the parent never touches the device.
FORK = multiprocessing.get_context("fork")

T = TypeVar("T")


def reference_session(model: Path, threads: int) -> Any:
    """ONNX Runtime on the CPU, whose fp32 results are the right ones."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])


def checked_error(found: torch.Tensor, expected: torch.Tensor, tolerance: float = TOLERANCE) -> float:
    """Relative RMS error."""
    error = float(torch.dist(found.float(), expected.float()) / expected.float().norm())
    if not error < tolerance:
        raise ValueError(f"relative RMS error {error:.1e} against fp32")
    return error


def start_device() -> None:
    """Creates the context and a stream, so that neither counts in what is measured next."""
    # NVRTC keeps binaries in a cache of the driver's, which would flatter a cold compile.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    torch.cuda.set_stream(torch.cuda.Stream())
    checked_error(torch.ones(1, device=DEVICE).half().fill_(1), torch.ones(1, device=DEVICE))


def used_device_bytes() -> int:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def in_half(program: migraphx.program) -> migraphx.program:
    """`program` compiled in fp16, for buffers on the device."""
    return compiled(quantized(program, "fp16", "gpu"), "gpu", offload_copy=False)


class Buffers:
    """A program's inputs and its one result, on the device."""

    def __init__(self, inputs: Mapping[str, Array], expected: Array) -> None:
        self.arrays = {**inputs, "main:#output_0": expected}
        self.tensors = {name: torch.from_numpy(a).to(DEVICE, copy=True) for name, a in self.arrays.items()}
        self.output = self.tensors["main:#output_0"]
        self.expected = self.output.clone()
        self.poison()

    def poison(self) -> None:
        self.output.fill_(float("nan"))
        torch.cuda.synchronize()

    def runner(self, program: migraphx.program) -> Callable[[], object]:
        """What queues one run on the current stream. Each tensor is read at the sizes of its array."""
        # Bare addresses: asking PyTorch for each tensor's stream takes as long as a small model's run.
        views = {
            name: migraphx.argument_from_pointer(
                migraphx.argument(a).get_shape(), self.tensors[name].data_ptr()
            )
            for name, a in self.arrays.items()
        }
        bound, stream = program.bind(views), torch.cuda.current_stream().cuda_stream
        return lambda: program.run_async(bound, stream, "CUstream_st")

    def error(self, tolerance: float = TOLERANCE) -> float:
        """Checks the last run's result, and spoils it for the next."""
        error = checked_error(self.output, self.expected, tolerance)
        self.poison()
        return error


def median_milliseconds(run: Callable[[], object], samples: int = SAMPLES) -> float:
    """Times single runs with events on the current stream, after a fifth as many to warm up."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(samples // 5 + samples):
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)))
    return statistics.median(times[-samples:])


def in_child(label: str, work: Callable[[], T]) -> T | None:
    """Runs `work` in a process of its own, since a device fault spoils the one that it happens in."""
    with ProcessPoolExecutor(1, FORK) as pool:
        try:
            return pool.submit(work).result()
        except Exception as error:
            print(f"FAILED {label}: {type(error).__name__}: {error}", flush=True)
            return None
