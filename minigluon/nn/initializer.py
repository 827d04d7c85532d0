"""The first values of parameters."""

from __future__ import annotations

import math
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.named import Named

__all__ = [
    "Constant",
    "Initializer",
    "MSRAPrelu",
    "Normal",
    "One",
    "Uniform",
    "Xavier",
    "Zero",
    "create",
    "register",
]


class Initializer:
    """Fills a new parameter. A subclass defines `_init_weight(name, array)`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: ndarray) -> None:
        """Fill `arr`, the values of the parameter named `desc`."""
        self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._kwargs.items())
        return f"{type(self).__name__}({options})"


_named = Named[Initializer]("initializer")
register, create = _named.register, _named.create


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = self.value


class Zero(Initializer):
    """Zeros."""

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = 0


class One(Initializer):
    """Ones."""

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = 1


register(Zero, "zeros")
register(One, "ones")


@register
class Uniform(Initializer):
    """Spread evenly between -scale and scale."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = np.random.uniform(-self.scale, self.scale, arr.shape)


@register
class Normal(Initializer):
    """Gaussian, with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = np.random.normal(0, self.sigma, arr.shape)


@register
class Xavier(Initializer):
    """`Uniform` or `Normal` ("gaussian") of size √(magnitude / fan).

    The fan is the number of inputs of a unit ("in"), of outputs ("out"), or their mean ("avg").
    """

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        check_choice("rnd_type", rnd_type, "uniform", "gaussian")
        check_choice("factor_type", factor_type, "avg", "in", "out")
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: ndarray) -> None:
        if arr.ndim < 2:
            raise ShapeError(f"Xavier needs two or more axes, but '{name}' has shape {arr.shape}")
        outputs, inputs = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        kind = Uniform if self.rnd_type == "uniform" else Normal
        kind(math.sqrt(self.magnitude / fan))(name, arr)


@register
class MSRAPrelu(Xavier):
    """He's initialization, for rectifiers with the given `slope` below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}
