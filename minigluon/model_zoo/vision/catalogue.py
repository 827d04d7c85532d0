"""The models by name, and where their weights come from."""

from __future__ import annotations

import copy
import importlib
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar, cast

from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.files import PathLike
from minigluon.model_zoo import foreign, hub
from minigluon.model_zoo.model_store import get_model_file
from minigluon.model_zoo.vision.parts import Classifier
from minigluon.nn.block import Block
from minigluon.nn.parameter import Devices

__all__ = ["get_model"]

Net = TypeVar("Net", bound=Classifier)
Made = TypeVar("Made", covariant=True)
_MODELS: dict[str, Callable[..., Classifier]] = {}


def get_model(name: str, **kwargs: Any) -> Classifier:
    """The model with a name such as "resnet18_v1" or "mobilenetv2_1.0".

    Args:
        pretrained: True loads MXNet's file for that name from the folder `root`, or if there is
            none, the weights that Hugging Face has for resnet18_v1 and resnet50_v1b. A ResNet
            that PyTorch also has takes any repository or folder with a `model.safetensors`.
            vit_base takes those that Transformers saved, by default google/vit-base-patch16-224.
        device: Where the weights go.
        root: The folder with MXNet's files, which also keeps what is downloaded.

    Without `pretrained`, `device` and `root` have no effect: call `initialize`.
    """
    check_choice("the model", name.lower(), *sorted(_MODELS))
    return _MODELS[name.lower()](**kwargs)


def build(
    name: str,
    kind: Callable[..., Net],
    sizes: tuple[Any, ...],
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    *,
    ctx: Devices = None,
    **options: Any,
) -> Net:
    net = kind(*sizes, **options)
    if pretrained:
        _load_pretrained(net, name, pretrained, device or ctx, root)
    return net


class Model(Protocol[Made]):
    """The arguments are those of `get_model`; `options`, such as `classes`, go to the class."""

    def __call__(
        self,
        pretrained: bool | PathLike = False,
        device: Devices = None,
        root: PathLike | None = None,
        *,
        ctx: Devices = None,
        **options: Any,
    ) -> Made: ...


def listed(name: str, make: Callable[..., Net], *variant: Any, **fixed: Any) -> Model[Net]:
    """Make `make(*variant, **fixed)` known to `get_model`, and return it as a function."""

    def model(*args: Any, **kwargs: Any) -> Net:
        return make(*variant, *args, **fixed, **kwargs)

    model.__name__ = model.__qualname__ = name
    model.__doc__ = f'The model "{name}". {Model.__doc__}'
    shown = list(inspect.signature(Model.__call__).parameters.values())[1:]
    vars(model)["__signature__"] = inspect.Signature(shown)
    _MODELS[name] = model
    return cast("Model[Net]", model)


# Pretrained weights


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


def _find(name: str, pretrained: bool | PathLike, root: PathLike | None) -> Sequence[PathLike]:
    if isinstance(pretrained, str | os.PathLike):
        if name not in _IN_PYTORCH:
            raise ArgumentError(
                f"pretrained is {pretrained!r}, but only {', '.join(_IN_PYTORCH)} take PyTorch's "
                f"weights. For {name}, pass pretrained=True and the folder of its file as root="
            )
        return hub.weight_files(pretrained, root)
    try:
        return [get_model_file(name, root)]
    except FileNotFoundError:
        if name not in _REPOSITORIES:
            raise
    return hub.weight_files(_REPOSITORIES[name], root)


def _load_pretrained(
    net: Block, name: str, pretrained: bool | PathLike, device: Devices, root: PathLike | None
) -> None:
    """Load the weights of the model `name`. The other arguments are those of `get_model`."""
    weights = foreign.Weights.of(_find(name, pretrained, root))
    if name in _IN_PYTORCH and "conv1.weight" in weights.arrays:
        naming = _resnet_naming()
    else:
        naming = (
            {} if any("." in key for key in weights.arrays) else _naming_of_1x(net, weights.arrays)
        )
    weights.load_into(net, naming, device, unused=())
