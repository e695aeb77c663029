"""Time the `gpu` target on further architectures, beside PyTorch eager: fp16, median milliseconds.

The models have seeded weights and are exported on the spot, so it needs no network. Such weights magnify
rounding, so each row shows PyTorch's own error in half beside ours.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from benches.gpu.peer import recorded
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
from benches.programs import parse

# Each side must be at least this near to fp32 for its time to mean anything.
TIMED_TOLERANCE = 0.1
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class OneResult(nn.Module):  # type: ignore[misc]
    def __init__(self, network: nn.Module, key: int | str) -> None:
        super().__init__()
        self.network, self.key = network, key

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[self.key]


def normed_pair(channels: int, filters: int) -> nn.Module:
    first = [nn.Conv2d(channels, filters, 3, padding=1), nn.GroupNorm(8, filters), nn.SiLU()]
    second = [nn.Conv2d(filters, filters, 3, padding=1), nn.InstanceNorm2d(filters, affine=True), nn.ReLU()]
    return nn.Sequential(*first, *second)


class UNet(nn.Module):  # type: ignore[misc]
    """Two levels, with both usual kinds of normalisation and of enlargement."""

    def __init__(self) -> None:
        super().__init__()
        self.top, self.middle, self.bottom = normed_pair(3, 32), normed_pair(32, 64), normed_pair(64, 128)
        self.rise, self.middle_again = nn.ConvTranspose2d(128, 64, 2, 2), normed_pair(128, 64)
        self.head = nn.Sequential(normed_pair(96, 32), nn.Conv2d(32, 4, 1))

    def forward(self, x: Tensor) -> Tensor:
        top = self.top(x)
        middle = self.middle(functional.max_pool2d(top, 2))
        risen = self.rise(self.bottom(functional.max_pool2d(middle, 2)))
        middle = self.middle_again(torch.cat([risen, middle], 1))
        enlarged = functional.interpolate(middle, scale_factor=2.0, mode="bilinear")
        return self.head(torch.cat([enlarged, top], 1))


def deeplab() -> nn.Module:
    return OneResult(
        torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), "out"
    )


IMAGES = (16, 3, 224, 224)
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "convnext_tiny": (partial(timm.create_model, "convnext_tiny"), IMAGES),
    "deeplab_v3": (deeplab, (4, 3, 512, 512)),
    "efficientnet_b0": (partial(timm.create_model, "efficientnet_b0"), IMAGES),
    "lstm": (lambda: OneResult(nn.LSTM(256, 256, 2, bidirectional=True), 0), (50, 16, 256)),
    "r3d_18": (torchvision.models.video.r3d_18, (2, 3, 16, 112, 112)),
    "regnety_016": (partial(timm.create_model, "regnety_016"), IMAGES),
    "resnext50": (partial(timm.create_model, "resnext50_32x4d"), IMAGES),
    "swin_tiny": (partial(timm.create_model, "swin_tiny_patch4_window7_224"), IMAGES),
    "unet": (UNet, (4, 3, 256, 256)),
}


def export(folder: Path) -> None:
    """Writes the model that `folder` is named after, an input, and the result in fp32."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    build, sizes = MODELS[folder.name]
    network, x = build().eval(), torch.randn(sizes)
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d)]
    for norm in norms:
        norm.momentum = None
        norm.train().weight.fill_(0.5)
    # Scales of one and biases of zero would be folded away.
    for vector in (parameter for parameter in network.parameters() if parameter.dim() == 1):
        vector.add_(torch.randn_like(vector) / 20)
    if norms:
        network(x[:4])
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (x,), folder / "model.onnx", dynamo=False, input_names=["x"])
    torch.save(network.state_dict(), folder / "weights.pt")
    [y] = reference_session(folder / "model.onnx", 1).run(None, {"x": x.numpy()})
    np.savez(folder / "data.npz", x=x.numpy(), y=y)


def time_peer(folder: Path) -> tuple[float, float]:
    """Milliseconds and error."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    start_device()
    x, y = (torch.from_numpy(np.load(folder / "data.npz")[name]).to(DEVICE) for name in "xy")
    network, order = MODELS[folder.name][0]().eval(), CHANNELS_LAST.get(x.dim(), torch.preserve_format)
    network.load_state_dict(torch.load(folder / "weights.pt"))
    graph, output = recorded(network.half().to(DEVICE, memory_format=order), x.half().to(memory_format=order))
    return median_milliseconds(graph.replay), checked_error(output, y, TIMED_TOLERANCE)


def time_ours(folder: Path) -> tuple[float, float]:
    """Milliseconds and error."""
    os.environ["MIGRAPHX_CACHE_DIR"] = str(folder.with_name("cache"))
    start_device()
    data = np.load(folder / "data.npz")
    buffers = Buffers({"x": data["x"]}, data["y"])
    run = buffers.runner(in_half(parse(folder / "model.onnx")))
    return median_milliseconds(run), buffers.error(TIMED_TOLERANCE)


def compare(folder: Path) -> bool:
    """Prints a row, and gives whether ours is within the tolerance."""
    if not (peer := in_child(f"{folder.name}, PyTorch", partial(time_peer, folder))):
        return False
    if ours := in_child(folder.name, partial(time_ours, folder)):
        cells = "".join(f"{milliseconds:9.3f}{error:9.1e}" for milliseconds, error in (ours, peer))
        print(f"{folder.name:16}{cells}{peer[0] / ours[0]:9.2f}", flush=True)
        if ours[1] >= TOLERANCE:
            print(f"FAILED {folder.name}: our error is not under {TOLERANCE}", flush=True)
    return ours is not None and ours[1] < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--scratch", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        folders = [scratch / name for name in dict.fromkeys(options.models)]
        with ProcessPoolExecutor(CORES, FORK) as pool:
            list(pool.map(export, [folder for folder in folders if not folder.exists()]))
        print(f"{'ms':16}{'ours':>9}{'error':>9}{'eager':>9}{'error':>9}{'ratio':>9}")
        return min(1, sum(not compare(folder) for folder in folders))
