"""Time the `gpu` target on recurrent layers beside cuDNN, on a counted loop, and from host memory."""

import argparse
import io
import itertools
import statistics
import time
import warnings
from functools import partial

import numpy as np
import onnx
import torch
import torchvision
from torch import Tensor, nn

from benches.gpu.timing import DEVICE, Buffers, checked_error, in_child, median_milliseconds, start_device
from benches.programs import compiled, parse, quantized

LENGTHS = (50, 300, 2000)
BATCHES = (1, 16)
# The width, the layers, and whether they go both ways.
STACKS = ((512, 2, True), (256, 1, False), (128, 1, False))
ITERATIONS = 2000


class Steps(nn.Module):  # type: ignore[misc]
    """A recurrent network's hidden state at every step."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[0]


def exported(network: nn.Module, x: Tensor) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (x,), file, dynamo=False, input_names=["x"])
    return file.getvalue()


def recurrent(kind: type[nn.Module], width: int, layers: int, both_ways: bool) -> bool:
    """In float, beside PyTorch with cuDNN's TF32, eager or as a CUDA graph, whichever is quicker."""
    torch.set_grad_enabled(False)
    start_device()
    network = Steps(kind(width, width, layers, bidirectional=both_ways)).eval().to(DEVICE)
    for batch, length in itertools.product(BATCHES, LENGTHS):
        x = torch.randn(length, batch, width, device=DEVICE)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            buffers = Buffers({"x": x.cpu().numpy()}, network(x).cpu().numpy())
        began, program = time.perf_counter(), compiled(parse(exported(network, x)), "gpu", offload_copy=False)
        seconds, ours = time.perf_counter() - began, median_milliseconds(buffers.runner(program), 15)
        network(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            network(x)
        theirs = min(median_milliseconds(run, 5) for run in (partial(network, x), graph.replay))
        name = f"{kind.__name__} {layers}x{width}{' both ways' * both_ways}, {length} steps, batch {batch}"
        details = f"ratio {theirs / ours:5.2f}, error {buffers.error(1e-4):.0e}, compiled in {seconds:.1f} s"
        print(f"{name:46} ours {ours:7.3f} ms, cuDNN {theirs:7.3f}; {details}", flush=True)
    return True


def counted_loop() -> bool:
    start_device()
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 20]>
        main (float[1024] x) => (float[1024] y) <int64 n = {{{ITERATIONS}}}, float one = {{1}}> {{
            y = Loop(n, "", x) <body = step (int64 i, bool c, float[1024] a) => (bool d, float[1024] b) {{
                d = Identity(c)
                b = Add(a, one)
            }}>
        }}""")
    x = np.arange(1024, dtype=np.float32)
    buffers = Buffers({"x": x}, x + ITERATIONS)
    milliseconds = median_milliseconds(buffers.runner(compiled(parse(model), "gpu", offload_copy=False)), 15)
    print(f"counted loop: {milliseconds / ITERATIONS * 1e3:.2f} us an iteration, error {buffers.error(1e-9)}")
    return True


def from_host_memory() -> bool:
    """ResNet-50 in fp16 at batch 32, with float images in host memory and its results there too."""
    torch.set_grad_enabled(False)
    network, x = torchvision.models.resnet50().eval(), torch.randn(32, 3, 224, 224)
    for block in network.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            block.bn3.weight.fill_(0.2)
    model = exported(network, x)
    start_device()
    expected = network.to(DEVICE)(x.to(DEVICE)).cpu()
    program = compiled(quantized(parse(model), "fp16", "gpu"), "gpu", offload_copy=True)
    for name, images in (("pageable", x), ("pinned", x.pin_memory())):
        bound, times = program.bind({"x": images.numpy()}), []
        for _ in range(100):
            began, [y] = time.perf_counter(), program.run(bound)
            times.append((time.perf_counter() - began) * 1e3)
        error = checked_error(torch.from_numpy(y.to_numpy()), expected)
        print(
            f"resnet50 from {name} memory: {statistics.median(times):.2f} ms, error {error:.0e}", flush=True
        )
    return True


def main() -> int:
    layers = [partial(recurrent, kind, *stack) for stack in STACKS for kind in (nn.GRU, nn.LSTM)]
    parts = {"recurrent": layers, "loop": [partial(counted_loop)], "host": [partial(from_host_memory)]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    passed = [in_child(name, work) for name in parser.parse_args().parts for work in parts[name]]
    return 0 if all(passed) else 1
