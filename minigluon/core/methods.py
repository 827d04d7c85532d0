"""NumPy's functions that are methods of the array too. Each turns arguments into an operator."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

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
from minigluon.core.types import BFLOAT16, as_dtype, as_tuple, normalize_axis, precision_name

if TYPE_CHECKING:
    from minigluon.core.array import ndarray

# An array here, and as a function of `np` also a list or a number.
ArrayLike: TypeAlias = "ndarray | Any"

# Values


def astype(
    a: ndarray,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> ndarray:
    """The values as another dtype. `subok` has no effect: there are no subclasses.

    For "bfloat16" they are rounded to that format, and held in float32.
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
    """A copy with its own memory."""
    require_c_order(order)
    return call("copy", a)


def clip(a: ndarray, min: Any = None, max: Any = None, out: ndarray | None = None) -> ndarray:
    """The values limited to an interval, which is open where a bound is None."""
    if min is None and max is None:
        raise ArgumentError("clip needs a lower or an upper bound")
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if isinstance(low, int | float | onp.generic) and isinstance(high, int | float | onp.generic):
        return deliver(call("clip", a, a_min=as_number(low), a_max=as_number(high)), out)
    raised = a if min is None else call("maximum", a, a._operand(min))
    return deliver(raised if max is None else call("minimum", raised, a._operand(max)), out)


def round(a: ndarray, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """Rounded to a number of decimals, and halves to the even neighbour."""
    return deliver(call("around", a, decimals=as_attribute(decimals)), out)


def dot(a: ArrayLike, b: Any, out: ndarray | None = None) -> ndarray:
    """The sum product over the last axis of `a` and the second-to-last of `b`."""
    return deliver(call("dot", a, a._operand(b)), out)


# Shapes


def reshape(a: ndarray, *shape: Any, order: str = "C") -> ndarray:
    """The same values in a new shape, in which one size may be -1.

    With `order="F"` they are read and placed with the first axis changing fastest.
    """
    newshape = as_attribute(as_tuple(shape[0]) if len(shape) == 1 else shape)
    if order == "F":
        return call("reshape", a.T, newshape=newshape[::-1]).T
    require_c_order(order)
    return call("reshape", a, newshape=newshape)


def flatten(a: ndarray, order: str = "C") -> ndarray:
    """The values along one axis."""
    return a.reshape(-1, order=order)


def transpose(a: ndarray, *axes: Any) -> ndarray:
    """The axes in the given order, or reversed."""
    given = as_attribute(axes[0] if len(axes) == 1 else axes)
    return call("transpose", a, axes=None if given in (None, ()) else as_tuple(given))


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """Two axes exchanged."""
    return call("swapaxes", a, dim1=as_attribute(axis1), dim2=as_attribute(axis2))


def squeeze(a: ndarray, axis: Any = None) -> ndarray:
    """Without the given axes of size one, or without all of them."""
    return call("squeeze", a, axis=as_attribute(axis))


def on_axis(a: ndarray, axis: int | None) -> tuple[ndarray, int]:
    """The array and the axis to work on, where None means that of the flattened array."""
    return (a.flatten(), 0) if axis is None else (a, normalize_axis(as_attribute(axis), a.ndim))


def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> ndarray:
    """Each slice along an axis repeated, all equally often or each by its own count."""
    a, axis = on_axis(a, axis)
    counts = as_tuple(as_attribute(repeats))
    if len(counts) == 1:
        return call("repeat", a, repeats=counts[0], axis=axis)
    if len(counts) != a.shape[axis]:
        raise ShapeError(f"got {len(counts)} counts for axis {axis} of shape {a.type.shape}")
    return a.take(onp.repeat(onp.arange(len(counts)), onp.array(counts, int)), axis)


def tile(a: ndarray, reps: Any) -> ndarray:
    """The whole array repeated along each of its last axes, and along new ones in front."""
    return call("tile", a, reps=as_tuple(as_attribute(reps)))


# Selecting and ordering


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """The elements (i, i + offset) of two axes, along a new last axis."""
    offset, axis1, axis2 = as_attribute((offset, axis1, axis2))
    return call("diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


def take(
    a: ArrayLike,
    indices: Any,
    axis: int | None = None,
    mode: str = "raise",
    out: ndarray | None = None,
) -> ndarray:
    """The slices at `indices`. One out of range will "raise", "clip" or "wrap"."""
    a, axis = on_axis(a, axis)
    return deliver(call("take", a, a._positions(indices), axis=axis, mode=mode), out)


def nonzero(a: ArrayLike) -> tuple[ndarray, ...]:
    """The positions of the non-zero elements, as an array for each axis."""
    rows = call("argwhere", a)
    return tuple(rows[:, axis] for axis in range(a.ndim or 1))


def _ordered(name: str, a: ndarray, axis: int | None, descending: bool) -> ndarray:
    check_choice("descending", descending, False, True)
    a, axis = on_axis(a, axis)
    return call(name, a, axis=axis, descending=bool(descending))


def sort(
    a: ArrayLike, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> ndarray:
    """A sorted copy, with NaN as the largest value. `stable` has no effect: it always is."""
    return _ordered("sort", a, axis, descending)


def argsort(
    a: ArrayLike, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> ndarray:
    """The positions that sort the array. `stable` has no effect: ties always keep their order."""
    return _ordered("argsort", a, axis, descending)


# Reductions


def _reduce(name: str, a: ndarray, axis: Any, out: Any, keepdims: Any, **attrs: Any) -> ndarray:
    result = call(name, a, axis=as_attribute(axis), keepdims=bool(keepdims), **attrs)
    return result if out is None else deliver(result, out)


def sum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: Any = None,
) -> ndarray:
    """The sum over the given axes, or all: of `initial` and the elements `where` a mask holds."""
    if axis is dtype is where is None and out is None and initial is None and not keepdims:
        return OPS["sum"](a)  # type: ignore[no-any-return]
    if where is not None:
        a = call("where", a._operand(where), a, a._scalar(0))
    if initial is not None:
        total = sum(a, axis, dtype, None, keepdims)
        return deliver(total + total._scalar(as_number(initial)), out)
    return _reduce("sum", a, axis, out, keepdims, dtype=dtype_name(dtype))


def prod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: ndarray | None = None,
    keepdims: bool = False,
) -> ndarray:
    """The product over the given axes, or all."""
    return _reduce("prod", a, axis, out, keepdims, dtype=dtype_name(dtype))


def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: Any = None, out: ndarray | None = None
) -> ndarray:
    """The running sum along an axis, or through the flattened array."""
    return deliver(call("cumsum", a, axis=as_attribute(axis), dtype=dtype_name(dtype)), out)


def mean(
    a: ndarray,
    axis: Any = None,
    dtype: Any = None,
    out: ndarray | None = None,
    keepdims: bool = False,
) -> ndarray:
    """The mean over the given axes, or all."""
    return _reduce("mean", a, axis, out, keepdims, dtype=dtype_name(dtype))


def _ddof(correction: float, ddof: float) -> Any:
    if correction and ddof:
        raise ArgumentError("`correction` and `ddof` are two names for one argument; give one")
    return as_number(correction or ddof)


def var(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: ndarray | None = None,
    correction: float = 0,
    keepdims: bool = False,
    *,
    ddof: float = 0,
) -> ndarray:
    """Σ (a - mean)² / (n - correction). `ddof` is another name for `correction`."""
    ddof = _ddof(correction, ddof)
    return _reduce("var", a, axis, out, keepdims, dtype=dtype_name(dtype), ddof=ddof)


def std(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: ndarray | None = None,
    correction: float = 0,
    keepdims: bool = False,
    *,
    ddof: float = 0,
) -> ndarray:
    """The square root of `var`."""
    ddof = _ddof(correction, ddof)
    return _reduce("std", a, axis, out, keepdims, dtype=dtype_name(dtype), ddof=ddof)


def max(
    a: ArrayLike, axis: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """The largest value along the given axes, or of all."""
    return _reduce("max", a, axis, out, keepdims)


def min(
    a: ArrayLike, axis: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """The smallest value along the given axes, or of all."""
    return _reduce("min", a, axis, out, keepdims)


def argmax(
    a: ArrayLike, axis: int | None = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """The position of the first largest value along an axis, or in the flattened array."""
    return _reduce("argmax", a, axis, out, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """The position of the first smallest value along an axis, or in the flattened array."""
    return _reduce("argmin", a, axis, out, keepdims)


def all(
    a: ArrayLike, axis: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Whether all values along the given axes are non-zero."""
    return _reduce("all", a, axis, out, keepdims)


def any(
    a: ArrayLike, axis: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """Whether any value along the given axes is non-zero."""
    return _reduce("any", a, axis, out, keepdims)
