"""Multi-head attention, and the transformers and speech encoders that are built on it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def feed_forward(width: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(context_width or width, width) for _ in range(2))

    def project(self, x: Tensor, context: Tensor) -> list[Tensor]:
        projections = self.query(x), self.key(context), self.value(context)
        return [split_heads(each, self.heads) for each in projections]

    def merge(self, heads: Tensor) -> Tensor:
        return self.output(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, context: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        projections = self.project(x, x if context is None else context)
        return self.merge(functional.scaled_dot_product_attention(*projections, attn_mask=bias))


class RmsNorm(nn.Module):  # type: ignore[misc]
    """Written out, and computed in float, as language models have it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class EncoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, norm: type[nn.Module]) -> None:
        super().__init__()
        self.norm, self.attention = norm(width), Attention(width, heads)
        self.mlp = nn.Sequential(norm(width), feed_forward(width, nn.GELU()))

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        x = x + self.attention(self.norm(x), bias=bias)
        return x + self.mlp(x)


class RelativeBiasEncoder(nn.Module):  # type: ignore[misc]
    """Every layer adds one learned bias for each head and distance to its scores."""

    FARTHEST = 128

    def __init__(self, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.biases = nn.Embedding(2 * self.FARTHEST + 1, heads)
        self.layers = nn.ModuleList(EncoderLayer(width, heads, RmsNorm) for _ in range(layers))
        self.norm = RmsNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.shape[1], device=x.device)
        distances = (positions[None] - positions[:, None]).clamp(-self.FARTHEST, self.FARTHEST)
        bias = self.biases(distances + self.FARTHEST).permute(2, 0, 1)[None].contiguous()
        for layer in self.layers:
            x = layer(x, bias)
        return self.norm(x)


class RotaryLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(RmsNorm(width) for _ in range(2))
        self.attention = Attention(width, heads)
        hidden = 11 * width // 4
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cosines + torch.cat([-second, first], -1) * sines

        normed = self.norms[0](x)
        query, key, value = self.attention.project(normed, normed)
        mixed = functional.scaled_dot_product_attention(rotated(query), rotated(key), value, is_causal=True)
        x = x + self.attention.merge(mixed)
        normed = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class RotaryDecoder(nn.Module):  # type: ignore[misc]
    """A causal transformer with a rotary embedding and gated feed-forward layers, over a whole prompt."""

    def __init__(self, width: int, heads: int, layers: int, tokens: int) -> None:
        super().__init__()
        pairs = width // heads // 2
        frequencies = torch.exp(-math.log(10_000) * torch.arange(pairs) / pairs)
        angles = torch.outer(torch.arange(tokens), frequencies).repeat(1, 2)
        self.cosines, self.sines = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())
        self.layers = nn.ModuleList(RotaryLayer(width, heads) for _ in range(layers))
        self.norm = RmsNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, self.cosines, self.sines)
        return self.norm(x)


class SpeechTransformer(nn.Module):  # type: ignore[misc]
    """Two convolutions over a mel spectrogram, and then a transformer."""

    def __init__(self, width: int, heads: int, layers: int, bands: int = 80, frames: int = 3000) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(bands, width, 3, padding=1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU()
        )
        self.positions = nn.Parameter(torch.randn(frames // 2, width))
        stack = (EncoderLayer(width, heads, nn.LayerNorm) for _ in range(layers))
        self.layers = nn.Sequential(*stack, nn.LayerNorm(width))

    def forward(self, spectrogram: Tensor) -> Tensor:
        return self.layers(self.stem(spectrogram).transpose(1, 2) + self.positions)


class ConformerLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(5))
        self.first, self.second = (feed_forward(width, nn.SiLU()) for _ in range(2))
        self.attention = Attention(width, heads)
        self.convolution = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.GLU(1),
            nn.Conv1d(width, width, 31, padding=15, groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.first(self.norms[0](x)) / 2
        x = x + self.attention(self.norms[1](x))
        x = x + self.convolution(self.norms[2](x).transpose(1, 2)).transpose(1, 2)
        return self.norms[4](x + self.second(self.norms[3](x)) / 2)


class Conformer(nn.Module):  # type: ignore[misc]
    """Takes [batch, frames, bands], and gives the log probabilities of 129 letters at every fourth frame."""

    def __init__(self, width: int, heads: int, layers: int, bands: int = 80) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, width, 3, 2, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 2, 1), nn.ReLU()
        )
        stack = (ConformerLayer(width, heads) for _ in range(layers))
        self.layers = nn.Sequential(nn.Linear(width * bands // 4, width), *stack, nn.Linear(width, 129))

    def forward(self, spectrogram: Tensor) -> Tensor:
        return self.layers(self.stem(spectrogram[:, None]).transpose(1, 2).flatten(2)).log_softmax(-1)
