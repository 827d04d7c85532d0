"""MobileNet, versions 1 and 2. A `multiplier` scales the number of channels."""

from __future__ import annotations

from typing import Any

from minigluon import nn
from minigluon.core.array import ndarray
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, chain, conv, relu

# fmt: off
__all__ = [
    "MobileNet", "MobileNetV2", "get_mobilenet", "get_mobilenet_v2", "mobilenet0_5",
    "mobilenet0_25", "mobilenet0_75", "mobilenet1_0", "mobilenet_v2_0_5", "mobilenet_v2_0_25",
    "mobilenet_v2_0_75", "mobilenet_v2_1_0",
]
# fmt: on

_MULTIPLIERS = (0.25, 0.5, 0.75, 1.0)
# Each stage's channels, its number of blocks, and the stride of the first.
_V1_STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
_V2_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _blocks(stages: tuple[tuple[int, int, int], ...], multiplier: float) -> list[tuple[int, int]]:
    """The channels and the stride of each block."""
    return [
        (int(channels * multiplier), 1 if index else stride)
        for channels, count, stride in stages
        for index in range(count)
    ]


def _normalized(channels: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Block]:
    return [conv(channels, size, stride, groups=groups), nn.BatchNorm()]


class RELU6(nn.HybridBlock):
    """min(max(x, 0), 6)"""

    def forward(self, x: ndarray) -> ndarray:
        return x.clip(0, 6)


class LinearBottleneck(nn.HybridBlock):
    """Widens by `t`, filters each channel and narrows again; adds its input if the shapes agree."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int) -> None:
        super().__init__()
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        self.out = chain(
            *(*_normalized(wide, 1), RELU6()),
            *(*_normalized(wide, 3, stride, groups=wide), RELU6()),
            *_normalized(channels, 1),
        )

    def forward(self, x: ndarray) -> Any:
        return self.out(x) + x if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """Depthwise 3×3 and pointwise convolutions in turn (Howard and others, 2017)."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000) -> None:
        width = int(32 * multiplier)
        features = [*_normalized(width, 3, 2), relu()]
        for channels, stride in _blocks(_V1_STAGES, multiplier):
            features += [*_normalized(width, 3, stride, groups=width), relu()]
            features += [*_normalized(channels, 1), relu()]
            width = channels
        super().__init__([*features, nn.GlobalAvgPool2D(), nn.Flatten()], nn.Dense(classes))


class MobileNetV2(Classifier):
    """Residual blocks that are wide inside and narrow between (Sandler and others, 2018)."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000) -> None:
        width = int(32 * multiplier)
        features = [*_normalized(width, 3, 2), RELU6()]
        for index, (channels, stride) in enumerate(_blocks(_V2_STAGES, multiplier)):
            features.append(LinearBottleneck(width, channels, 6 if index else 1, stride))
            width = channels
        features += [*_normalized(int(1280 * max(multiplier, 1)), 1), RELU6(), nn.GlobalAvgPool2D()]
        super().__init__(features, chain(conv(classes, 1), nn.Flatten()))


def get_mobilenet(multiplier: float, *args: Any, **kwargs: Any) -> MobileNet:
    """`MobileNet`, with the options of `get_model`."""
    return build(f"mobilenet{float(multiplier)}", MobileNet, (multiplier,), *args, **kwargs)


def get_mobilenet_v2(multiplier: float, *args: Any, **kwargs: Any) -> MobileNetV2:
    """`MobileNetV2`, with the options of `get_model`."""
    return build(f"mobilenetv2_{float(multiplier)}", MobileNetV2, (multiplier,), *args, **kwargs)


mobilenet0_25, mobilenet0_5, mobilenet0_75, mobilenet1_0 = (
    listed(f"mobilenet{m}", get_mobilenet, m) for m in _MULTIPLIERS
)
mobilenet_v2_0_25, mobilenet_v2_0_5, mobilenet_v2_0_75, mobilenet_v2_1_0 = (
    listed(f"mobilenetv2_{m}", get_mobilenet_v2, m) for m in _MULTIPLIERS
)
