"""The three networks of a latent diffusion model: a U-Net or a transformer, and the image decoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from benches.models.families.attention import Attention, feed_forward

LATENT_CHANNELS = 4
CONTEXT_WIDTH = 768
# Of the vector that stands for the time step.
TIME_WIDTH = 320


def normed_convolution(channels: int, filters: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, filters, 3, padding=1))


def upsampling(channels: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(channels, channels, 3, padding=1))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, filters: int, *, timed: bool = False) -> None:
        super().__init__()
        self.first, self.second = normed_convolution(channels, filters), normed_convolution(filters, filters)
        self.time = nn.Linear(TIME_WIDTH, filters) if timed else None
        self.shortcut = nn.Identity() if channels == filters else nn.Conv2d(channels, filters, 1)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        hidden = self.first(x)
        if self.time is not None:
            hidden = hidden + self.time(functional.silu(time))[:, :, None, None]
        return self.shortcut(x) + self.second(hidden)


class ConditionedBlock(nn.Module):  # type: ignore[misc]
    """A residual block, and then a transformer layer over the pixels that also attends to the prompt."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.residual = Residual(channels, width, timed=True)
        self.entry = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, 8), Attention(width, 8, CONTEXT_WIDTH)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.exit = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, context: Tensor) -> Tensor:
        x = self.residual(x, time)
        tokens = self.entry(x).flatten(2).transpose(1, 2)
        tokens = tokens + self.own(self.norms[0](tokens))
        tokens = tokens + self.cross(self.norms[1](tokens), context)
        values, gates = self.up(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.down(values * functional.gelu(gates))
        return x + self.exit(tokens.transpose(1, 2).reshape(x.shape))


class DiffusionUNet(nn.Module):  # type: ignore[misc]
    """Its heads have 40, 80 and 160 elements."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(LATENT_CHANNELS, 320, 3, padding=1)
        self.down = nn.ModuleList([ConditionedBlock(320, 320), ConditionedBlock(320, 640)])
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in (320, 640))
        self.middle = ConditionedBlock(640, 1280)
        self.enlarge = nn.ModuleList([upsampling(1280), upsampling(640)])
        self.up = nn.ModuleList([ConditionedBlock(1280 + 640, 640), ConditionedBlock(640 + 320, 320)])
        self.head = normed_convolution(320, LATENT_CHANNELS)

    def forward(self, latent: Tensor, time: Tensor, context: Tensor) -> Tensor:
        x, skips = self.stem(latent), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(x, time, context))
            x = shrink(skips[-1])
        x = self.middle(x, time, context)
        for block, enlarge in zip(self.up, self.enlarge, strict=True):
            x = block(torch.cat([enlarge(x), skips.pop()], 1), time, context)
        return self.head(x)


class ModulatedLayer(nn.Module):  # type: ignore[misc]
    """The time step sets the scale and shift of each norm, and the weight of each branch."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, 6 * width))
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.branches = nn.ModuleList([Attention(width, heads), feed_forward(width, nn.GELU("tanh"))])

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        for branch, modulation in zip(
            self.branches, self.modulation(time)[:, None].chunk(2, -1), strict=True
        ):
            shift, scale, weight = modulation.chunk(3, -1)
            x = x + weight * branch(self.norm(x) * (1 + scale) + shift)
        return x


class DiffusionTransformer(nn.Module):  # type: ignore[misc]
    """Works on patches of 2 by 2 in a latent of 64 by 64. Its heads have 72 elements."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        width, self.side = 1152, 32
        self.patches = nn.Conv2d(LATENT_CHANNELS, width, 2, 2)
        self.positions = nn.Parameter(torch.randn(self.side**2, width))
        self.layers = nn.ModuleList(ModulatedLayer(width, 16) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * LATENT_CHANNELS))

    def forward(self, latent: Tensor, time: Tensor) -> Tensor:
        x = self.patches(latent).flatten(2).transpose(1, 2) + self.positions
        for layer in self.layers:
            x = layer(x, time)
        return functional.pixel_shuffle(self.head(x).transpose(1, 2).unflatten(2, (self.side, self.side)), 2)


class PixelAttention(nn.Module):  # type: ignore[misc]
    """One head, as wide as the image has channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(32, width), Attention(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.attention(self.norm(x).flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)


def image_decoder() -> nn.Module:
    """Makes an image of eight times the latent's side."""
    layers = [nn.Conv2d(LATENT_CHANNELS, 512, 3, padding=1), Residual(512, 512), PixelAttention(512)]
    for channels, filters in pairwise([512, 512, 512, 256]):
        layers += [Residual(channels, filters), upsampling(filters)]
    return nn.Sequential(*layers, Residual(256, 128), normed_convolution(128, 3))
