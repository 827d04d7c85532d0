"""The array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as onp

from minigluon.core import indexing, methods
from minigluon.core.calling import as_attribute, call, deliver, dtype_name, require_c_order
from minigluon.core.device import CPU, Device, resolve_device
from minigluon.core.errors import DTypeError, GradientError, TraceError, check_choice
from minigluon.core.registry import OPS
from minigluon.core.state import state
from minigluon.core.storage import Storage
from minigluon.core.types import (
    BOOL,
    FLOAT32,
    ArrayType,
    Data,
    DType,
    Shape,
    as_dtype,
    with_scalar,
)

if TYPE_CHECKING:
    from minigluon.core.tape import Entry

__all__ = [
    "Storage",
    "as_array",
    "as_attribute",
    "binary",
    "call",
    "deliver",
    "dtype_name",
    "from_values",
    "ndarray",
    "require_c_order",
    "wrap",
]

Method: TypeAlias = "Callable[[ndarray, Any], ndarray]"


def wrap(data: Data, storage: Storage | None = None) -> ndarray:
    """An array that takes over `data`, which nobody else may write to."""
    array = object.__new__(ndarray)
    array._data = data
    array._storage = storage or Storage()
    array._source = array._grad = None
    return array


def from_values(values: Any, dtype: Any = None, device: Device | None = None) -> ndarray:
    """A new array with a copy of `values`. Python numbers become float32 unless told otherwise."""
    if isinstance(values, ndarray):
        result = values.astype(as_dtype(dtype, values.dtype))
        return result if device is None else result.to_device(device)
    if values is None:
        raise DTypeError("got None; expected an array, a number or a list of them")
    if (state.recording or state.trace is not None) and _holds_arrays(values):
        return call("stack", *(from_values(item, as_dtype(dtype), device) for item in values))
    has_dtype = isinstance(values, onp.ndarray | onp.generic) and dtype is None
    dtype = as_dtype(values.dtype if has_dtype else dtype)
    array = wrap(onp.array(values, dtype, order="C"), Storage(resolve_device(device)))
    # A graph reads `array` on every call, so `forward` gets a copy that it may write to.
    return array if state.trace is None else array.copy()


def _holds_arrays(values: Any) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return any(isinstance(item, ndarray) or _holds_arrays(item) for item in values)


def as_array(values: Any) -> ndarray:
    return values.as_np_ndarray() if isinstance(values, ndarray) else from_values(values)


def binary(name: str, left: Any, right: Any) -> ndarray:
    """Apply an operator of two operands, either of which may be a number."""
    op = OPS[name]
    if isinstance(left, ndarray) and isinstance(right, ndarray):
        return op(left, right)  # type: ignore[no-any-return]
    for array, other, side in ((left, right, 0), (right, left, 1)):
        number = other.item() if isinstance(other, onp.generic) else other
        if isinstance(number, (int, float)) and op.scalar_forms:
            form = op.scalar_forms[side]
            result: ndarray = form(as_array(array), scalar=number, is_int=isinstance(number, int))
            return result
    return call(name, as_array(left), as_array(right))


_OPERANDS = (int, float, onp.generic, onp.ndarray, list, tuple)


def _operator(name: str, reflected: bool = False) -> Method:
    def method(self: ndarray, other: Any) -> Any:
        kind = type(other)
        if kind is ndarray and not reflected:
            return OPS[name](self, other)
        if (kind is float or kind is int) and (forms := OPS[name].scalar_forms):
            return forms[reflected](self, scalar=other, is_int=kind is int)
        if not isinstance(other, ndarray) and not isinstance(other, _OPERANDS):
            return NotImplemented
        return binary(name, other, self) if reflected else binary(name, self, other)

    return method


def _arithmetic(name: str) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place method of an operator."""

    def in_place(self: ndarray, other: Any) -> ndarray:
        return deliver(binary(name, self, other), self)

    return _operator(name), _operator(name, reflected=True), in_place


class ndarray:
    """An n-dimensional array. Make one with `np.array`, `np.zeros` and their relatives.

    Contiguous basic slices (`x[1]`, `x[2:5]`) and `detach()` share memory with their base. All
    other results, those of `reshape` and `transpose` too, are copies.
    """

    __slots__ = (
        "__weakref__",
        "_data",
        "_grad",
        "_grad_is_fresh",
        "_grad_req",
        "_source",
        "_storage",
    )
    _data: Data  # its axes may lie in memory in any order
    _storage: Storage
    _source: tuple[Entry, int] | None  # the step of the tape that produced it
    _grad: ndarray | None
    _grad_req: str
    _grad_is_fresh: bool  # backward has run since the last update

    __hash__ = None  # type: ignore[assignment]

    def __init__(self) -> None:
        raise TypeError("make arrays with np.array, np.zeros and their relatives")

    # Type and place

    @property
    def type(self) -> ArrayType:
        """Shape and dtype. Unlike `shape`, an exported graph does not follow sizes read here."""
        return ArrayType(self._data.shape, self._data.dtype)

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return self._storage.device

    ctx = context = device

    def to_device(self, device: Device) -> ndarray:
        """This array if it is on `device`, otherwise a copy there."""
        if resolve_device(device) == self.device:
            return self
        moved = self.copy()
        moved._storage.device = device
        return moved

    as_in_ctx = as_in_context = to_device

    def as_np_ndarray(self) -> ndarray:
        """This array."""
        return self

    def as_nd_ndarray(self) -> Any:
        """The same memory and history, with the classic semantics of `mx.nd`."""
        return import_module("minigluon.nd").from_np(self)

    def wait_to_read(self) -> None:
        """Does nothing: every operation has finished when it returns."""

    # Values for Python

    def _read(self) -> Data:
        if state.trace is not None:
            state.trace.refuse_read()
        return self._data

    def asnumpy(self) -> Data:
        """A NumPy copy."""
        return self._read().copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        if copy is False:
            raise ValueError("a minigluon array cannot be given to NumPy without a copy")
        return onp.array(self._read(), dtype, order="C")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return import_module("minigluon.np.protocols").call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return import_module("minigluon.np.protocols").call_function(function, args, kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        check_choice("api_version", api_version, None, "2021.10", "2021.12")
        return import_module("minigluon.np")

    def __dlpack__(self, **options: Any) -> Any:
        """A capsule that shares the memory. From then on, each use checks it for changes."""
        capsule = self._read().__dlpack__(**options)
        if not options.get("copy"):
            self._storage.expose(self._data)
        return capsule

    to_dlpack_for_read = to_dlpack_for_write = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def item(self, *index: int) -> Any:
        """One element as a Python number."""
        return self._read().item(*index)

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self._read().tolist()

    def __bool__(self) -> bool:
        data = self._read()
        return data.size > 0 and bool(data)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError(f"only an integer scalar can be an index, not {self.type}")
        return int(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of zero dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[ndarray]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(binary("equal", self, value).any())

    def __repr__(self) -> str:
        shown = [onp.array2string(self._data, separator=", ", prefix="array(")]
        if not self.size and self.ndim > 1:
            shown.append(f"shape={self.shape}")
        if self.dtype != FLOAT32 and self.dtype.kind != "b":
            shown.append(f"dtype={self.dtype}")
        if self.device != CPU:
            shown.append(f"device={self.device}")
        return f"array({', '.join(shown)})"

    def __str__(self) -> str:
        return str(self._data)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_values, (self._read(), None, self.device)

    def __copy__(self) -> ndarray:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> ndarray:
        return self.copy()

    # Gradients

    @property
    def grad(self) -> ndarray | None:
        """Where `backward` leaves this array's gradient; None before `attach_grad`."""
        return self._grad

    def attach_grad(self, grad_req: str = "write") -> None:
        """Make this a variable. Each `backward` will "write" or "add" to `grad`; "null" neither."""
        check_choice("grad_req", grad_req, "write", "add", "null")
        if state.trace is not None:
            raise TraceError("attach_grad() cannot be called inside a hybridized forward")
        if grad_req != "null" and self.dtype.kind != "f":
            raise DTypeError(f"only float arrays have gradients, not {self.dtype}")
        self._source = self._grad = None
        if grad_req != "null":
            self._grad = wrap(onp.zeros(self.shape, self.dtype), Storage(self.device))
        self._grad_req, self._grad_is_fresh = grad_req, False

    def backward(
        self, out_grad: ndarray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Compute the gradients of the variables that this array was recorded from.

        `train_mode` has no effect: each operator is differentiated in the mode that it ran in.
        """
        from minigluon.core import tape  # noqa: PLC0415 (the tape is made of arrays)

        tape.backward([self], [out_grad], retain_graph)

    def detach(self) -> ndarray:
        """The same memory, without history."""
        if state.trace is not None:
            return state.trace.view(self, OPS["detach"], lambda base, value: value)
        self._storage.has_views = True
        return wrap(self._data, self._storage)

    # Indexing and writing

    def __getitem__(self, key: Any) -> ndarray:
        subscript, positions = _encode(key)
        if positions:
            if any(array.dtype == BOOL for array in positions):
                return _masked(self, subscript, positions)
            return call("gather", self, *positions, subscript=subscript)
        if not indexing.is_contiguous(subscript):
            return call("slice", self, subscript=subscript)
        if state.trace is not None:
            return state.trace.view(
                self,
                lambda base: call("slice", base, subscript=subscript),
                lambda base, value: call("scatter", base, value, subscript=subscript),
            )
        self._storage.has_views = True
        view = wrap(self._data[indexing.decode(subscript)], self._storage)
        if state.recording and self._is_on_tape():
            view._source = call("slice", self, subscript=subscript)._source
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, ndarray):
            is_number = isinstance(value, int | float)
            value = self._scalar(value) if is_number else from_values(value, self.dtype)
        subscript, positions = _encode(key)
        if state.trace is not None or (state.recording and value._is_on_tape()):
            self._assign(call("scatter", self, value, *positions, subscript=subscript))
            return
        self._check_writable()
        self._data[indexing.decode(subscript, [array._data for array in positions])] = value._data
        self._storage.version += 1

    @staticmethod
    def _positions(indices: Any) -> ndarray:
        """Indices as an array. Unlike other Python integers, they do not become float32."""
        if isinstance(indices, ndarray):
            return indices
        if isinstance(indices, int) and not isinstance(indices, bool):
            return call("full", shape=(), value=indices, dtype="int64")
        return from_values(onp.asarray(indices))

    def _scalar(self, value: float) -> ndarray:
        return call("full", shape=(), value=value, dtype=self.dtype.name)

    def _assign(self, value: ndarray) -> None:
        """Overwrite all of this array with one of the same type, and take over its history."""
        if state.trace is not None:
            state.trace.assign(self, value)
            return
        self._check_writable()
        if state.recording and value._is_on_tape():
            if self._storage.has_views:
                raise GradientError(
                    "cannot write a recorded value to memory that several arrays share: the "
                    "others would lose its gradient; use np.where, np.stack or np.concatenate"
                )
            # The tape may hold the old values, so the array moves instead of overwriting them.
            moved = value.copy()
            self._data, self._storage, self._source = moved._data, moved._storage, moved._source
            return
        self._data[...] = value._data
        self._storage.version += 1

    def _is_on_tape(self) -> bool:
        source = self._source
        return self._grad is not None or (source is not None and source[0].pullback is not None)

    def _check_writable(self) -> None:
        if state.recording and self._is_on_tape():
            raise GradientError(
                "cannot write to an array that is being recorded; write `x = x + y`, not `x += y`"
            )

    def copyto(self, other: ndarray | Device) -> ndarray:
        """Copy the values into an array of the same shape, or to a device."""
        if isinstance(other, Device):
            return self.copy().to_device(other)
        return deliver(self.astype(other.dtype, copy=False), other)

    # Operators

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("true_divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> ndarray:
        return call("negative", self)

    def __pos__(self) -> ndarray:
        return self.copy()

    def __abs__(self) -> ndarray:
        return call("absolute", self)

    def __invert__(self) -> ndarray:
        return call("bitwise_not", self)

    def __divmod__(self, other: Any) -> tuple[ndarray, ndarray]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[ndarray, ndarray]:
        return binary("floor_divide", other, self), binary("mod", other, self)

    def __round__(self, ndigits: int = 0) -> ndarray:
        return self.round(ndigits)

    def __floor__(self) -> ndarray:
        return call("floor", self)

    def __ceil__(self) -> ndarray:
        return call("ceil", self)

    def __trunc__(self) -> ndarray:
        return call("trunc", self)

    def _operand(self, value: Any) -> ndarray:
        """`value` as an array to combine with this one. A number does not widen the dtype."""
        number = value.item() if isinstance(value, onp.generic) else value
        if not isinstance(number, int | float):
            return as_array(value)
        dtype = with_scalar(self.dtype, isinstance(number, int))
        return call("full", shape=(), value=number, dtype=dtype.name)

    # NumPy's methods

    astype = methods.astype
    copy = methods.copy
    clip = methods.clip
    round = methods.round
    dot = methods.dot

    reshape = methods.reshape
    flatten = methods.flatten
    transpose = methods.transpose
    swapaxes = methods.swapaxes
    squeeze = methods.squeeze
    repeat = methods.repeat
    tile = methods.tile
    diagonal = methods.diagonal
    take = methods.take
    nonzero = methods.nonzero
    sort = methods.sort
    argsort = methods.argsort

    sum = methods.sum
    prod = methods.prod
    cumsum = methods.cumsum
    mean = methods.mean
    var = methods.var
    std = methods.std
    max = methods.max
    min = methods.min
    argmax = methods.argmax
    argmin = methods.argmin
    all = methods.all
    any = methods.any

    @property
    def T(self) -> ndarray:
        """The axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> ndarray:
        """The last two axes exchanged."""
        return self.swapaxes(-1, -2)


def _encode(key: Any) -> tuple[indexing.Subscript, list[ndarray]]:
    """A subscript as an attribute, and the index arrays in it."""
    items: list[Any] = []
    positions: list[ndarray] = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            items.append(as_attribute((item.start, item.stop, item.step)))
        elif item is Ellipsis:
            items.append(indexing.ELLIPSIS)
        elif item is None or (isinstance(item, int | onp.integer) and not isinstance(item, bool)):
            items.append(as_attribute(item))
        elif isinstance(item, ndarray | onp.ndarray | list | tuple | range | bool | onp.bool_):
            items.append(indexing.ARRAY)
            positions.append(ndarray._positions(item))
        else:
            raise IndexError(f"{item!r} is not an index; use integers, slices, ..., None or arrays")
    return tuple(items), positions


def _masked(array: ndarray, subscript: indexing.Subscript, positions: list[ndarray]) -> ndarray:
    """A subscript with masks. For a gradient, NumPy picks the elements' numbers instead."""
    key = indexing.decode(subscript, [index._read() for index in positions])
    if not (state.recording and array._is_on_tape()):
        return wrap(array._read()[key], Storage(array.device))
    return array.take(onp.arange(array.size).reshape(array.shape)[key])
