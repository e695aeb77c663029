"""Time the `gpu` target with dynamic sizes, in fp16: sizes that are new, and sizes that have recurred.

Every result is checked against ONNX Runtime's in fp32.
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

import migraphx
from benches.gpu.timing import (
    CORES,
    Buffers,
    in_child,
    in_half,
    median_milliseconds,
    reference_session,
    start_device,
    used_device_bytes,
)
from benches.models import weightless
from benches.models.catalog import MODELS, VOCABULARY, Array
from benches.programs import parse

NEW_SHAPES = 40
MANY_SHAPES = 1000
# How long a shape is left to recur, while its own plan is made in the background.
RECURRING_SECONDS = 3.0
# Each bucket's first length, and then its others.
BUCKETS = [[(1, length) for length in range(bound, bound - 16, -1)] for bound in (112, 128)]

Lens = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    ranges: tuple[tuple[int, int], ...]
    recurring: tuple[Lens, ...]

    def shapes(self, count: int) -> list[Lens]:
        random = np.random.default_rng(0)
        drawn = (
            tuple(int(random.integers(low, high + 1)) for low, high in self.ranges) for _ in range(2 * count)
        )
        return [lens for lens in dict.fromkeys(drawn) if lens not in self.recurring][:count]

    def inputs(self, lens: Lens) -> dict[str, Array]:
        random = np.random.default_rng(lens)
        if MODELS[self.name].input_names == ("input",):
            return {"input": random.standard_normal(lens, np.float32)}
        mask = np.arange(lens[1]) <= random.integers(lens[1] // 2, lens[1], (lens[0], 1))
        arrays = (random.integers(1000, VOCABULARY, lens), mask.astype(np.int64), np.zeros(lens, np.int64))
        return dict(zip(MODELS[self.name].input_names, arrays, strict=True))


WORKLOADS = (
    Workload("minilm", ((1, 8), (1, 512)), ((1, 128), (8, 384))),
    Workload("resnet50", ((1, 4), (3, 3), (64, 384), (64, 384)), ((1, 3, 224, 224), (4, 3, 300, 250))),
)


def open_sizes(path: Path, workload: Workload) -> None:
    """Frees a model that was exported at batch 1: its inputs, and the reshape before a classifier."""
    model = onnx.load(path, load_external_data=False)
    if MODELS[workload.name].published:
        return
    for axis, (low, high) in enumerate(workload.ranges):
        if low < high:
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    targets = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for tensor in model.graph.initializer:
        if tensor.name in targets:
            tensor.CopyFrom(
                numpy_helper.from_array(np.array([-1, *numpy_helper.to_array(tensor)[1:]]), tensor.name)
            )
    model.graph.ClearField("value_info")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    path.write_bytes(model.SerializeToString())


def wall_milliseconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def checked_milliseconds(buffers: Buffers, program: migraphx.program) -> float:
    milliseconds = wall_milliseconds(buffers.runner(program))
    buffers.error()
    return milliseconds


def time_new_lengths(buckets: list[list[Buffers]], program: migraphx.program) -> None:
    """Runs each length once, with no pause and on buffers of its own, and then all of them again."""
    openings = [checked_milliseconds(bucket[0], program) for bucket in buckets]
    others = [buffers for bucket in buckets for buffers in bucket[1:]]
    firsts, seconds = ([checked_milliseconds(buffers, program) for buffers in others] for _ in range(2))
    added = [(first - second) * 1e3 for first, second in zip(firsts, seconds, strict=True)]
    print(
        f"  a bucket's first length takes {max(openings):.2f} ms, and a new one in it"
        f" {statistics.median(firsts):.3f} ms. That is {statistics.median(added):.0f} us more than its next"
        f" run, and at most {max(added):.0f} us"
    )


def measure(workload: Workload, model: Path) -> bool:
    os.environ["MIGRAPHX_CACHE_DIR"] = str(model.with_name("cache"))
    session, shapes = reference_session(model, CORES), workload.shapes(NEW_SHAPES + MANY_SHAPES)
    checked = [
        *shapes[:NEW_SHAPES],
        *workload.recurring,
        *(chain(*BUCKETS) if len(workload.ranges) == 2 else ()),
    ]
    expected = {lens: session.run(None, workload.inputs(lens))[0] for lens in checked}
    del session
    start_device()
    buffers = {lens: Buffers(workload.inputs(lens), expected[lens]) for lens in checked}
    names, began = MODELS[workload.name].input_names, time.perf_counter()
    dynamic = in_half(parse(model, map_dyn_input_dims=dict.fromkeys(names, workload.ranges)))
    print(f"{workload.name}, compiled for {workload.ranges} in {time.perf_counter() - began:.1f} s")

    firsts, errors = [], []
    for lens in shapes[:NEW_SHAPES]:
        firsts.append(wall_milliseconds(buffers[lens].runner(dynamic)))
        errors.append(buffers[lens].error())
    print(
        f"  first run of {NEW_SHAPES} new shapes, in all: median {statistics.median(firsts):.1f} ms,"
        f" most {max(firsts):.1f} ms; largest error {max(errors):.1e}"
    )

    if len(workload.ranges) == 2:
        time_new_lengths([[buffers[lens] for lens in bucket] for bucket in BUCKETS], dynamic)

    for lens in workload.recurring:
        static = in_half(parse(model, map_input_dims=dict.fromkeys(names, lens)))
        run_static, run = buffers[lens].runner(static), buffers[lens].runner(dynamic)
        began = time.perf_counter()
        while time.perf_counter() - began < RECURRING_SECONDS:
            wall_milliseconds(run)
        buffers[lens].error()
        ours, fixed = ((median_milliseconds(each), buffers[lens].error())[0] for each in (run, run_static))
        wall = statistics.median(checked_milliseconds(buffers[lens], dynamic) for _ in range(15))
        print(
            f"  {lens}: static {fixed:.3f} ms, dynamic {ours:.3f} ms, and by the host's clock {wall:.3f} ms"
        )

    # Buffers of the largest shape serve all the others, whose values are not looked at.
    largest = workload.inputs(tuple(high for _, high in workload.ranges))
    roomy = Buffers(largest, reference_session(model, CORES).run(None, largest)[0])
    times = []
    for count, lens in enumerate(shapes[NEW_SHAPES:], 1):
        roomy.arrays |= {name: np.empty(lens, array.dtype) for name, array in largest.items()}
        times.append(wall_milliseconds(roomy.runner(dynamic)))
        if count in (MANY_SHAPES // 2, MANY_SHAPES):
            host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
            sizes = f"host {host / 1e6:.0f} MB, device {used_device_bytes() / 1e6:.0f} MB"
            median = statistics.median(times[-MANY_SHAPES // 2 :])
            print(f"  after {count} more shapes, with a median of {median:.2f} ms: {sizes}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=Path, required=True, help="where the export wrote the graphs")
    options = parser.parse_args()
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        for workload in WORKLOADS:
            model = weightless.fill(
                weightless.graph_path(options.graphs, workload.name, 1), Path(scratch) / workload.name
            )
            open_sizes(model, workload)
            passed.append(in_child(workload.name, partial(measure, workload, model)))
    return 0 if all(passed) else 1
