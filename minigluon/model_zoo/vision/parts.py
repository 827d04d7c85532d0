"""What the architectures share."""

from __future__ import annotations

from typing import Any

from minigluon import nn
from minigluon.core.array import ndarray


class Classifier(nn.HybridBlock):
    """`output(features(x))`, for images in the layout (batch, channels, height, width)."""

    def __init__(self, features: list[nn.Block], output: nn.Block) -> None:
        super().__init__()
        self.features, self.output = chain(*features), output

    def forward(self, x: ndarray) -> Any:
        return self.output(self.features(x))


def chain(*blocks: nn.Block) -> nn.HybridSequential:
    return nn.HybridSequential(*blocks)


def branches(*blocks: nn.Block) -> nn.HybridConcatenate:
    """Blocks side by side, with the channels of their results joined."""
    block = nn.HybridConcatenate(axis=1)
    block.add(*blocks)
    return block


def relu() -> nn.Block:
    return nn.Activation("relu")


def conv(channels: int, size: int, stride: int = 1, bias: bool = False, **options: Any) -> nn.Block:
    """A square convolution whose padding keeps the image's size at a stride of one."""
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=bias, **options)


def stem(channels: int) -> list[nn.Block]:
    """The first layers of ResNet and DenseNet, which shrink an image to a quarter of its width."""
    return [conv(channels, 7, 2), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


def hidden_layers(**options: Any) -> list[nn.Block]:
    """The two wide, dense layers at the end of AlexNet and VGG."""
    pairs = [(nn.Dense(4096, "relu", **options), nn.Dropout(0.5)) for _ in range(2)]
    return [layer for pair in pairs for layer in pair]
