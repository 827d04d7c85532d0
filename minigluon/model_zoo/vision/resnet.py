"""ResNet (He and others): version 1 of 2015, and version 2 of 2016, which activates first.

A block gives `channels` channels at a `stride`. With `downsample`, its shortcut is a 1×1
convolution; `in_channels`, if given, is the number of channels of its input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from minigluon import nn, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, chain, conv, relu, stem

# fmt: off
__all__ = [
    "BasicBlockV1", "BasicBlockV2", "BottleneckV1", "BottleneckV1b", "BottleneckV2", "ResNetV1",
    "ResNetV2", "get_resnet", "resnet18_v1", "resnet18_v2", "resnet34_v1", "resnet34_v2",
    "resnet50_v1", "resnet50_v1b", "resnet50_v2", "resnet101_v1", "resnet101_v1b", "resnet101_v2",
    "resnet152_v1", "resnet152_v1b", "resnet152_v2",
]
# fmt: on

BlockKind: TypeAlias = Callable[..., nn.Block]


class _ResidualV1(nn.HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0
    ) -> None:
        super().__init__()
        first, *others = self._convolutions(channels, stride, in_channels)
        self.body = chain(first, nn.BatchNorm())
        for convolution in others:
            self.body.add(relu(), convolution, nn.BatchNorm())
        self.downsample = None
        if downsample:
            shortcut = conv(channels, 1, stride, in_channels=in_channels)
            self.downsample = chain(shortcut, nn.BatchNorm())

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        raise NotImplementedError

    def forward(self, x: ndarray) -> ndarray:
        return npx.relu(self.body(x) + (x if self.downsample is None else self.downsample(x)))


class _ResidualV2(nn.HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0
    ) -> None:
        super().__init__()
        convolutions = self._convolutions(channels, stride, in_channels)
        self._depth = len(convolutions)
        for number, convolution in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", convolution)
        self.downsample = conv(channels, 1, stride, in_channels=in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        raise NotImplementedError

    def forward(self, x: ndarray) -> ndarray:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = npx.relu(getattr(self, f"bn{number}")(x))
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


def _basic(channels: int, stride: int, in_channels: int) -> list[nn.Block]:
    return [conv(channels, 3, stride, in_channels=in_channels), conv(channels, 3)]


def _bottleneck(channels: int, stride: int, in_channels: int) -> list[nn.Block]:
    first = conv(channels // 4, 1, in_channels=in_channels)
    return [first, conv(channels // 4, 3, stride), conv(channels, 1)]


class BasicBlockV1(_ResidualV1):
    """relu(x + two 3×3 convolutions of x)"""

    _convolutions = staticmethod(_basic)


class BasicBlockV2(_ResidualV2):
    """x + two 3×3 convolutions of x, each after a normalization and a ReLU"""

    _convolutions = staticmethod(_basic)


class BottleneckV1(_ResidualV1):
    """As `BasicBlockV1`, with a 3×3 on a quarter of the channels between two 1×1 convolutions."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        first = conv(channels // 4, 1, stride, bias=True, in_channels=in_channels)
        return [first, conv(channels // 4, 3), conv(channels, 1, bias=True)]


class BottleneckV1b(_ResidualV1):
    """As `BottleneckV1`, with the stride on the 3×3 convolution and no biases, as in PyTorch."""

    _convolutions = staticmethod(_bottleneck)


class BottleneckV2(_ResidualV2):
    """As `BasicBlockV2`, with a 3×3 on a quarter of the channels between two 1×1 convolutions."""

    _convolutions = staticmethod(_bottleneck)


def _trunk(
    block: BlockKind, layers: Sequence[int], channels: Sequence[int], thumbnail: bool
) -> list[nn.Block]:
    if len(channels) != len(layers) + 1:
        raise ArgumentError(f"{len(layers)} stages need {len(layers) + 1} channels; got {channels}")
    trunk = [conv(channels[0], 3)] if thumbnail else stem(channels[0])
    for stage, count in enumerate(layers):
        before, width, stride = channels[stage], channels[stage + 1], 2 if stage else 1
        first = block(width, stride, width != before or stride != 1, in_channels=before)
        rest = (block(width, 1, False, in_channels=width) for _ in range(count - 1))
        trunk.append(chain(first, *rest))
    return trunk


class ResNetV1(Classifier):
    """Stages of `layers` blocks. `channels` are those of the stem, then of each stage.

    With `thumbnail`, the stem is one 3×3 convolution, which suits small images.
    """

    def __init__(
        self,
        block: BlockKind,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
    ) -> None:
        features = [*_trunk(block, layers, channels, thumbnail), nn.GlobalAvgPool2D()]
        super().__init__(features, nn.Dense(classes, in_units=channels[-1]))


class ResNetV2(Classifier):
    """As `ResNetV1`, with the input normalized first and the last block's result activated."""

    def __init__(
        self,
        block: BlockKind,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
    ) -> None:
        features = [
            nn.BatchNorm(scale=False, center=False),
            *_trunk(block, layers, channels, thumbnail),
            *(nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten()),
        ]
        super().__init__(features, nn.Dense(classes, in_units=channels[-1]))


_BASIC = (BasicBlockV1, BasicBlockV2), (64, 64, 128, 256, 512)
_BOTTLENECK = (BottleneckV1, BottleneckV2), (64, 256, 512, 1024, 2048)
_SIZES = {
    18: (_BASIC, (2, 2, 2, 2)),
    34: (_BASIC, (3, 4, 6, 3)),
    50: (_BOTTLENECK, (3, 4, 6, 3)),
    101: (_BOTTLENECK, (3, 4, 23, 3)),
    152: (_BOTTLENECK, (3, 8, 36, 3)),
}


def get_resnet(version: int, num_layers: int, *args: Any, **kwargs: Any) -> Classifier:
    """Version 1 or 2 with 18, 34, 50, 101 or 152 layers. The options are those of `get_model`."""
    check_choice("version", version, 1, 2)
    check_choice("num_layers", num_layers, *_SIZES)
    (blocks, channels), layers = _SIZES[num_layers]
    kind, sizes = (ResNetV1, ResNetV2)[version - 1], (blocks[version - 1], layers, channels)
    return build(f"resnet{num_layers}_v{version}", kind, sizes, *args, **kwargs)


def _resnet_v1b(num_layers: int, *args: Any, **kwargs: Any) -> Classifier:
    (_, channels), layers = _SIZES[num_layers]
    sizes = BottleneckV1b, layers, channels
    return build(f"resnet{num_layers}_v1b", ResNetV1, sizes, *args, **kwargs)


resnet50_v1b, resnet101_v1b, resnet152_v1b = (
    listed(f"resnet{n}_v1b", _resnet_v1b, n) for n in (50, 101, 152)
)
resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (
    listed(f"resnet{n}_v1", get_resnet, 1, n) for n in _SIZES
)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (
    listed(f"resnet{n}_v2", get_resnet, 2, n) for n in _SIZES
)
