"""Time the `gpu` target in float beside `torch.compile` with TF32 off, and measure its error against double.

The plain kernels are those of a compile without fast math, which keeps floats off the tensor cores.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, numpy_helper

import migraphx
from benches.gpu import peer
from benches.gpu.cases import Case
from benches.gpu.timing import CORES, FORK, Buffers, in_child, median_milliseconds, start_device
from benches.programs import compiled, outputs, parse

# Relative RMS error against ONNX Runtime.
TOLERANCE = 1e-4


def in_double(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    graph = model.graph
    graph.ClearField("value_info")
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name)
            )
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    for value in [*graph.input, *graph.output]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    return model


def measure(case: Case) -> list[tuple[float, float]]:
    """Milliseconds and the relative RMS error against double: by default, and with the plain kernels."""
    os.environ["MIGRAPHX_CACHE_DIR"] = str(case.model.with_name("cache-float"))
    start_device()
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in case.inputs().items()}
    program = compiled(parse(in_double(case.model)), "gpu", compile_mode=migraphx.compile_modes.eager)
    [exact] = outputs(program, wide)
    buffers = Buffers(case.inputs(), np.load(case.model.with_name("expected.npy")))
    results = []
    for fast_math in (True, False):
        run = buffers.runner(compiled(parse(case.model), "gpu", offload_copy=False, fast_math=fast_math))
        milliseconds = median_milliseconds(run, 20)
        error = np.linalg.norm(buffers.output.cpu().numpy() - exact) / np.linalg.norm(exact)
        buffers.error(TOLERANCE)
        results.append((milliseconds, float(error)))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=Path, required=True, help="where the export wrote the graphs")
    parser.add_argument("--cases", nargs="+", default=["resnet50:32", "bert:32"], metavar="MODEL:BATCH")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--scratch", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        pairs = (case.split(":") for case in options.cases)
        cases = [Case(name, int(batch), options.scratch or Path(temporary)) for name, batch in pairs]
        with ProcessPoolExecutor(len(cases), FORK) as pool:
            prepare = partial(Case.prepare, graphs=options.graphs, threads=max(1, CORES // 2))
            list(pool.map(prepare, [case for case in cases if not case.model.exists()]))
        theirs = {} if options.no_peer else peer.time_all(cases, compiled=True, dtype=torch.float)
        print(f"{'ms':16}{'ours':>9}{'error':>9}{'plain':>9}{'error':>9}{'peer':>9}{'ratio':>9}")
        passed = 0
        for case in cases:
            if results := in_child(str(case), partial(measure, case)):
                row = "".join(f"{milliseconds:9.3f}{error:9.1e}" for milliseconds, error in results)
                if case in theirs:
                    row += f"{theirs[case]:9.3f}{theirs[case] / results[0][0]:9.2f}"
                print(f"{case!s:16}{row}", flush=True)
                passed += options.no_peer or case in theirs
    return 0 if passed == len(cases) else 1
