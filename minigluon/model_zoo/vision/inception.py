"""Inception, version 3."""

from __future__ import annotations

from minigluon import nn
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, branches, chain, relu

__all__ = ["Inception3", "inception_v3"]


def _unit(channels: int, size: tuple[int, int], stride: int, padding: tuple[int, int]) -> nn.Block:
    convolution = nn.Conv2D(channels, size, stride, padding, use_bias=False)
    return chain(convolution, nn.BatchNorm(epsilon=0.001), relu())


def _same(channels: int, height: int = 1, width: int = 1) -> nn.Block:
    """A convolution that keeps the image's size."""
    return _unit(channels, (height, width), 1, (height // 2, width // 2))


def _valid(channels: int, stride: int) -> nn.Block:
    """A 3×3 convolution without padding."""
    return _unit(channels, (3, 3), stride, (0, 0))


def _module(*paths: list[nn.Block]) -> nn.Block:
    return branches(*(chain(*path) for path in paths))


def _pooled(channels: int) -> list[nn.Block]:
    return [nn.AvgPool2D(3, 1, 1), _same(channels)]


def _at_35(pooled_channels: int) -> nn.Block:
    return _module(
        [_same(64)],
        [_same(48), _same(64, 5, 5)],
        [_same(64), _same(96, 3, 3), _same(96, 3, 3)],
        _pooled(pooled_channels),
    )


def _down_to_17() -> nn.Block:
    return _module(
        [_valid(384, 2)], [_same(64), _same(96, 3, 3), _valid(96, 2)], [nn.MaxPool2D(3, 2)]
    )


def _at_17(n: int) -> nn.Block:
    return _module(
        [_same(192)],
        [_same(n), _same(n, 1, 7), _same(192, 7, 1)],
        [_same(n), _same(n, 7, 1), _same(n, 1, 7), _same(n, 7, 1), _same(192, 1, 7)],
        _pooled(192),
    )


def _down_to_8() -> nn.Block:
    return _module(
        [_same(192), _valid(320, 2)],
        [_same(192), _same(192, 1, 7), _same(192, 7, 1), _valid(192, 2)],
        [nn.MaxPool2D(3, 2)],
    )


def _at_8() -> nn.Block:
    def forked(*first: nn.Block) -> list[nn.Block]:
        return [chain(*first), _module([_same(384, 1, 3)], [_same(384, 3, 1)])]

    return _module(
        [_same(320)], forked(_same(384)), forked(_same(448), _same(384, 3, 3)), _pooled(192)
    )


class Inception3(Classifier):
    """Filters of several sizes side by side (Szegedy and others, 2015), for images of 299×299."""

    def __init__(self, classes: int = 1000) -> None:
        features = [
            *(_valid(32, 2), _valid(32, 1), _same(64, 3, 3), nn.MaxPool2D(3, 2)),
            *(_same(80), _valid(192, 1), nn.MaxPool2D(3, 2)),
            *(*map(_at_35, (32, 64, 64)), _down_to_17()),
            *(*map(_at_17, (128, 160, 160, 192)), _down_to_8()),
            *(_at_8(), _at_8(), nn.AvgPool2D(8), nn.Dropout(0.5)),
        ]
        super().__init__(features, nn.Dense(classes))


inception_v3 = listed("inceptionv3", build, "inceptionv3", Inception3, ())
