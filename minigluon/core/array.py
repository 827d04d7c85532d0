"""The array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as onp

from minigluon.core import methods, subscripts
from minigluon.core.arguments import (
    as_attribute,
    as_number,
    call,
    deliver,
    dtype_name,
    require_c_order,
)
from minigluon.core.device import HOST, Device, operand_device, resolve_device
from minigluon.core.errors import (
    DTypeError,
    GradientError,
    TraceError,
    UnsupportedError,
    check_choice,
)
from minigluon.core.readable import Readable
from minigluon.core.registry import OPS
from minigluon.core.sizes import Size
from minigluon.core.state import state
from minigluon.core.storage import Storage, device_of, latest_write, placed, untouched_zeros
from minigluon.core.types import (
    BOOL,
    INT64,
    ArrayLike,
    Data,
    DTypeLike,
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
    "from_argument",
    "from_values",
    "ndarray",
    "require_c_order",
    "wrap",
]

Method: TypeAlias = "Callable[[ndarray, ArrayLike], ndarray]"
Key: TypeAlias = "ArrayLike | slice | EllipsisType | tuple[object, ...] | None"


def wrap(data: Data, storage: Storage | None = None) -> ndarray:
    """Make an array of `data` without copying it. Nobody else may write to `data`."""
    array = object.__new__(ndarray)
    array._data = data
    array._storage = storage or Storage(device_of(data))
    array._source = array._grad = None
    return array


def from_values(
    values: ArrayLike, dtype: DTypeLike = None, device: Device | None = None
) -> ndarray:
    """Copy `values` into a new array. Python numbers become float32 unless `dtype` is given."""
    if isinstance(values, ndarray):
        result = values.astype(as_dtype(dtype, values.dtype))
        return result if device is None else result.to_device(device)
    if values is None:
        raise DTypeError("got None; expected an array, a number or a list of them")
    if (state.recording or state.trace is not None) and _holds_arrays(values):
        return call("stack", *(from_values(item, as_dtype(dtype), device) for item in values))
    if dtype is None and isinstance(values, onp.ndarray | onp.generic):
        dtype = values.dtype
    elif dtype is None and isinstance(values, Size) and values.is_numpy:
        dtype = type(values.expr.sample)
    dtype = as_dtype(dtype)
    if state.trace is not None and isinstance(values, int | float):  # it may be a symbolic size
        with resolve_device(device):
            return call("full", shape=(), value=as_number(values), dtype=dtype.name)
    device = resolve_device(device)
    array = wrap(placed(onp.array(values, dtype, order="C"), device), Storage(device))
    # A graph reads `array` on every call, so `forward` gets a copy that it may write to.
    return array if state.trace is None else array.copy()


def adopted(values: Data, device: Device | None = None) -> ndarray:
    """Like `from_values`, but without a copy of a NumPy array that nothing else refers to."""
    device = resolve_device(device)
    if state.trace is not None or device.memory != HOST:
        return from_values(values, device=device)
    return wrap(onp.asarray(values, as_dtype(values.dtype)), Storage(device))


def _holds_arrays(values: ArrayLike) -> TypeGuard[Sequence[ArrayLike]]:
    """Whether nested lists hold arrays, or symbolic sizes, which a graph has to follow."""
    if not isinstance(values, list | tuple):
        return False
    return any(isinstance(item, ndarray | Size) or _holds_arrays(item) for item in values)


def from_argument(values: ArrayLike, dtype: DTypeLike = None) -> ndarray:
    """Like `from_values`, for an operand. It may be combined with arrays on a GPU."""
    return from_values(values, dtype, None if isinstance(values, ndarray) else operand_device())


def as_array(values: ArrayLike) -> ndarray:
    """Return `values` as a plain array, copying only what is not an array yet."""
    return values.as_np_ndarray() if isinstance(values, ndarray) else from_argument(values)


def binary(name: str, left: ArrayLike, right: ArrayLike) -> ndarray:
    """Apply an operator of two operands, either of which may be a number."""
    op = OPS[name]
    if isinstance(left, ndarray) and isinstance(right, ndarray):
        return op(left, right)  # type: ignore[no-any-return]
    for array, other, side in ((left, right, 0), (right, left, 1)):
        number = other.item() if isinstance(other, onp.generic) else other
        if isinstance(number, (int, float)) and op.scalar_forms:
            form = op.scalar_forms[side]
            return form(as_array(array), scalar=number, is_int=isinstance(number, int))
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
    """Make the plain, reflected and in-place methods of an operator."""

    def in_place(self: ndarray, other: ArrayLike) -> ndarray:
        return deliver(binary(name, self, other), self)

    return _operator(name), _operator(name, reflected=True), in_place


class ndarray(Readable):
    """An n-dimensional array. Make one with `np.array`, `np.zeros` and their relatives.

    Contiguous basic slices (`x[1]`, `x[2:5]`) and `detach()` share memory with their base. All
    other results, those of `reshape` and `transpose` too, are copies.
    """

    __slots__ = (
        "__weakref__",
        "_grad",
        "_grad_is_fresh",
        "_grad_is_spared",
        "_grad_req",
        "_noted_rows",
        "_source",
    )
    _source: tuple[Entry, int] | None  # the tape entry that produced it, and which output
    _grad: ndarray | None
    _grad_req: str
    _noted_rows: tuple[Storage, int, Data] | None  # of a gradient; see `row_sparse`
    _grad_is_fresh: bool  # backward has run since the last update
    _grad_is_spared: bool  # or through a graph that holds this variable, without reaching it

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *handle: object) -> None:
        if len(handle) != 1 or handle[0] is not None:  # as in MXNet's pickles, before their state
            raise TypeError("make arrays with np.array, np.zeros and their relatives")

    def __setstate__(self, fields: dict[str, bytes]) -> None:
        """Take the values that MXNet has pickled, on the CPU."""
        raise NotImplementedError  # `bridges.py` attaches the body

    # Device and API

    def to_device(self, device: Device) -> ndarray:
        """Return this array if it is on `device`, otherwise a copy there."""
        if resolve_device(device) == self.device:
            return self
        if state.trace is not None or device.memory == self.device.memory:
            moved = self.copy()
            moved._storage.device = device
            return moved
        moved, source = wrap(placed(self._data, device), Storage(device)), self.device
        if state.recording and self._is_on_tape():
            from minigluon.core import tape  # noqa: PLC0415 (the tape is made of arrays)

            def move_back(_: object, heads: Sequence[ndarray], *arrays: object) -> list[ndarray]:
                return [heads[0].to_device(source)]

            tape.record("to_device", move_back, [self], [moved], ())
        return moved

    def as_in_context(
        self,
        device: Device | None = None,
        *,
        context: Device | None = None,
        ctx: Device | None = None,
    ) -> Any:
        """`to_device`, under its older names."""
        return self.to_device(resolve_device(device, context or ctx))

    as_in_ctx = as_in_context

    def as_np_ndarray(self) -> ndarray:
        """Return this array."""
        return self

    def as_nd_ndarray(self) -> Any:
        """Return an `mx.nd` array that shares this one's memory and history."""
        raise NotImplementedError  # `bridges.py` attaches the body

    # As a Python container

    def __iter__(self) -> Iterator[ndarray]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(binary("equal", self, value).any())

    def __reduce__(self) -> tuple[object, ...]:
        return from_values, (self._read(), None, self.device)

    def __copy__(self) -> ndarray:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> ndarray:
        return self.copy()

    # Gradients

    @property
    def grad(self) -> ndarray | None:
        """The gradient buffer, which `backward` fills; None before `attach_grad`."""
        return self._grad

    def attach_grad(self, grad_req: str = "write") -> None:
        """Make this a variable. Each `backward` will "write" or "add" to `grad`; "null" neither.

        A recorded result keeps its history; `detach()` it first to stop gradients there. `grad`
        has the array's dtype, so that of integers is rounded towards zero.
        """
        check_choice("grad_req", grad_req, "write", "add", "null")
        if state.trace is not None:
            raise TraceError("attach_grad() cannot be called inside a hybridized forward")
        self._grad, entry = None, self._source and self._source[0]
        if not (entry and entry.retain(self)):
            self._source = None
        if grad_req != "null":
            self._grad = wrap(untouched_zeros(self.type, self.device), Storage(self.device))
            self._grad._noted_rows = None
        self._grad_req, self._grad_is_fresh, self._grad_is_spared = grad_req, False, False

    def drop_grad(self) -> None:
        """Undo `attach_grad`."""
        self.attach_grad("null")

    def backward(
        self, out_grad: ndarray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Compute the gradients of the variables that this array was recorded from.

        `train_mode` has no effect: each operator is differentiated in the mode that it ran in.
        """
        from minigluon.core import tape  # noqa: PLC0415 (the tape is made of arrays)

        tape.backward([self], [out_grad], retain_graph)

    def detach(self) -> ndarray:
        """Return an array that shares this one's memory but has no history."""
        if state.trace is not None:
            return state.trace.view(self, OPS["detach"], lambda base, value: value)
        self._storage.has_views = True
        return wrap(self._data, self._storage)

    # Indexing and writing

    def __getitem__(self, key: Key) -> ndarray:
        if state.trace is not None and (found := _sliced_by_array(key)):
            window, rest = state.trace.window(self, *found)
            return window[rest] if _is_view(found[0]) else window[rest].copy()
        subscript, positions = _encode(key)
        if positions:
            if any(array.dtype == BOOL for array in positions):
                return call("masked", self, *positions, subscript=subscript)
            return call("gather", self, *positions, subscript=subscript)
        if not subscripts.is_contiguous(subscript):
            return call("slice", self, subscript=subscript)
        if state.trace is not None:
            return state.trace.view(
                self,
                lambda base: call("slice", base, subscript=subscript),
                lambda base, value: call("scatter", base, value, subscript=subscript),
            )
        self._storage.has_views = True
        view = wrap(self._data[subscripts.decode(subscript)], self._storage)
        if state.recording and self._is_on_tape():
            view._source = call("slice", self, subscript=subscript)._source
        return view

    def reshape_view(self, *shape: Any) -> ndarray:
        """`reshape`, with a result that shares this array's memory."""
        if state.trace is not None:
            return state.trace.view(
                self,
                lambda base: base.reshape(*shape),
                lambda base, value: value.reshape(base.shape),
            )
        data = self._data.reshape(*shape) if self.device.memory == HOST else None
        if data is None or (data.size and not onp.may_share_memory(data, self._data)):
            raise UnsupportedError("this array's memory has no view of that shape; use reshape")
        self._storage.has_views = True
        view = wrap(data, self._storage)
        if state.recording and self._is_on_tape():
            view._source = call("reshape", self, newshape=data.shape)._source
        return view

    def __setitem__(self, key: Key, value: ArrayLike) -> None:
        if state.trace is not None and (found := _sliced_by_array(key)):
            window, rest = state.trace.window(self, *found)
            window[rest] = value
            return
        if not isinstance(value, ndarray):
            value = (
                self._scalar(value)
                if isinstance(value, int | float)
                else from_argument(value, self.dtype)
            )
        subscript, positions = _encode(key)
        is_followed = state.trace is not None or (state.recording and value._is_on_tape())
        if is_followed or (positions and self.device.memory != HOST):
            value = value if state.trace else value._beside(self)
            self._assign(call("scatter", self, value, *positions, subscript=subscript))
            return
        self._check_writable()
        self._store(value._data, subscripts.decode(subscript, [x._read() for x in positions]))

    def _beside(self, other: ndarray) -> ndarray:
        """Return this array, or if `other` lies in another memory, a copy there."""
        return self if self.device.memory == other.device.memory else self.to_device(other.device)

    @staticmethod
    def _positions(indices: ArrayLike) -> ndarray:
        """Convert indices to an array. Unlike other Python integers, they stay integers."""
        if isinstance(indices, ndarray):
            return indices
        if isinstance(indices, int) and not isinstance(indices, bool):
            return from_argument(indices, INT64)
        if isinstance(indices, list | tuple) and Size in map(type, indices):
            return from_argument(indices, INT64)
        values = onp.asarray(indices)
        return from_argument(values, INT64 if values.dtype == object else None)  # symbolic sizes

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
            moved, was_captured = value._beside(self).copy(), self._storage.captured
            self._data, self._storage, self._source = moved._data, moved._storage, moved._source
            self._storage.captured = was_captured
            if was_captured:
                latest_write[0] = object()
            return
        self._store(value._data)

    def _store(self, values: Data, where: Any = ...) -> None:
        """Write to the memory, and count the write even if Ctrl-C interrupts it."""
        try:
            self._data.__setitem__(where, values)  # Python raises it when a call returns
        finally:
            self._storage.count_write()

    def _is_on_tape(self) -> bool:
        source = self._source
        return self._grad is not None or (source is not None and source[0].vjp is not None)

    def _check_writable(self) -> None:
        if state.recording and self._is_on_tape():
            raise GradientError(
                "cannot write to an array that is being recorded; write `x = x + y`, not `x += y`"
            )

    def copyto(self, other: ndarray | Device) -> ndarray:
        """Copy the values into an array of the same shape, or to a device."""
        if isinstance(other, Device):
            return self.copy() if other == self.device else self.to_device(other)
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

    def __divmod__(self, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return binary("floor_divide", other, self), binary("mod", other, self)

    def __round__(self, ndigits: int = 0) -> ndarray:
        return self.round(ndigits)

    def __floor__(self) -> ndarray:
        return call("floor", self)

    def __ceil__(self) -> ndarray:
        return call("ceil", self)

    def __trunc__(self) -> ndarray:
        return call("trunc", self)

    def _operand(self, value: ArrayLike) -> ndarray:
        """Convert `value` to an operand for this array. A number does not widen the dtype."""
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
    broadcast_to = methods.broadcast_to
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
        """The array with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> ndarray:
        """The array with its last two axes exchanged."""
        return self.swapaxes(-1, -2)


def _has_array_bound(item: object) -> bool:
    return isinstance(item, slice) and any(isinstance(x, ndarray) for x in (item.start, item.stop))


def _sliced_by_array(key: Key) -> tuple[tuple[Any, ...], int] | None:
    """Return a subscript's items, and the place of the first slice whose bound is an array."""
    items = key if isinstance(key, tuple) else (key,)
    return next(((items, n) for n, item in enumerate(items) if _has_array_bound(item)), None)


def _is_view(items: tuple[Any, ...]) -> bool:
    """Whether a subscript that slices by arrays gives a view in eager code."""
    plain = tuple(slice(0, 1) if _has_array_bound(item) else item for item in items)
    return subscripts.is_contiguous(_encode(plain)[0])


def _encode(key: Key) -> tuple[subscripts.Subscript, list[ndarray]]:
    """Split a subscript into an operator attribute and its index arrays."""
    items: list[Any] = []
    positions: list[ndarray] = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            items.append(as_attribute((item.start, item.stop, item.step)))
        elif item is Ellipsis:
            items.append(subscripts.ELLIPSIS)
        elif item is None or (isinstance(item, int | onp.integer) and not isinstance(item, bool)):
            items.append(as_attribute(item))
        elif isinstance(item, ndarray | onp.ndarray | list | tuple | range | bool | onp.bool_):
            items.append(subscripts.ARRAY)
            positions.append(ndarray._positions(item))
        else:
            raise IndexError(f"{item!r} is not an index; use integers, slices, ..., None or arrays")
    return tuple(items), positions
