"""The first values of parameters."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.core.array import as_array, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.files import PathLike
from minigluon.core.named import Named
from minigluon.formats import params as files
from minigluon.ops.recurrent import CellStack

# fmt: off
__all__ = [
    "Bilinear", "Constant", "InitDesc", "Initializer", "LSTMBias", "Load", "MSRAPrelu", "Mixed",
    "Normal", "One", "Orthogonal", "RNNFused", "Uniform", "Xavier", "Zero", "create", "register",
]
# fmt: on

_METHODS_BY_ENDING = {
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    **dict.fromkeys(("min", "moving_mean", "running_mean"), "_init_zero"),
    **dict.fromkeys(("max", "moving_var", "running_var"), "_init_one"),
}


class InitDesc(str):
    """A parameter's name, with its own initializer in `attrs["__init__"]` and its block's."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(
        cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: Any = None
    ) -> InitDesc:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = dict(attrs or {}), global_init
        return desc


class Initializer:
    """Fills a new parameter. A subclass defines `_init_weight(name, array)`."""

    _describe: Callable[[ndarray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: ndarray) -> None:
        """Fill `arr` with the initializer that `desc` carries, as that of a `Parameter` does.

        Without one, the name decides: "bias" and "beta" get zeros, "gamma" ones, and so on.
        """
        own = getattr(desc, "attrs", {}).get("__init__")
        if own:
            create(own)._init_weight(desc, arr)
        else:
            methods = (method for end, method in _METHODS_BY_ENDING.items() if desc.endswith(end))
            getattr(self, next(methods, "_init_weight"))(desc, arr)
        if self._describe is not None:
            _log(f"Initialized {desc} as {own or self}: {self._describe(arr)}")

    def _init_weight(self, name: str, arr: ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: ndarray) -> None:
        arr[...] = 0

    def _init_one(self, name: str, arr: ndarray) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[ndarray], Any] | None = None
    ) -> Initializer:
        """Log `print_func` of each array filled; by default, its root mean square."""
        self._describe = (print_func or _root_mean_square) if verbose else None
        return self

    def __eq__(self, other: object) -> bool:
        """Those of one class are equal if they recorded the same options."""
        if self is other or type(self) is not type(other) or not vars(self).get("_kwargs"):
            return self is other
        return self.dumps() == other.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def dumps(self) -> str:
        """Its name and options as JSON, which `create` accepts."""
        return json.dumps(
            [type(self).__name__.lower(), getattr(self, "_kwargs", {})],
            default=lambda x: x.dumps() if isinstance(x, Initializer) else x.tolist(),
        )

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in getattr(self, "_kwargs", {}).items())
        return f"{type(self).__name__}({', '.join(options)})"


def _root_mean_square(arr: ndarray) -> float:
    return math.sqrt(onp.square(arr.asnumpy(), dtype=float).mean())


def _log(message: str) -> None:
    import logging  # noqa: PLC0415 (slow to import)

    logging.getLogger(__name__).info(message)


_named = Named[Initializer]("initializer")
register = _named.register


def create(name: str | Initializer, *args: Any, **kwargs: Any) -> Initializer:
    """An initializer from its name and options, or from `dumps`. Given one, returns it."""
    if isinstance(name, str) and name.startswith("["):
        name, options = json.loads(name)
        kwargs = options | kwargs
    return _named.create(name, *args, **kwargs)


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

    _init_weight = Initializer._init_zero


class One(Initializer):
    """Ones."""

    _init_weight = Initializer._init_one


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


def _expect_two_axes(init: Initializer, name: str, arr: ndarray) -> None:
    if arr.ndim < 2:
        raise ShapeError(
            f"{type(init).__name__} needs two or more axes, but '{name}' has shape {arr.shape}"
        )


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
        _expect_two_axes(self, name, arr)
        outputs, inputs = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        kind = Uniform if self.rnd_type == "uniform" else Normal
        kind(math.sqrt(self.magnitude / fan))._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    """He's initialization, for rectifiers with the given `slope` below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """`scale` times a random matrix with orthonormal rows, or columns if those are fewer.

    All axes after the first count as one.
    """

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        check_choice("rand_type", rand_type, "uniform", "normal")
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _expect_two_axes(self, name, arr)
        drawn = np.zeros((arr.shape[0], math.prod(arr.shape[1:])), "float64")
        (Uniform if self.rand_type == "uniform" else Normal)(1)._init_weight(name, drawn)
        left, _, right = onp.linalg.svd(drawn.asnumpy(), full_matrices=False)
        arr[...] = self.scale * (left @ right).reshape(arr.shape)


@register
class Bilinear(Initializer):
    """In the last two axes, the kernel with which a transposed convolution interpolates."""

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _expect_two_axes(self, name, arr)
        tents = []
        for size in arr.shape[-2:]:
            factor = math.ceil(size / 2)
            peak = factor - (1 + factor % 2) / 2
            tents.append(1 - abs(onp.arange(size) - peak) / factor)
        arr[...] = onp.outer(*tents)


@register
class LSTMBias(Initializer):
    """Zeros, but `forget_bias` for the forget gate, which is the second quarter."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: ndarray) -> None:
        if not arr.ndim or arr.shape[0] % 4:
            raise ShapeError(f"'{name}' has shape {arr.shape}; expected the biases of four gates")
        hidden = arr.shape[0] // 4
        arr[...] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


@register
class RNNFused(Initializer):
    """Fills the flat vector of `npx.rnn` one matrix or bias at a time.

    Weights without an initializer get that of the block, and biases get zeros.
    """

    def __init__(
        self,
        mode: str,
        num_layers: int,
        state_size: int,
        bidirectional: bool = False,
        projection_size: int | None = None,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = None,
        h2h_bias_initializer: Any = None,
        h2r_weight_initializer: Any = None,
    ) -> None:
        self._cells = CellStack(mode, num_layers, state_size, bidirectional, projection_size)
        super().__init__(
            mode=mode,
            num_layers=num_layers,
            state_size=state_size,
            bidirectional=bidirectional,
            projection_size=projection_size,
            i2h_weight_initializer=i2h_weight_initializer,
            h2h_weight_initializer=h2h_weight_initializer,
            i2h_bias_initializer=i2h_bias_initializer,
            h2h_bias_initializer=h2h_bias_initializer,
            h2r_weight_initializer=h2r_weight_initializer,
        )

    def _init_weight(self, name: str, arr: ndarray) -> None:
        inputs = self._cells.input_size(arr.size)
        if inputs is None:
            raise ShapeError(f"'{name}' has {arr.size} values, which fits no input size of {self}")
        shared = getattr(name, "global_init", None)
        shared = Uniform() if shared is None or shared is self else shared
        values = []
        for part_name, shape in self._cells.part_shapes(inputs).items():
            kind = part_name.partition("_")[2]
            fill = self._kwargs[f"{kind}_initializer"] or ("zeros" if "bias" in kind else shared)
            part = np.zeros(shape, arr.dtype)
            create(fill)._init_weight(part_name, part)
            values.append(part.asnumpy().ravel())
        arr[...] = onp.concatenate(values).reshape(arr.shape)


class Mixed(Initializer):
    """Uses the initializer of the first regular expression that matches the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise ArgumentError(
                f"got {len(patterns)} patterns for {len(initializers)} initializers"
            )
        super().__init__(patterns=patterns, initializers=initializers)
        self.map = list(zip(map(re.compile, patterns), map(create, initializers), strict=True))

    def _choose(self, name: str) -> Initializer:
        for pattern, chosen in self.map:
            if pattern.match(name):
                return chosen
        raise ArgumentError(f"no pattern matches '{name}'; end the list with '.*' for a default")

    def __call__(self, desc: str, arr: ndarray) -> None:
        self._choose(desc)(desc, arr)

    def _init_weight(self, name: str, arr: ndarray) -> None:
        self._choose(name)._init_weight(name, arr)


class Load(Initializer):
    """Takes values by `Parameter.name` from a file or a dict, and others from `default_init`.

    To load a block by its parameters' paths, use `Block.load_parameters`.
    """

    def __init__(
        self, param: PathLike | Mapping[str, Any], default_init: Any = None, verbose: bool = False
    ) -> None:
        super().__init__()
        arrays = files.load_named(param) if isinstance(param, str | os.PathLike) else param
        self.param = {files.without_role(name): as_array(x) for name, x in arrays.items()}
        self.default_init = default_init
        self.set_verbosity(verbose)

    def __call__(self, desc: str, arr: ndarray) -> None:
        if desc in self.param or self.default_init is None:
            super().__call__(InitDesc(desc, {"__init__": self}), arr)
        else:
            create(self.default_init)(desc, arr)

    def _init_weight(self, name: str, arr: ndarray) -> None:
        if name in self.param:
            if self.param[name].shape != arr.shape:
                raise ShapeError(
                    f"'{name}' was saved with shape {self.param[name].shape}; expected {arr.shape}"
                )
            arr[...] = self.param[name]
        elif self.default_init is None:
            raise ArgumentError(f"there are no values for '{name}', and no default_init")
        else:
            create(self.default_init)._init_weight(name, arr)
