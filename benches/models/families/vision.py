"""Convolutional networks that enlarge and segment images, find objects and recognise faces."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class DenseBlock(nn.Module):  # type: ignore[misc]
    """Each convolution reads the block's input and the results of all those before it."""

    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(width + n * growth, growth, 3, padding=1) for n in range(4))
        self.last = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.layers:
            features.append(functional.leaky_relu(layer(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(features, 1))


class SuperResolution(nn.Module):  # type: ignore[misc]
    """Doubles an image's sides twice: by repeating pixels, and by a pixel shuffle."""

    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 3, padding=1)
        self.trunk = nn.Sequential(*(DenseBlock() for _ in range(blocks)), nn.Conv2d(64, 64, 3, padding=1))
        repeating = [nn.Upsample(scale_factor=2.0), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]
        shuffling = [nn.Conv2d(64, 256, 3, padding=1), nn.PixelShuffle(2), nn.LeakyReLU(0.2)]
        self.head = nn.Sequential(*repeating, *shuffling, nn.Conv2d(64, 3, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        return self.head(x + self.trunk(x))


def unit(channels: int, filters: int, side: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.SiLU())


class SplitBlock(nn.Module):  # type: ignore[misc]
    """Half the channels pass through residual pairs, and the halves and every pair's result are joined."""

    def __init__(self, channels: int, filters: int, pairs: int = 1) -> None:
        super().__init__()
        half = filters // 2
        self.entry, self.exit = unit(channels, filters, 1), unit((2 + pairs) * half, filters, 1)
        self.pairs = nn.ModuleList(nn.Sequential(unit(half, half), unit(half, half)) for _ in range(pairs))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.entry(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(parts[-1] + pair(parts[-1]))
        return self.exit(torch.cat(parts, 1))


class PoolingPyramid(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry, self.exit = unit(width, width // 2, 1), unit(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.entry(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.exit(torch.cat(parts, 1))


class OneStageDetector(nn.Module):  # type: ignore[misc]
    """Gives [batch, 4 + classes, places] at three scales, without suppression.

    The first four rows are the distances to a box's sides, as shares of the farthest that a place can reach.
    They are then of the scores' size, so that a check of the whole result weighs both.
    """

    BINS = 16
    CLASSES = 80

    def __init__(self) -> None:
        super().__init__()
        stem = [unit(3, 32, stride=2), unit(32, 64, stride=2), SplitBlock(64, 64)]
        self.fine = nn.Sequential(*stem, unit(64, 128, stride=2), SplitBlock(128, 128, 2))
        self.middle = nn.Sequential(unit(128, 256, stride=2), SplitBlock(256, 256, 2))
        self.coarse = nn.Sequential(unit(256, 512, stride=2), SplitBlock(512, 512), PoolingPyramid(512))
        self.top_down = nn.ModuleList([SplitBlock(768, 256), SplitBlock(384, 128)])
        self.shrink = nn.ModuleList(unit(width, width, stride=2) for width in (128, 256))
        self.bottom_up = nn.ModuleList([SplitBlock(384, 256), SplitBlock(768, 512)])
        self.boxes, self.scores = self.heads(64, 4 * self.BINS), self.heads(128, self.CLASSES)
        self.distances = nn.Buffer(torch.linspace(0, 1, self.BINS)[:, None])

    @staticmethod
    def heads(hidden: int, results: int) -> nn.ModuleList:
        return nn.ModuleList(
            nn.Sequential(unit(width, hidden), unit(hidden, hidden), nn.Conv2d(hidden, results, 1))
            for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.top_down[0](torch.cat([functional.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.top_down[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.bottom_up[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.bottom_up[1](torch.cat([self.shrink[1](middle), coarse], 1))
        boxes, scores = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, (fine, middle, coarse), strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        sides = (boxes.unflatten(1, (4, self.BINS)).softmax(2) * self.distances).sum(2)
        return torch.cat([sides, scores.sigmoid()], 1)


class PreNormedBlock(nn.Module):  # type: ignore[misc]
    """Its first norm comes before a padded convolution, so that it cannot be folded into the weights."""

    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, filters, 3, 1, 1, bias=False),
            nn.BatchNorm2d(filters),
            nn.PReLU(filters),
            nn.Conv2d(filters, filters, 3, stride, 1, bias=False),
            nn.BatchNorm2d(filters),
        )
        shrinking = [nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)]
        self.shortcut = nn.Sequential(*shrinking) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class FaceEmbedding(nn.Module):  # type: ignore[misc]
    """Makes a unit vector of a face of 112 by 112."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64)]
        for channels, filters, blocks in ((64, 64, 3), (64, 128, 4), (128, 256, 14), (256, 512, 3)):
            layers.append(PreNormedBlock(channels, filters, 2))
            layers += [PreNormedBlock(filters, filters, 1) for _ in range(blocks - 1)]
        self.layers = nn.Sequential(*layers, nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, 512))

    def forward(self, image: Tensor) -> Tensor:
        return functional.normalize(self.layers(image))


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
