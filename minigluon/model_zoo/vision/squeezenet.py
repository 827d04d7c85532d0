"""SqueezeNet."""

from __future__ import annotations

from typing import Any

from minigluon import nn
from minigluon.core.errors import check_choice
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, branches, chain, conv, relu

__all__ = ["SqueezeNet", "get_squeezenet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and size, and the squeezed widths of each stage's modules.
_VERSIONS = {
    "1.0": ((96, 7), ((16, 16, 32), (32, 48, 48, 64), (64,))),
    "1.1": ((64, 3), ((16, 16), (32, 32), (48, 48, 64, 64))),
}


def _fire(width: int) -> nn.Block:
    """Squeezes to `width` channels, then expands through 1×1 and 3×3 filters side by side."""
    expand = (chain(conv(4 * width, size, bias=True), relu()) for size in (1, 3))
    return chain(chain(conv(width, 1, bias=True), relu()), branches(*expand))


class SqueezeNet(Classifier):
    """Version "1.0", or the cheaper "1.1" (Iandola and others, 2016), for images of 224×224."""

    def __init__(self, version: str, classes: int = 1000) -> None:
        check_choice("version", version, *_VERSIONS)
        (channels, size), stages = _VERSIONS[version]
        features = [nn.Conv2D(channels, size, 2), relu()]
        for widths in stages:
            features += [nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, widths)]
        output = chain(conv(classes, 1, bias=True), relu(), nn.AvgPool2D(13), nn.Flatten())
        super().__init__([*features, nn.Dropout(0.5)], output)


def get_squeezenet(version: str, *args: Any, **kwargs: Any) -> SqueezeNet:
    """SqueezeNet "1.0" or "1.1". The options are those of `get_model`."""
    return build(f"squeezenet{version}", SqueezeNet, (version,), *args, **kwargs)


squeezenet1_0, squeezenet1_1 = (listed(f"squeezenet{v}", get_squeezenet, v) for v in _VERSIONS)
