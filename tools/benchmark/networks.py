"""Torch modules for the benchmark: the networks that transformers lacks, and an adapter."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class FirstOutput(nn.Module):
    """Gives a model that takes keywords and returns a record the plain signature of a graph."""

    def __init__(self, model: nn.Module, keywords: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *arrays: Tensor) -> Tensor:
        result = self.model(**dict(zip(self.keywords, arrays, strict=True)))
        return result if isinstance(result, Tensor) else result[0]


def _convolution(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, **{"padding": size // 2, "bias": False} | options)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


def _double_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_convolution(inputs, outputs), _convolution(outputs, outputs))


class UNet(nn.Module):
    """A U-Net whose decoder grows the image in each of the three usual ways."""

    def __init__(self) -> None:
        super().__init__()
        widths = (3, 24, 48, 96)
        self.encoders = nn.ModuleList(_double_convolution(*pair) for pair in pairwise(widths))
        self.middle = _double_convolution(96, 192)
        self.upsamplers = nn.ModuleList(
            [
                nn.ConvTranspose2d(192, 96, 2, stride=2),
                nn.ConvTranspose2d(96, 48, 4, stride=2, padding=1),
                nn.Sequential(nn.Upsample(scale_factor=2), _convolution(48, 24, 1)),
            ]
        )
        self.decoders = nn.ModuleList(_double_convolution(2 * n, n) for n in widths[:0:-1])
        self.head = nn.Sequential(nn.Conv2d(24, 5, 1), nn.Upsample(scale_factor=2, mode="bilinear"))

    def forward(self, input: Tensor) -> Tensor:
        x, skipped = input, []
        for encoder in self.encoders:
            skipped.append(encoder(x))
            x = nn.functional.max_pool2d(skipped[-1], 2)
        x = self.middle(x)
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x = decoder(torch.cat([upsampler(x), skipped.pop()], dim=1))
        return self.head(x)


def odd_cnn() -> nn.Module:
    """A network in which no channel count is a multiple of any vector width."""
    return nn.Sequential(
        _convolution(3, 19, 5, stride=2),
        _convolution(19, 37),
        nn.MaxPool2d(3, stride=2),
        _convolution(37, 75),
        _convolution(75, 75, padding=2, dilation=2),
        _convolution(75, 131, stride=2),
        _convolution(131, 131, 5, groups=131),
        _convolution(131, 203, 1),
        nn.AvgPool2d(2),
        _convolution(203, 301),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(301, 43),
    )


def mlp() -> nn.Module:
    """So little arithmetic that the cost of a call from Python shows."""
    return nn.Sequential(
        nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128)
    )


class _Block3d(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()

        def layer(inputs: int, size: int, stride: int) -> nn.Module:
            convolution = nn.Conv3d(inputs, outputs, size, stride, size // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm3d(outputs))

        stride = outputs // inputs
        self.body = nn.Sequential(layer(inputs, 3, stride), nn.ReLU(), layer(outputs, 3, 1))
        self.shortcut = layer(inputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet3d() -> nn.Module:
    """ResNet-18 for video, with three spatial axes."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        nn.Conv3d(3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3), bias=False),
        nn.BatchNorm3d(64),
        nn.ReLU(),
        *(_Block3d(*pair) for pair in pairwise(widths)),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(512, 400),
    )


def lstm() -> nn.Module:
    return nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
