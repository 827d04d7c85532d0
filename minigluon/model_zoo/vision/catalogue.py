"""The models by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from minigluon.core.errors import check_choice
from minigluon.core.files import PathLike
from minigluon.model_zoo.vision.parts import Classifier
from minigluon.model_zoo.vision.pretrained import load_pretrained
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
        load_pretrained(net, name, pretrained, device or ctx, root)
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
