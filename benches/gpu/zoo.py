"""Time the `gpu` target on further architectures, beside `torch.compile`: fp16, median milliseconds.

The models have seeded weights and are exported on the spot, so it needs no network. Such weights magnify
rounding, so each row shows PyTorch's own error in half beside ours. Our models keep their float inputs and
results. PyTorch's are half at both ends, which favours it.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benches.gpu.peer import compiled_by_inductor, recorded, time_in_turns
from benches.gpu.timing import (
    CORES,
    DEVICE,
    FORK,
    TOLERANCE,
    Buffers,
    checked_error,
    in_child,
    in_half,
    median_milliseconds,
    reference_session,
    start_device,
)
from benches.models import seeded
from benches.programs import parse

# Each side must be at least this near to fp32 for its time to mean anything.
TIMED_TOLERANCE = 0.1
# Exporting takes one thread, but ONNX Runtime needs more for the largest models.
REFERENCE_THREADS = 4


def export(folder: Path) -> None:
    """Writes the model that `folder` is named after, its inputs, and the result in fp32."""
    torch.set_num_threads(1)
    network, inputs = seeded.ZOO[folder.name].make()
    folder.mkdir(exist_ok=True)
    seeded.export(network, inputs, folder / "model.onnx")
    torch.save(network.state_dict(), folder / "weights.pt")
    session = reference_session(folder / "model.onnx", min(CORES, REFERENCE_THREADS))
    [expected] = session.run(None, dict(np.load(folder / "inputs.npz")))
    np.save(folder / "expected.npy", expected)


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    orders = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.to(DEVICE, torch.half, memory_format=orders.get(tensor.dim(), torch.preserve_format))


def time_peer(folder: Path, compiled: bool, await_turn: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds and error."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    start_device()
    inputs = [channels_last(torch.from_numpy(x)) for x in np.load(folder / "inputs.npz").values()]
    network = seeded.ZOO[folder.name].build().eval()
    network.load_state_dict(torch.load(folder / "weights.pt"))
    network.half().to(DEVICE)
    for parameter in network.parameters():
        parameter.data = channels_last(parameter.data)
    # `torch.compile` does not trace recurrent layers, and leaves them to cuDNN.
    if compiled and not any(isinstance(layer, torch.nn.RNNBase) for layer in network.modules()):
        network = compiled_by_inductor(network, await_turn)
    else:
        await_turn()
    graph, output = recorded(network, *inputs)
    expected = torch.from_numpy(np.load(folder / "expected.npy")).to(DEVICE)
    return median_milliseconds(graph.replay), checked_error(output, expected, TIMED_TOLERANCE)


def time_ours(folder: Path) -> tuple[float, float, float]:
    """Milliseconds, error, and the seconds from the file to the end of the first run."""
    os.environ["MIGRAPHX_CACHE_DIR"] = str(folder / "cache")
    start_device()
    buffers = Buffers(dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npy"))
    began = time.perf_counter()
    run = buffers.runner(in_half(parse(folder / "model.onnx")))
    run()
    torch.cuda.synchronize()
    ready_seconds = time.perf_counter() - began
    return median_milliseconds(run), buffers.error(TIMED_TOLERANCE), ready_seconds


def compare(folders: list[Path], peer: str) -> bool:
    """Prints the table, and gives whether every model passed."""
    timers = {folder.name: partial(time_peer, folder, peer == "compiled") for folder in folders}
    theirs = {} if peer == "none" else time_in_turns(timers)
    print(f"{'ms':22}{'ours':>9}{'error':>9}{'ready s':>9}{peer:>9}{'error':>9}{'ratio':>9}")
    ratios, passed = {}, 0
    for folder in folders:
        if (ours := in_child(folder.name, partial(time_ours, folder))) is None:
            continue
        milliseconds, error, ready_seconds = ours
        row = f"{folder.name:22}{milliseconds:9.3f}{error:9.1e}{ready_seconds:9.1f}"
        if folder.name in theirs:
            peer_milliseconds, peer_error = theirs[folder.name]
            ratios[folder.name] = peer_milliseconds / milliseconds
            row += f"{peer_milliseconds:9.3f}{peer_error:9.1e}{ratios[folder.name]:9.2f}"
        print(row if error < TOLERANCE else f"{row}  FAILED: our error is not under {TOLERANCE}", flush=True)
        passed += error < TOLERANCE and (peer == "none" or folder.name in theirs)
    if ratios:
        mean, lowest = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        print(f"Geometric mean {mean:.2f}; the lowest is {lowest}, at {ratios[lowest]:.2f}")
    return passed == len(folders)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=seeded.ZOO, default=seeded.ZOO)
    parser.add_argument("--peer", choices=["compiled", "eager", "none"], default="compiled")
    parser.add_argument(
        "--scratch",
        type=Path,
        help="keep the models and their compile caches here, and use those that are there",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        folders = [scratch / name for name in dict.fromkeys(options.models)]
        with ProcessPoolExecutor(CORES, FORK) as pool:
            list(pool.map(export, [folder for folder in folders if not (folder / "expected.npy").exists()]))
        return 0 if compare(folders, options.peer) else 1
