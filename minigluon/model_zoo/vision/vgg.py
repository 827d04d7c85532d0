"""VGG."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon import nn
from minigluon.core.errors import check_choice
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, conv, hidden_layers, relu
from minigluon.nn.initializer import Xavier

# fmt: off
__all__ = [
    "VGG", "get_vgg", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19",
    "vgg19_bn",
]
# fmt: on

_LAYERS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_FILTERS = (64, 128, 256, 512, 512)


class VGG(Classifier):
    """Stages of `layers` 3×3 convolutions of `filters` channels (Simonyan and Zisserman, 2014)."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
    ) -> None:
        features, init = [], Xavier("gaussian", "out", 2)
        for count, channels in zip(layers, filters, strict=True):
            for _ in range(count):
                features.append(conv(channels, 3, bias=True, weight_initializer=init))
                features += [nn.BatchNorm(), relu()] if batch_norm else [relu()]
            features.append(nn.MaxPool2D(2, 2))
        features += hidden_layers(weight_initializer="normal")
        super().__init__(features, nn.Dense(classes, weight_initializer="normal"))


def get_vgg(num_layers: int, *args: Any, **kwargs: Any) -> VGG:
    """VGG with 11, 13, 16 or 19 layers. The options are those of `get_model`."""
    check_choice("num_layers", num_layers, *_LAYERS)
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return build(name, VGG, (_LAYERS[num_layers], _FILTERS), *args, **kwargs)


vgg11, vgg13, vgg16, vgg19 = (listed(f"vgg{n}", get_vgg, n) for n in _LAYERS)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    listed(f"vgg{n}_bn", get_vgg, n, batch_norm=True) for n in _LAYERS
)
