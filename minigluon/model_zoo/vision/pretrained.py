"""Where the weights of the image classifiers come from."""

from __future__ import annotations

import copy
import importlib
import os
from collections.abc import Iterable

from minigluon.core.errors import ArgumentError
from minigluon.core.files import PathLike
from minigluon.model_zoo import foreign, hub
from minigluon.model_zoo.model_store import get_model_file
from minigluon.nn.block import Block
from minigluon.nn.parameter import Devices

_REPOSITORIES = {"resnet18_v1": "timm/resnet18.a1_in1k", "resnet50_v1b": "timm/resnet50.a1_in1k"}
_IN_PYTORCH = ("resnet18_v1", "resnet34_v1", "resnet50_v1b", "resnet101_v1b", "resnet152_v1b")


def _resnet_naming() -> foreign.Naming:
    """The names that timm, torchvision and GluonCV use."""
    naming = {r"features\.0": "conv1", r"features\.1": "bn1", "output": "fc"}
    for stage in range(1, 5):
        ours, theirs = rf"features\.{stage + 3}\.(\d+)\.", rf"layer{stage}.\1."
        naming[f"{ours}downsample"] = f"{theirs}downsample"
        for step in range(3):  # a convolution, a normalization and a ReLU
            naming[rf"{ours}body\.{3 * step}"] = f"{theirs}conv{step + 1}"
            naming[rf"{ours}body\.{3 * step + 1}"] = f"{theirs}bn{step + 1}"
    return naming


def _naming_of_1x(net: Block, saved: Iterable[str]) -> foreign.Naming:
    """Names such as "stage1_conv0_weight", after the model's prefix if the saved ones have it."""
    zoo = importlib.import_module("minigluon.compat.v1.zoo")  # it is built on this package
    twin = zoo.constructor(copy.deepcopy)(net, prefix="twin_")
    names = [name.removeprefix("twin_") for name in twin.collect_params()]
    prefixes = (name.removesuffix(names[0]) for name in saved if name.endswith(names[0]))
    prefix = min(prefixes, key=len, default="")
    return {path: prefix + name for path, name in zip(net.collect_params(), names, strict=True)}


def _find(name: str, pretrained: bool | PathLike, root: PathLike | None) -> PathLike:
    if isinstance(pretrained, str | os.PathLike):
        if name not in _IN_PYTORCH:
            raise ArgumentError(
                f"pretrained is {pretrained!r}, but only {', '.join(_IN_PYTORCH)} take PyTorch's "
                f"weights. For {name}, pass pretrained=True and the folder of its file as root="
            )
        return hub.fetch(pretrained, hub.WEIGHTS, root)
    try:
        return get_model_file(name, root)
    except FileNotFoundError:
        if name not in _REPOSITORIES:
            raise
    return hub.fetch(_REPOSITORIES[name], hub.WEIGHTS, root)


def load_pretrained(
    net: Block, name: str, pretrained: bool | PathLike, device: Devices, root: PathLike | None
) -> None:
    """Load the weights of the model `name`. The other arguments are those of `get_model`."""
    path = _find(name, pretrained, root)
    weights = foreign.Weights(path)
    if name in _IN_PYTORCH and "conv1.weight" in weights.left:
        naming = _resnet_naming()
    else:
        naming = {} if any("." in key for key in weights.left) else _naming_of_1x(net, weights.left)
    weights.load_into(net, naming, device)
    weights.expect_none_left("num_batches_tracked")
