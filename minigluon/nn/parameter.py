"""Parameters: the arrays that a block owns and a trainer updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import Storage, as_array, as_attribute, from_values, ndarray, wrap
from minigluon.core.device import CPU, HOST, Device, current_device, resolve_device
from minigluon.core.dispatch import check_arrays
from minigluon.core.dormant import overwrite
from minigluon.core.errors import (
    ArgumentError,
    DTypeError,
    GradientError,
    MXNetError,
    ParameterShapeError,
    ShapeError,
    check_choice,
)
from minigluon.core.locks import setting_up
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.random import PARAMETER_STREAM
from minigluon.core.row_sparse import clear_rows, is_row_sparse, note_rows
from minigluon.core.state import modes, state
from minigluon.core.storage import placed
from minigluon.core.types import Data, DType, Shape, as_dtype, as_tuple
from minigluon.formats.mxnet.model import Label, Model
from minigluon.graph.python_state.bytecode import Names
from minigluon.graph.source import warn
from minigluon.nn import initializer
from minigluon.nn.hybridize.guards import Watched
from minigluon.ops.elementwise import select
from minigluon.ops.sparse import STYPES

__all__ = ["Constant", "DeferredInitializationError", "Parameter"]

UNKNOWN = -1
_HUGE = 1 << 22  # elements
Devices = Device | Sequence[Device] | None


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, because its shape waits for the first input."""


class _UninitializedError(MXNetError, ValueError):
    """A parameter has no values. MXNet reports that as one or the other of these."""


class _StorageTypeError(ArgumentError, AssertionError):
    """There is no such storage type. Programs for MXNet catch an `AssertionError`."""


class Parameter(Watched):
    """An array with a gradient, an initializer, and a shape that may be settled later.

    On several devices it has a copy of both on each, which a `Trainer` keeps equal.

    Args:
        grad_req: Whether `backward` will "write" the gradient, "add" to it, or skip it ("null").
        shape: Sizes of -1, 0 or None are unknown.
        lr_mult: Multiplies the learning rate for this parameter; `wd_mult` the weight decay.
        init: Its own initializer, which wins over the one given to `Block.initialize`.
        allow_deferred_init: Let `initialize` wait for the shape.
        differentiable: If false, `grad_req` stays "null".
        stype: With "row_sparse", it is read by `row_sparse_data` instead of `data`, and its
            gradient is handed out as `grad_stype` says. Its memory is dense all the same.
        grad_stype: "row_sparse" for a table of which a step looks up few rows. `backward` then
            visits only those, and so does an optimizer with `lazy_update`.
    """

    _stype = _grad_stype = "default"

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
        check_stypes(stype, grad_stype)
        check_choice("grad_stype", grad_stype, "default", "row_sparse")
        if stype != "default":
            self._stype = stype
        if grad_stype != "default":
            self._grad_stype = grad_stype
        self._name, self._dtype, self._differentiable = name, as_dtype(dtype), differentiable
        self._shape = None if shape is None else _as_shape(shape)
        self._arrays: tuple[ndarray, ...] = ()  # one for each device
        # The initializer and the block's default, while they wait for the shape.
        self._deferred: tuple[Any, Any] | None = None
        self._devices: tuple[Device, ...] = ()
        self.lr_mult, self.wd_mult, self.init = lr_mult, wd_mult, init
        self.allow_deferred_init = allow_deferred_init
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} (shape={self._shape}, dtype={self._dtype})"

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        for array in self._arrays:  # a copied array has no gradient
            self._attach(array, self._grad_req)

    def _attach(self, array: ndarray, grad_req: str) -> None:
        array.attach_grad(grad_req)
        if (
            array._grad is not None
            and self._grad_stype == "row_sparse"
            and array.device.memory == HOST
        ):
            note_rows(array._grad, onp.zeros(0, int))

    def _user_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _may_be_read(self, attribute: str, names: Names) -> bool:
        if attribute.lstrip("_") == "grad_req":  # each call finds out which gradients are wanted
            return not names.attributes.isdisjoint(("grad_req", "grad", "list_grad", "zero_grad"))
        return attribute not in ("lr_mult", "wd_mult") or names.spells(attribute)

    @property
    def name(self) -> str:
        """The name that it was made with, such as "weight"; files use its path in the block."""
        return self._name

    @property
    def _uuid(self) -> str:
        """A name that no other living parameter has. GluonNLP finds shared ones by it."""
        return f"{id(self):x}"

    @property
    def _data(self) -> list[Any] | None:
        """`list_data`, or None before there is any. This and `_grad` are private in MXNet."""
        return [_shown_as(self._stype, array) for array in self._arrays] or None

    @property
    def _grad(self) -> list[Any] | None:
        return self.list_grad() if self._arrays and self.grad_req != "null" else None

    @property
    def dtype(self) -> DType:
        """The dtype of its values. Setting it calls `cast`."""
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
            raise ParameterShapeError(
                f"parameter '{self._name}' has shape {self._shape}; got {shape}"
            )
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
        """Whether `backward` will "write" or "add" to the gradient; "null" freezes the values."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, grad_req: str) -> None:
        check_choice("grad_req", grad_req, "write", "add", "null")
        self._grad_req = grad_req if self._differentiable and self._dtype.kind == "f" else "null"
        for array in self._arrays:
            if array._grad_req != self._grad_req:
                self._attach(array, self._grad_req)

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
        if self._arrays and not force_reinit:
            message = (
                f"parameter '{self._name}' has values already; force_reinit=True replaces them"
            )
            warn(message)
            return
        default = initializer.create(default_init or initializer.Uniform())
        chosen = initializer.create(init or self.init or default)
        if not (self.has_shape or self.allow_deferred_init):
            raise ShapeError(
                f"cannot initialize parameter '{self._name}' of shape {self._shape}: give all its "
                "sizes, or pass allow_deferred_init=True and set them in the block's infer_shape"
            )
        self._devices, self._deferred = device_list(device or ctx), (chosen, default)
        self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        with (
            setting_up,
            modes(trace=None, recording=False, training=False, stream=PARAMETER_STREAM),
        ):
            if self._deferred is None or self._shape is None or not self.has_shape:
                return
            fill, default = self._deferred
            # On the host, so that a seed gives the same values on every device.
            with self._devices[0] if self._devices[0].memory == HOST else CPU as host:
                array = wrap(onp.zeros(self._shape, self._dtype), Storage(host))
                description = initializer.InitDesc(self._name, {"__init__": fill}, default)
                self._fill(fill, description, array)
            self._adopt(array._data, self._devices)
            if array.size >= _HUGE:  # no other temporary is likely to be as large as its draws
                CPU.empty_cache()

    def _fill(self, fill: Any, desc: initializer.InitDesc, array: ndarray) -> None:
        fill(desc, array)

    def _adopt(self, values: Data, devices: tuple[Device, ...]) -> None:
        """Start afresh with this NumPy array on the first device, and copies on the others."""
        arrays = [
            wrap(placed(values.copy() if index else values, device), Storage(device))
            for index, device in enumerate(devices)
        ]
        grad_req = self._grad_req if values.dtype.kind == "f" else "null"
        for array in arrays:  # nothing has changed yet, in case a GPU has no room
            self._attach(array, grad_req)
        self._dtype, self._shape, self._devices = values.dtype, values.shape, devices
        self._grad_req = grad_req
        self._arrays, self._deferred = tuple(arrays), None

    def _ready(self) -> tuple[ndarray, ...]:
        if not self._arrays:
            self._finish_deferred_init()
        if not self._arrays:
            if self._deferred is not None:
                raise DeferredInitializationError(
                    f"parameter '{self._name}' has no values yet, because its shape {self._shape} "
                    "waits for the first input; call the block, or give in_units or in_channels"
                )
            raise _UninitializedError(
                f"parameter '{self._name}' has no values; call initialize() on the block"
            )
        if state.trace is not None:
            self._report_use()
        return self._arrays

    def data(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        """The values on `device`; by default on its only device, or else the current one.

        This is the parameter's own array: writing to it changes the parameter.
        """
        if self._stype != "default":
            self._expect_stype("default", "row_sparse_data()")
        return self._on(device or ctx)

    def _on(self, device: Device | None) -> ndarray:
        arrays = self._ready()
        if device is None and len(arrays) == 1:
            return arrays[0]
        device = device or current_device()
        if device not in self._devices:
            raise MXNetError(f"parameter '{self._name}' is on {self.list_device()}, not {device}")
        return arrays[self._devices.index(device)]

    def grad(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        """The gradient that `backward` left."""
        gradient = self._on(device or ctx).grad
        if gradient is None:
            raise GradientError(f"parameter '{self._name}' has grad_req='null', so no gradient")
        return gradient if self._stype == "default" else _shown_as(self._grad_stype, gradient)

    def list_data(self) -> list[ndarray]:
        """`data()` on each device."""
        self._expect_stype("default", "list_row_sparse_data()")
        return list(self._ready())

    def row_sparse_data(self, row_id: ndarray) -> Any:
        """These rows of a "row_sparse" parameter, on their device, and zeros for the others."""
        return self._rows(self._on(row_id.device), row_id)

    def list_row_sparse_data(self, row_id: ndarray) -> list[Any]:
        """`row_sparse_data` on each device."""
        return [self._rows(array, row_id) for array in self._ready()]

    def _rows(self, array: ndarray, row_id: ndarray) -> Any:
        self._expect_stype("row_sparse", "data()")
        is_kept = onp.isin(onp.arange(len(array)), row_id.asnumpy())
        mask = from_values(is_kept.reshape(-1, *[1] * (array.ndim - 1)), device=array.device)
        return _shown_as(self._stype, select(mask, array, 0))

    def _expect_stype(self, stype: str, instead: str) -> None:
        if self._stype != stype:
            raise MXNetError(f"parameter '{self.name}' has stype={self._stype!r}; call {instead}")

    def list_grad(self) -> list[ndarray]:
        """`grad()` on each device."""
        return [self.grad(array.device) for array in self._ready()]

    def list_device(self) -> list[Device]:
        """The devices that it is on."""
        if self._deferred is None:
            self._ready()
        return list(self._devices)

    list_ctx = list_device

    def reset_device(self, device: Devices = None, *, ctx: Devices = None) -> None:
        """Move it to other devices."""
        if self._deferred:
            self._devices = device_list(device or ctx)
        else:
            self._adopt(self._merged(), device_list(device or ctx))

    reset_ctx = reset_device

    def _merged(self) -> Data:
        """A copy of the values; their mean where devices differ, as running statistics do."""
        first, *others = copies = [array.asnumpy() for array in self._ready()]
        if all(onp.array_equal(first, other) for other in others):
            return first
        return onp.asarray(onp.mean(copies, axis=0), self._dtype)

    def _reduce(self) -> Any:
        """`_merged` as an array on the CPU. It is private in MXNet, but packages save with it."""
        return from_values(self._merged(), device=CPU)

    def set_data(self, data: Any) -> None:
        """Copy values in. They settle an unknown shape, and are converted to its dtype."""
        with modes(recording=False, paused=True):
            # Python's numbers must not pass through float32 on their way to a wider dtype.
            data = as_array(data if isinstance(data, ndarray) else onp.asarray(data))
            if data.dtype.kind == "f" and self._dtype.kind != "f":
                raise DTypeError(f"parameter '{self._name}' is {self._dtype}; got {data.dtype}")
            if self._arrays and data.type.shape == self._shape:
                for array in self._arrays:
                    array._assign(data.astype(self._dtype))
            else:
                self.shape = data.shape
                self._load(data.asnumpy().astype(self._dtype), None)

    def _load(self, values: Data, device: Devices) -> None:
        """Take over a NumPy array that fits, with its dtype."""
        devices = device_list(device or self._devices or None)
        if self._arrays and self._arrays[0].dtype == values.dtype and devices == self._devices:
            for array in self._arrays:
                overwrite(array, values, may_keep=array is self._arrays[0])
        else:
            self._adopt(values, devices)

    def zero_grad(self) -> None:
        """Set the gradient to zero, as is needed between steps under `grad_req="add"`."""
        for array in self._arrays:
            if array._grad is not None and is_row_sparse(array._grad):
                clear_rows(array._grad)
            elif array.grad is not None:
                array.grad[...] = 0

    def cast(self, dtype: Any) -> None:
        """Convert the values to another dtype."""
        dtype = as_dtype(dtype)
        if self._arrays and dtype != self._dtype:
            self._load(self._merged().astype(dtype), None)
        self._dtype = dtype

    def var(self) -> Any:
        """A variable of `mx.sym` with this parameter's name, type and settings."""
        hints = {"lr_mult": self.lr_mult, "wd_mult": self.wd_mult, "__init__": self.init}
        if self._stype != "default":
            hints["__storage_type__"] = STYPES.index(self._stype)
        label = Label.of_variable(self._name, self._shape, self._dtype, hints)
        return Model.of_variable(label).as_symbol()


class Constant(Parameter):
    """A parameter that keeps the given value: it is saved and cast, but never trained."""

    def __init__(self, value: Any) -> None:
        self.value = as_array(value)
        fill = initializer.Constant(self.value)
        super().__init__(
            "const", "null", self.value.shape, self.value.dtype, init=fill, differentiable=False
        )


def _shown_as(stype: str, array: ndarray) -> Any:
    return array if stype == "default" else array.as_nd_ndarray()._shown_as(stype)


def check_stypes(*stypes: str) -> None:
    if not set(stypes) <= set(STYPES):
        raise _StorageTypeError(f"stype and grad_stype are {stypes}; expected some of {STYPES}")


def _as_shape(shape: Any) -> Shape:
    sizes = (int(size or 0) for size in as_tuple(as_attribute(shape)))
    return tuple(size if size > 0 else UNKNOWN for size in sizes)


def device_list(devices: Devices) -> tuple[Device, ...]:
    listed = tuple(map(resolve_device, devices if isinstance(devices, Sequence) else [devices]))
    if not listed or len(set(listed)) < len(listed):
        raise ArgumentError(f"expected one or more distinct devices; got {devices}")
    return listed


# Parameters whose shapes follow from a layer's first input


def deferred(name: str, shape: Any, init: Any, **options: Any) -> Parameter:
    return Parameter(name, shape=shape, init=init, allow_deferred_init=True, **options)


def data_of(param: Parameter | None) -> ndarray | None:
    return None if param is None else param.data()


def settle_shapes(op: AnyOp, x: ndarray, params: Sequence[Parameter | None], attrs: Attrs) -> None:
    """Give `params` the shapes that `op` needs of the inputs that follow `x`."""
    assert op.weights is not None
    check_arrays(op, [x])
    for param, shape in zip(params, op.weights(x.type.shape, **op.attrs | attrs), strict=True):
        if param is not None and not param.has_shape:
            param.shape = shape
