"""Where the weights of the image classifiers come from."""

from __future__ import annotations

import os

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
    if name in _IN_PYTORCH and "conv1.weight" in (weights := foreign.Weights(path)).left:
        weights.load_into(net, _resnet_naming(), device)
        weights.expect_none_left("num_batches_tracked")
    else:
        net.load_parameters(path, device)
