"""The models of the zoo as blocks of 1.x, with the parameter names that they have there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from minigluon import nn
from minigluon.compat.v1.adapters import Prefixes, adapter_of, adopt


def _groups(model: Any) -> list[nn.Block]:
    return [part for part in model.features if part._children]


def _stages(groups: Iterable[nn.Block]) -> Prefixes:
    return {group: f"stage{number}_" for number, group in enumerate(groups, 1)}


def _mobilenet_v2(model: Any) -> Prefixes:
    outer = {model.features: "features_", model.output: "output_", model.output[0]: "pred_"}
    return outer | dict.fromkeys(_groups(model))


def _inception(model: Any) -> Prefixes:
    modules = [part for part in model.features if isinstance(part, nn.HybridConcatenate)]
    labels = ("A1_", "A2_", "A3_", "B_", "C1_", "C2_", "C3_", "C4_", "D_", "E1_", "E2_")
    return dict(zip(modules, labels, strict=True))


_INNER_PREFIXES: dict[str, Callable[[Any], Prefixes]] = {
    "ResNetV1": lambda model: _stages(_groups(model)),
    "ResNetV2": lambda model: _stages(_groups(model)),
    "DenseNet": lambda model: _stages(_groups(model)[::2]),  # transitions lie between them
    "MobileNetV2": _mobilenet_v2,
    "Inception3": _inception,
}


def _conv3x3(channels: int, stride: int, in_channels: int) -> Any:
    """A convolution of ResNet. Private in MXNet, but packages import it."""
    return adapter_of(nn.Conv2D)(channels, 3, stride, 1, use_bias=False, in_channels=in_channels)


def constructor(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the zoo that also takes a `prefix`, and whose model is one of 1.x."""

    @functools.wraps(function)
    def make(*args: Any, prefix: str | None = None, **kwargs: Any) -> Any:
        model = function(*args, **kwargs)
        if not isinstance(model, nn.Block):
            return model
        inner = _INNER_PREFIXES.get(type(model).__name__)
        return adopt(model, prefix, inner(model) if inner else None)

    return make
