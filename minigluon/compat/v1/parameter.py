"""Parameters with full names, and the dictionaries that make and share them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as onp

from minigluon import nd, sym
from minigluon.compat.v1.mode import handed_out, is_built_in, is_np_shape, stored_as
from minigluon.compat.v1.private_names import PrivateNames
from minigluon.core.array import as_array, ndarray
from minigluon.core.device import Device
from minigluon.core.errors import (
    ArgumentError,
    GradientError,
    ShapeError,
)
from minigluon.core.files import PathLike
from minigluon.core.state import state
from minigluon.core.types import Shape, as_dtype, as_tuple
from minigluon.formats import params as files
from minigluon.nn import checkpoint, initializer, parameter
from minigluon.nn.parameter import UNKNOWN, Devices

__all__ = ["Constant", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (sym.Symbol, nd.NDArray)

_substitutes: ContextVar[Mapping[Any, Any] | None] = ContextVar("substitutes", default=None)


@contextmanager
def substituting(values: Mapping[Any, Any]) -> Iterator[None]:
    """Have `data()` of these parameters give these arrays."""
    token = _substitutes.set({**(_substitutes.get() or {}), **values})
    try:
        yield
    finally:
        _substitutes.reset(token)


class Parameter(PrivateNames):
    """A parameter whose name, such as `dense0_weight`, identifies it in a whole model.

    Its arrays are dense in memory. `stype` and `grad_stype` say what they are handed out as, and
    the optimizers that are lazy update only the rows in which a "row_sparse" gradient is not zero.
    """

    _var: sym.Symbol | None = None

    def __init__(
        self, *args: Any, stype: str = "default", grad_stype: str = "default", **kwargs: Any
    ) -> None:
        stypes = dict(enumerate((stype, grad_stype))) | dict(enumerate(args[9:]))
        self._stype, self._grad_stype = stypes.values()
        parameter.check_stypes(self._stype, self._grad_stype)
        super().__init__(*args[:9], **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def shape(self) -> Shape | None:
        """The sizes, 0 where unknown. Setting it may only settle unknown ones."""
        if self._shape is None:
            return None
        return tuple(size if is_np_shape() else max(size, 0) for size in self._shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        shape = tuple(int(size) if size > 0 else UNKNOWN for size in as_tuple(shape))
        if self._shape is not None and len(shape) == len(self._shape):
            pairs = zip(self._shape, shape, strict=True)
            shape = tuple(own if size == UNKNOWN else size for own, size in pairs)
        if not self.fits(shape):
            raise ShapeError(f"parameter '{self.name}' has shape {self.shape}; got {shape}")
        self._shape = shape

    def grad(self, device: Device | None = None, *, ctx: Device | None = None) -> Any:
        """The gradient that `backward` left."""
        if (gradient := self._on(device or ctx).grad) is None:
            raise GradientError(f"parameter '{self.name}' has grad_req='null', so no gradient")
        return stored_as(self._grad_stype, gradient)

    def data(self, device: Device | None = None, *, ctx: Device | None = None) -> Any:
        """The parameter's own array on `ctx`."""
        self._expect_stype("default", "row_sparse_data()")
        given = (_substitutes.get() or {}).get(self)
        if given is not None:
            return given
        stand_for = getattr(state.trace, "stand_for", None)  # a trace that needs no values
        stand_in = stand_for and stand_for(self)
        return handed_out(super().data(device, ctx=ctx)) if stand_in is None else stand_in

    def _fill(self, fill: Any, desc: initializer.InitDesc, array: ndarray) -> None:
        fill(desc, array if is_built_in(type(fill)) else handed_out(array))

    def list_data(self) -> Any:
        """`data()` on each device."""
        return handed_out(super().list_data())

    def var(self) -> sym.Symbol:
        """The variable of `mx.sym` that stands for it."""
        if self._var is None:
            vars(self)["_var"] = super().var()
        assert self._var is not None
        return self._var

    def _load_init(
        self,
        data: ndarray,
        ctx: Devices = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Take values from a file. Private in MXNet, but its model zoos call it."""
        options = checkpoint.Options(ctx, cast_dtype=cast_dtype, dtype_source=dtype_source)
        checkpoint.load_dict({self.name: data}, {self.name: self}, options)


class Constant(Parameter):
    """A parameter that keeps the given value."""

    def __init__(self, name: str, value: Any) -> None:
        array = as_array(value if isinstance(value, ndarray) else onp.asarray(value, "float32"))
        self.value = handed_out(array)
        fill = initializer.Constant(array)
        super().__init__(name, "null", array.shape, array.dtype, init=fill, differentiable=False)


class ParameterDict(dict[str, Parameter]):
    """Parameters by their full names. `get` looks here, then in `shared`, then makes one."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._shared = prefix, shared

    _params = property(lambda self: self)  # private in MXNet, but packages edit it

    def __repr__(self) -> str:
        lines = textwrap.indent("".join(f"{param}\n" for param in self.values()), "  ")
        return f"{self._prefix} (\n{lines})".lstrip()

    @property
    def prefix(self) -> str:
        """What `get` puts in front of a name."""
        return self._prefix

    def _find(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self[name] = self._shared[name]
        return super().get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter `prefix + name`. One that exists must agree with the arguments."""
        name = self._prefix + name
        param = self._find(name)
        if param is None:
            return self.setdefault(name, Parameter(name, **kwargs))
        for key, value in kwargs.items():
            own = getattr(param, key, getattr(param, f"_{key}", None))
            if value is None or (key == "init" and own is not None):
                continue
            if key == "shape" or own is None:
                setattr(param, key, value)
            elif own != (as_dtype(value) if key == "dtype" else value):
                raise ArgumentError(f"parameter '{name}' exists with {key}={own}; got {value}")
        return param

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant `prefix + name`. One that exists must have this value, if any is given."""
        name = self._prefix + name
        param = self._find(name)
        if param is None:
            if value is None:
                raise KeyError(f"there is no constant '{name}'; give a value to make it")
            return self.setdefault(name, Constant(name, value))
        if value is not None and not (
            isinstance(param, Constant)
            and onp.array_equal(param.value.asnumpy(), Constant(name, value).value.asnumpy())
        ):
            raise ArgumentError(f"'{name}' exists, and is not a constant of this value")
        return param

    def adopt(self, name: str, made: parameter.Parameter) -> Parameter:
        """`get` for a parameter that a 2.0 layer has made. It is used unless one is shared."""
        if self._find(self._prefix + name) is None:
            made.__class__, made._name = Parameter, self._prefix + name
            self[made.name] = made  # type: ignore[assignment]
        return self.get(name, shape=made._shape, dtype=made.dtype)

    def update(self, other: Mapping[str, Parameter]) -> None:  # type: ignore[override]
        """Add the parameters of another dictionary. Equal names must be the same parameter."""
        for name, param in other.items():
            if super().get(name, param) is not param:
                raise ArgumentError(
                    f"two different parameters are named '{name}'; give their blocks different "
                    "prefixes, or make them in their parent's name_scope()"
                )
        super().update(other)

    def initialize(
        self,
        init: Any = None,
        ctx: Devices = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Give all parameters values. `init`, by default `Uniform()`, serves those without one."""
        if verbose:
            init = initializer.create(init or initializer.Uniform()).set_verbosity(True)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        """Set all gradients to zero."""
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Devices) -> None:
        """Move all parameters to other devices."""
        for param in self.values():
            param.reset_device(ctx)

    def list_ctx(self) -> list[Device]:
        """The devices that any parameter is on."""
        return list(dict.fromkeys(x for param in self.values() for x in param.list_device()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req` or `lr_mult`, on all parameters."""
        for param in self.values():
            setattr(param, name, value)

    def _without(self, prefix: str) -> dict[str, Parameter]:
        for name in self:
            if not name.startswith(prefix):
                raise ArgumentError(f"the name '{name}' does not start with the prefix '{prefix}'")
        return {name.removeprefix(prefix): param for name, param in self.items()}

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        """Write the values under their names, less `strip_prefix`, in MXNet's layout."""
        save(filename, self._without(strip_prefix))

    def load(
        self,
        filename: PathLike,
        ctx: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read a file whose names lack `restore_prefix`. If anything does not fit, none changes."""
        options = checkpoint.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        checkpoint.load_file(filename, self._without(restore_prefix), options)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: str | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """As `load`, from a dict of arrays. `filename` has no effect."""
        options = checkpoint.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        checkpoint.load_dict(param_dict, self._without(restore_prefix), options)


def save(filename: PathLike, params: Mapping[str, parameter.Parameter]) -> None:
    arrays = {name: param._merged() for name, param in params.items()}
    files.save(filename, arrays, files.save_mxnet)
