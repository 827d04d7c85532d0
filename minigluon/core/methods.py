"""NumPy's functions that are methods of the array too. Each turns arguments into an operator."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as onp

from minigluon.core.arguments import (
    as_attribute,
    as_number,
    call,
    deliver,
    dtype_name,
    require_c_order,
)
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, check_choice
from minigluon.core.registry import OPS
from minigluon.core.sizes import min_size, same
from minigluon.core.state import state
from minigluon.core.types import (
    BFLOAT16,
    ArrayLike,
    AxesLike,
    DTypeLike,
    ShapeLike,
    as_dtype,
    as_tuple,
    normalize_axis,
    precision_name,
)

if TYPE_CHECKING:
    from minigluon.core.array import ndarray

# An array in a method, and any `ArrayLike` in the function of `np` that shares its signature. A
# `ParamSpec` in `as_function` would say so exactly, but editors lose the signature through it.
Receiver: TypeAlias = "ndarray | Any"
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

# Values


def astype(
    a: ndarray,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> ndarray:
    """Cast to another dtype. `subok` has no effect: there are no subclasses.

    For "bfloat16" the values are rounded to that format, and held in float32.
    """
    require_c_order(order)
    is_usual = isinstance(dtype, onp.dtype) and dtype.kind != "V"
    if not is_usual and precision_name(dtype) == BFLOAT16:
        return call("narrow", astype(a, "float32", casting=casting, copy=False), dtype=BFLOAT16)
    dtype = as_dtype(dtype)
    if not copy and dtype == a.dtype:
        return a
    if not onp.can_cast(a.dtype, dtype, casting):
        raise DTypeError(f"cannot cast {a.dtype} to {dtype} under the rule {casting!r}")
    return call("cast", a, dtype=dtype.name)


def copy(a: ndarray, order: str = "C") -> ndarray:
    """Return a copy with its own memory."""
    require_c_order(order)
    return call("copy", a)


def clip(
    a: ndarray,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Limit the values to an interval, which is open where a bound is None."""
    if min is None and max is None:
        raise ArgumentError("clip needs a lower or an upper bound")
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if isinstance(low, int | float | onp.generic) and isinstance(high, int | float | onp.generic):
        return deliver(call("clip", a, a_min=as_number(low), a_max=as_number(high)), out)
    raised = a if min is None else call("maximum", a, a._operand(min))
    return deliver(raised if max is None else call("minimum", raised, a._operand(max)), out)


def round(a: ndarray, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """Round to a number of decimals, and halves to the even neighbour."""
    return deliver(call("around", a, decimals=as_attribute(decimals)), out)


def dot(a: Receiver, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Return the dot product over the last axis of `a` and the second-to-last of `b`."""
    return deliver(call("dot", a, a._operand(b)), out)


# Shapes


def reshape(a: ndarray, *shape: ShapeLike, order: str = "C") -> ndarray:
    """Return the same values in a new shape, in which one size may be -1.

    With `order="F"` they are read and placed with the first axis changing fastest.
    """
    newshape = as_attribute(as_tuple(shape[0]) if len(shape) == 1 else shape)
    if order == "F":
        return call("reshape", a.T, newshape=newshape[::-1]).T
    require_c_order(order)
    return call("reshape", a, newshape=newshape)


def flatten(a: ndarray, order: str = "C") -> ndarray:
    """Return the values in one dimension."""
    return a.reshape(-1, order=order)


def transpose(a: ndarray, *axes: AxesLike) -> ndarray:
    """Put the axes in the given order, or reverse them."""
    given = as_attribute(axes[0] if len(axes) == 1 else axes)
    return call("transpose", a, axes=None if given in (None, ()) else as_tuple(given))


def swapaxes(a: Receiver, axis1: int, axis2: int) -> ndarray:
    """Exchange two axes."""
    return call("swapaxes", a, dim1=as_attribute(axis1), dim2=as_attribute(axis2))


def squeeze(a: ndarray, axis: AxesLike = None) -> ndarray:
    """Remove the given axes of size one, or all of them."""
    return call("squeeze", a, axis=_axes_of(a, axis))


def _axes_of(a: ndarray, axis: AxesLike) -> Any:
    """As in NumPy, an array of zero dimensions may be given the axis 0 or -1."""
    axis = as_attribute(axis)
    return None if axis is not None and axis in (0, -1) and not a.ndim else axis


def broadcast_to(a: ndarray, shape: ShapeLike) -> ndarray:
    """Repeat the values to fill a shape, in which -2 keeps an axis's size."""
    sizes = list(as_tuple(as_attribute(shape)))
    for axis in range(-min_size(a.ndim, len(sizes)), 0):
        if same(sizes[axis], -2):
            sizes[axis] = a.shape[axis]
    return call("broadcast_to", a, shape=tuple(sizes))


def on_axis(a: ndarray, axis: int | None) -> tuple[ndarray, int]:
    """Return the array and the normalized axis; for None, the flattened array and 0."""
    return (a.flatten(), 0) if axis is None else (a, normalize_axis(as_attribute(axis), a.ndim))


def repeat(a: Receiver, repeats: ShapeLike, axis: int | None = None) -> ndarray:
    """Repeat each slice along an axis, all equally often or each by its own count."""
    a, axis = on_axis(a, axis)
    counts = as_tuple(as_attribute(repeats))
    if len(counts) == 1:
        return call("repeat", a, repeats=counts[0], axis=axis)
    if len(counts) != a.shape[axis]:
        raise ShapeError(f"got {len(counts)} counts for axis {axis} of shape {a.type.shape}")
    return a.take(onp.repeat(onp.arange(len(counts)), onp.array(counts, int)), axis)


def tile(a: ndarray, reps: ShapeLike) -> ndarray:
    """Repeat the whole array along each of its last axes, and along new ones in front."""
    return call("tile", a, reps=as_tuple(as_attribute(reps)))


# Selecting and ordering


def diagonal(a: Receiver, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """Return the elements (i, i + offset) of two axes, along a new last axis."""
    offset, axis1, axis2 = as_attribute((offset, axis1, axis2))
    return call("diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


def take(
    a: Receiver,
    indices: ArrayLike,
    axis: int | None = None,
    mode: str = "raise",
    out: ndarray | None = None,
) -> ndarray:
    """Gather the slices at `indices`. One out of range will "raise", "clip" or "wrap"."""
    a, axis = on_axis(a, axis)
    return deliver(call("take", a, a._positions(indices), axis=axis, mode=mode), out)


def nonzero(a: Receiver) -> tuple[ndarray, ...]:
    """Return the indices of the non-zero elements, as an array for each axis."""
    rows = call("argwhere", a)
    return tuple(rows[:, axis] for axis in range(a.ndim or 1))


def _ordered(name: str, a: ndarray, axis: int | None, descending: bool) -> ndarray:
    check_choice("descending", descending, False, True)
    a, axis = on_axis(a, axis)
    return call(name, a, axis=axis, descending=bool(descending))


def sort(
    a: Receiver, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> ndarray:
    """Return a sorted copy, with NaN as the largest value. `stable` has no effect: it always is."""
    if not state.recording:
        return _ordered("sort", a, axis, descending)
    a, axis = on_axis(a, axis)  # the gradient needs the positions, so find them just once
    return call("take_along_axis", a, _ordered("argsort", a, axis, descending), axis=axis)


def argsort(
    a: Receiver, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> ndarray:
    """Return the indices that sort the array. `stable` has no effect: ties keep their order."""
    return _ordered("argsort", a, axis, descending)


# Reductions


def _reduce(
    name: str, a: ndarray, axis: AxesLike, out: ndarray | None, keepdims: bool, **attrs: object
) -> ndarray:
    result = call(name, a, axis=_axes_of(a, axis), keepdims=bool(keepdims), **attrs)
    return result if out is None else deliver(result, out)


def sum(
    a: Receiver,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """Sum over the given axes, or all, starting from `initial` and only `where` a mask holds."""
    if axis is dtype is where is None and out is None and initial is None and not keepdims:
        return OPS["sum"](a)  # type: ignore[no-any-return]
    if where is not None:
        a = call("where", a._operand(where), a, a._scalar(0))
    if initial is not None:
        total = sum(a, axis, dtype, None, keepdims)
        return deliver(total + total._scalar(as_number(initial)), out)
    return _reduce("sum", a, axis, out, keepdims, dtype=dtype_name(dtype))


def prod(
    a: Receiver,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
) -> ndarray:
    """Multiply over the given axes, or all."""
    return _reduce("prod", a, axis, out, keepdims, dtype=dtype_name(dtype))


def cumsum(
    a: Receiver, axis: int | None = None, dtype: DTypeLike = None, out: ndarray | None = None
) -> ndarray:
    """Return the running sum along an axis, or through the flattened array."""
    return deliver(call("cumsum", a, axis=as_attribute(axis), dtype=dtype_name(dtype)), out)


def mean(
    a: ndarray,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
) -> ndarray:
    """Average over the given axes, or all."""
    return _reduce("mean", a, axis, out, keepdims, dtype=dtype_name(dtype))


def _ddof(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ArgumentError("`correction` and `ddof` are two names for one argument; give one")
    number: float = as_number(correction or ddof)
    return number


def var(
    a: Receiver,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    correction: float = 0,
    keepdims: bool = False,
    *,
    ddof: float = 0,
) -> ndarray:
    """Return the variance, Σ (a - mean)² / (n - correction). `ddof` also names `correction`."""
    ddof = _ddof(correction, ddof)
    return _reduce("var", a, axis, out, keepdims, dtype=dtype_name(dtype), ddof=ddof)


def std(
    a: Receiver,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    correction: float = 0,
    keepdims: bool = False,
    *,
    ddof: float = 0,
) -> ndarray:
    """Return the standard deviation, the square root of `var`."""
    ddof = _ddof(correction, ddof)
    return _reduce("std", a, axis, out, keepdims, dtype=dtype_name(dtype), ddof=ddof)


def max(
    a: Receiver, axis: AxesLike = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Return the largest value along the given axes, or of all."""
    return _reduce("max", a, axis, out, keepdims)


def min(
    a: Receiver, axis: AxesLike = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Return the smallest value along the given axes, or of all."""
    return _reduce("min", a, axis, out, keepdims)


def argmax(
    a: Receiver, axis: int | None = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Return the index of the first largest value along an axis, or in the flattened array."""
    return _reduce("argmax", a, axis, out, keepdims)


def argmin(
    a: Receiver, axis: int | None = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Return the index of the first smallest value along an axis, or in the flattened array."""
    return _reduce("argmin", a, axis, out, keepdims)


def all(
    a: Receiver, axis: AxesLike = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Test whether all values along the given axes are non-zero."""
    return _reduce("all", a, axis, out, keepdims)


def any(
    a: Receiver, axis: AxesLike = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Test whether any value along the given axes is non-zero."""
    return _reduce("any", a, axis, out, keepdims)
