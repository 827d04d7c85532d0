"""DenseNet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon import nn
from minigluon.core.errors import check_choice
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, branches, chain, conv, relu, stem

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201", "get_densenet"]

_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _unit(channels: int, size: int) -> list[nn.Block]:
    return [nn.BatchNorm(), relu(), conv(channels, size)]


class DenseNet(Classifier):
    """Each layer adds `growth_rate` channels to all before it (Huang and others, 2016).

    `block_config` gives the layers of each stage, and `bn_size` the width of their bottlenecks in
    units of `growth_rate`. With four stages, it is for images of 224×224.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
    ) -> None:
        def layer() -> nn.Block:
            new = [*_unit(bn_size * growth_rate, 1), *_unit(growth_rate, 3)]
            return branches(nn.Identity(), chain(*new, *([nn.Dropout(dropout)] if dropout else [])))

        features, channels = stem(num_init_features), num_init_features
        for stage, count in enumerate(block_config):
            if stage:
                channels //= 2
                features.append(chain(*_unit(channels, 1), nn.AvgPool2D(2, 2)))
            features.append(chain(*(layer() for _ in range(count))))
            channels += count * growth_rate
        features += [nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten()]
        super().__init__(features, nn.Dense(classes))


def get_densenet(num_layers: int, *args: Any, **kwargs: Any) -> DenseNet:
    """DenseNet with 121, 161, 169 or 201 layers. The options are those of `get_model`."""
    check_choice("num_layers", num_layers, *_SIZES)
    return build(f"densenet{num_layers}", DenseNet, _SIZES[num_layers], *args, **kwargs)


densenet121, densenet161, densenet169, densenet201 = (
    listed(f"densenet{n}", get_densenet, n) for n in _SIZES
)
