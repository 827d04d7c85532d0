"""Parameters: the arrays that a block owns and a trainer updates."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import Storage, as_array, as_attribute, ndarray, wrap
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import (
    DTypeError,
    GradientError,
    MXNetError,
    ShapeError,
    UnsupportedError,
    check_choice,
)
from minigluon.core.random import PARAMETER_STREAM
from minigluon.core.state import modes, state
from minigluon.core.types import DType, Shape, as_dtype, as_tuple
from minigluon.nn import initializer
from minigluon.nn.watching import Watched

__all__ = ["Constant", "DeferredInitializationError", "Parameter"]

UNKNOWN = -1
Devices = Device | Sequence[Device] | None


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, because its shape waits for the first input."""


class Parameter(Watched):
    """An array with a gradient, an initializer, and a shape that may be settled later.

    Args:
        grad_req: Whether `backward` will "write" the gradient, "add" to it, or skip it ("null").
        shape: Sizes of -1 or 0 are unknown.
        lr_mult: Multiplies the learning rate for this parameter; `wd_mult` the weight decay.
        init: Its own initializer, which wins over the one given to `Block.initialize`.
        allow_deferred_init: Let `initialize` wait for the shape.
        differentiable: If false, `grad_req` stays "null".
    """

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = "float32",
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if (stype, grad_stype) != ("default", "default"):
            raise UnsupportedError("parameters and gradients are always dense; use 'default'")
        self._name, self._dtype, self._differentiable = name, as_dtype(dtype), differentiable
        self._shape = None if shape is None else _as_shape(shape)
        self._array: ndarray | None = None
        self._deferred: tuple[Any, Device] | None = (
            None  # how to initialize once the shape is known
        )
        self.lr_mult, self.wd_mult, self.init = lr_mult, wd_mult, init
        self.allow_deferred_init = allow_deferred_init
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} (shape={self._shape}, dtype={self._dtype})"

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if self._array is not None:  # a copied array has no gradient
            self._array.attach_grad(self._grad_req)

    @property
    def name(self) -> str:
        return self._name

    @property
    def dtype(self) -> DType:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Shape | None:
        """The sizes, -1 where unknown. Setting it may only settle unknown ones."""
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        shape = _as_shape(shape)
        if not self.fits(shape):
            raise ShapeError(f"parameter '{self._name}' has shape {self._shape}; got {shape}")
        self._shape = shape

    def fits(self, shape: Shape) -> bool:
        """Whether `shape` agrees with all that is known of this parameter's."""
        return self._shape is None or (
            len(shape) == len(self._shape)
            and all(own in (UNKNOWN, size) for own, size in zip(self._shape, shape, strict=True))
        )

    @property
    def has_shape(self) -> bool:
        """Whether all sizes are known."""
        return self._shape is not None and UNKNOWN not in self._shape

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, grad_req: str) -> None:
        check_choice("grad_req", grad_req, "write", "add", "null")
        self._grad_req = grad_req if self._differentiable and self._dtype.kind == "f" else "null"
        if self._array is not None and self._array._grad_req != self._grad_req:
            self._array.attach_grad(self._grad_req)

    def initialize(
        self,
        init: Any = None,
        device: Devices = None,
        default_init: Any = None,
        force_reinit: bool = False,
        *,
        ctx: Devices = None,
    ) -> None:
        """Give it values from `init`, its own initializer, `default_init` or `Uniform()`.

        If the shape is not known yet, that happens on the block's first call.
        """
        if self._array is not None and not force_reinit:
            message = (
                f"parameter '{self._name}' has values already; force_reinit=True replaces them"
            )
            warnings.warn(message, stacklevel=2)
            return
        choices = (init, self.init, default_init, initializer.Uniform())
        chosen = initializer.create(next(choice for choice in choices if choice is not None))
        if not (self.has_shape or self.allow_deferred_init):
            raise ShapeError(
                f"cannot initialize parameter '{self._name}' of shape {self._shape}: give all its "
                "sizes, or pass allow_deferred_init=True and set them in the block's infer_shape"
            )
        self._deferred = chosen, one_device(device or ctx)
        self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if self._deferred is None or self._shape is None or not self.has_shape:
            return
        fill, device = self._deferred
        with modes(trace=None, recording=False, training=False, stream=PARAMETER_STREAM):
            array = wrap(onp.zeros(self._shape, self._dtype), Storage(device))
            fill(self._name, array)
            self._adopt(array)

    def _adopt(self, array: ndarray) -> None:
        self._dtype, self._shape = array.dtype, array.shape
        self._array, self._deferred = None, None
        self.grad_req = self._grad_req
        array.attach_grad(self._grad_req)
        self._array = array

    def data(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        """The values. This is the parameter's own array: writing to it changes the parameter."""
        if self._array is None:
            self._finish_deferred_init()
        if self._array is None:
            if self._deferred is not None:
                raise DeferredInitializationError(
                    f"parameter '{self._name}' has no values yet, because its shape {self._shape} "
                    "waits for the first input; call the block, or give in_units or in_channels"
                )
            raise MXNetError(
                f"parameter '{self._name}' has no values; call initialize() on the block"
            )
        if (device or ctx or self._array.device) != self._array.device:
            raise MXNetError(
                f"parameter '{self._name}' is on {self._array.device}, not {device or ctx}"
            )
        if state.trace is not None:
            self._report_use()
        return self._array

    def grad(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        """The gradient that `backward` left."""
        gradient = self.data(device or ctx).grad
        if gradient is None:
            raise GradientError(f"parameter '{self._name}' has grad_req='null', so no gradient")
        return gradient

    def list_data(self) -> list[ndarray]:
        """`data()` on each device."""
        return [self.data()]

    def list_grad(self) -> list[ndarray]:
        """`grad()` on each device."""
        return [self.grad()]

    def list_device(self) -> list[Device]:
        """The devices that it is on."""
        return [self._deferred[1] if self._deferred else self.data().device]

    list_ctx = list_device

    def reset_device(self, device: Devices) -> None:
        """Move it to another device."""
        if self._deferred:
            self._deferred = self._deferred[0], one_device(device)
        else:
            self._adopt(self.data().detach().to_device(one_device(device)))

    reset_ctx = reset_device

    def set_data(self, data: Any) -> None:
        """Copy values in. They settle an unknown shape, and are converted to its dtype."""
        with modes(recording=False, paused=True):
            data = as_array(data)
            if data.dtype.kind == "f" and self._dtype.kind != "f":
                raise DTypeError(f"parameter '{self._name}' is {self._dtype}; got {data.dtype}")
            if self._array is not None and data.type.shape == self._shape:
                self._array._assign(data.astype(self._dtype))
            else:
                self.shape = data.shape
                self._load(data.asnumpy().astype(self._dtype), None)

    def _load(self, values: Any, device: Devices) -> None:
        """Take over a NumPy array that fits, with its dtype."""
        array = self._array
        if array is not None and array.dtype == values.dtype and device is None:
            array._data[...] = values
            array._storage.version += 1
        else:
            known = self.list_device()[0] if array is not None or self._deferred else None
            self._adopt(wrap(values, Storage(one_device(device or known))))

    def zero_grad(self) -> None:
        """Set the gradient to zero, as is needed between steps under `grad_req="add"`."""
        if self._array is not None and self._array.grad is not None:
            self._array.grad[...] = 0

    def cast(self, dtype: Any) -> None:
        """Convert the values to another dtype."""
        self._dtype = as_dtype(dtype)
        if self._array is not None and self._array.dtype != self._dtype:
            self._load(self._array.asnumpy().astype(self._dtype), None)


class Constant(Parameter):
    """A parameter that keeps the given value: it is saved and cast, but never trained."""

    def __init__(self, value: Any) -> None:
        self.value = as_array(value)
        fill = initializer.Constant(self.value)
        super().__init__(
            "const", "null", self.value.shape, self.value.dtype, init=fill, differentiable=False
        )


def _as_shape(shape: Any) -> Shape:
    return tuple(int(size) if int(size) > 0 else UNKNOWN for size in as_tuple(as_attribute(shape)))


def one_device(devices: Devices) -> Device:
    if isinstance(devices, Sequence):
        if len(devices) != 1:
            raise UnsupportedError(
                f"a parameter lives on one device, which uses all cores; got {devices}"
            )
        return resolve_device(devices[0])
    return resolve_device(devices)
