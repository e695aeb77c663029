"""Architectures with seeded weights, which are exported where they are timed and so need no download."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from torch import Tensor, nn

from benches.models.families import attention, diffusion, vision

BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


@dataclass(frozen=True)
class Seeded:
    build: Callable[[], nn.Module]
    # Of each input, all of which are floats.
    sizes: tuple[tuple[int, ...], ...]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def make(self) -> tuple[nn.Module, list[Tensor]]:
        """The network in evaluation mode, and inputs for it."""
        torch.manual_seed(0)
        network, inputs = self.build().eval(), [torch.randn(sizes) for sizes in self.sizes]
        norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]
        for norm in norms:
            norm.momentum = None
            # A scale that starts as 0 ends a residual branch. A large one there would magnify rounding.
            norm.train().weight.fill_(0.5 if norm.weight.any() else 0.1)
        # Scales of one and biases of zero would be folded away.
        for vector in (parameter for parameter in network.parameters() if parameter.dim() == 1):
            vector.add_(torch.randn_like(vector) / 20)
        # Without settled statistics the outputs vanish, and any result looks right.
        if norms:
            network(*(x[:4] for x in inputs))
        return network.eval(), inputs


@torch.no_grad()  # type: ignore[untyped-decorator]
def export(network: nn.Module, inputs: list[Tensor], path: Path) -> None:
    """Writes the model to `path`, and `inputs.npz` beside it."""
    names = [f"x{index}" for index in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, tuple(inputs), path, dynamo=False, input_names=names)
    arrays = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    np.savez(path.with_name("inputs.npz"), allow_pickle=False, **arrays)


class OneResult(nn.Module):  # type: ignore[misc]
    def __init__(self, network: nn.Module, key: int | str) -> None:
        super().__init__()
        self.network, self.key = network, key

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[self.key]


def deeplab() -> nn.Module:
    segmenter = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    for block in segmenter.modules():
        if getattr(block, "use_res_connect", False):
            nn.init.zeros_(block.block[-1][1].weight)
    return OneResult(segmenter, "out")


def seeded(build: Callable[[], nn.Module], *sizes: tuple[int, ...]) -> Seeded:
    return Seeded(build, sizes)


def classifier(name: str, batch: int = 16) -> Seeded:
    return seeded(partial(timm.create_model, name), (batch, 3, 224, 224))


def detector(batch: int) -> Seeded:
    return seeded(vision.OneStageDetector, (batch, 3, 640, 640))


LATENTS, TIMES = (2, diffusion.LATENT_CHANNELS, 64, 64), (2, diffusion.TIME_WIDTH)
ZOO = {
    "conformer": seeded(partial(attention.Conformer, 176, 4, 8), (8, 1000, 80)),
    "convnext_tiny": classifier("convnext_tiny"),
    "deeplab_v3": seeded(deeplab, (4, 3, 512, 512)),
    "detector": detector(8),
    "diffusion_transformer": seeded(partial(diffusion.DiffusionTransformer, 6), LATENTS, TIMES),
    "diffusion_unet": seeded(diffusion.DiffusionUNet, LATENTS, TIMES, (2, 77, diffusion.CONTEXT_WIDTH)),
    "efficientnet_b0": classifier("efficientnet_b0"),
    "face_embedding": seeded(vision.FaceEmbedding, (32, 3, 112, 112)),
    "image_decoder": seeded(diffusion.image_decoder, (1, *LATENTS[1:])),
    "lstm": seeded(lambda: OneResult(nn.LSTM(256, 256, 2, bidirectional=True), 0), (50, 16, 256)),
    "r3d_18": seeded(torchvision.models.video.r3d_18, (2, 3, 16, 112, 112)),
    "regnety_016": classifier("regnety_016"),
    "relative_bias_512": seeded(partial(attention.RelativeBiasEncoder, 768, 12, 6), (8, 512, 768)),
    "resnext50": classifier("resnext50_32x4d"),
    "rotary_4096": seeded(partial(attention.RotaryDecoder, 1024, 8, 4, 4096), (1, 4096, 1024)),
    "speech_transformer": seeded(partial(attention.SpeechTransformer, 512, 8, 6), (2, 80, 3000)),
    "super_resolution": seeded(partial(vision.SuperResolution, 18), (1, 3, 128, 128)),
    "swin_tiny": classifier("swin_tiny_patch4_window7_224"),
    "unet": seeded(vision.UNet, (4, 3, 256, 256)),
}
