"""Functions that collapse the given axes, or all of them, and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minigluon.core import methods
from minigluon.core.array import as_array, as_attribute, call, deliver, dtype_name, ndarray
from minigluon.core.types import normalize_axis
from minigluon.np.arguments import as_function
from minigluon.ops.elementwise import isnan, select
from minigluon.ops.shape import cut, join, resized

# fmt: off
__all__ = [
    "all", "alltrue", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod",
    "cumsum", "diff", "ediff1d", "max", "mean", "min", "nancumprod", "nancumsum", "nanmax",
    "nanmin", "nanprod", "nansum", "prod", "product", "ptp", "sometrue",
    "std", "sum", "trace", "trapz", "var",
]
# fmt: on

sum = as_function(methods.sum)
prod = product = as_function(methods.prod)
cumsum = as_function(methods.cumsum)
var = as_function(methods.var)
std = as_function(methods.std)
max = amax = as_function(methods.max)
min = amin = as_function(methods.min)
argmax = as_function(methods.argmax)
argmin = as_function(methods.argmin)
all = alltrue = as_function(methods.all)
any = sometrue = as_function(methods.any)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """The mean over the given axes, or all. As in MXNet, it is float32 unless told otherwise."""
    result = as_array(a).mean(axis, dtype, out, keepdims)
    return result.astype("float32", copy=False) if dtype is None and out is None else result


def cumprod(
    a: Any, axis: int | None = None, dtype: Any = None, out: ndarray | None = None
) -> ndarray:
    """The running product along an axis, or through the flattened array."""
    result = call("cumprod", as_array(a), axis=as_attribute(axis), dtype=dtype_name(dtype))
    return deliver(result, out)


def ptp(a: Any, axis: Any = None, out: ndarray | None = None, keepdims: bool = False) -> ndarray:
    """The largest value less the smallest."""
    return deliver(max(a, axis, None, keepdims) - min(a, axis, None, keepdims), out)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """How many elements are not zero."""
    return (as_array(a) != 0).sum(axis, keepdims=keepdims)


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: ndarray | None = None
) -> ndarray:
    """The sum of a `diagonal`."""
    offset, axis1, axis2 = as_attribute((offset, axis1, axis2))
    return deliver(call("trace", as_array(a), offset=offset, axis1=axis1, axis2=axis2), out)


def _without_nan(a: Any, neutral: float) -> ndarray:
    array = as_array(a)
    return select(isnan(array), neutral, array) if array.dtype.kind == "f" else array


def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """`sum`, with NaN counted as 0."""
    return _without_nan(a, 0).sum(axis, dtype, out, keepdims)


def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    """`prod`, with NaN counted as 1."""
    return _without_nan(a, 1).prod(axis, dtype, out, keepdims)


def nancumsum(
    a: Any, axis: int | None = None, dtype: Any = None, out: ndarray | None = None
) -> ndarray:
    """`cumsum`, with NaN counted as 0."""
    return _without_nan(a, 0).cumsum(axis, dtype, out)


def nancumprod(
    a: Any, axis: int | None = None, dtype: Any = None, out: ndarray | None = None
) -> ndarray:
    """`cumprod`, with NaN counted as 1."""
    return cumprod(_without_nan(a, 1), axis, dtype, out)


def _nan_extreme(
    extreme: Callable[..., ndarray], neutral: float, a: ndarray, axis: Any, keepdims: bool
) -> ndarray:
    found = extreme(_without_nan(a, neutral), axis, keepdims=keepdims)
    if a.dtype.kind != "f":
        return found
    return select(isnan(a).all(axis, keepdims=keepdims), math.nan, found)


def nanmax(a: Any, axis: Any = None, out: ndarray | None = None, keepdims: bool = False) -> ndarray:
    """The largest value that is not NaN; NaN if there is none."""
    return deliver(_nan_extreme(max, -math.inf, as_array(a), axis, keepdims), out)


def nanmin(a: Any, axis: Any = None, out: ndarray | None = None, keepdims: bool = False) -> ndarray:
    """The smallest value that is not NaN; NaN if there is none."""
    return deliver(_nan_extreme(min, math.inf, as_array(a), axis, keepdims), out)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> ndarray:
    """a[i + 1] - a[i] along an axis, `n` times over, after `prepend` and `append` are joined on."""
    array = as_array(a)
    axis = normalize_axis(as_attribute(axis), array.ndim)

    def as_slices(end: Any) -> list[ndarray]:
        if end is None:
            return []
        end = array._operand(end)
        return [end if end.ndim else call("broadcast_to", end, shape=resized(array.shape, axis, 1))]

    parts = [*as_slices(prepend), array, *as_slices(append)]
    whole = join(parts, axis) if len(parts) > 1 else array
    return call("diff", whole, n=as_attribute(n), axis=axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> ndarray:
    """The `diff` of the flattened array, between `to_begin` and `to_end`."""
    steps = diff(as_array(ary).flatten())
    parts = (steps._operand(part) for part in (to_begin, steps, to_end) if part is not None)
    return join([part.flatten().astype(steps.dtype, copy=False) for part in parts], 0)


def trapz(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> ndarray:
    """The integral by the trapezoid rule, over the points `x` or over steps of `dx`."""
    heights = as_array(y)
    axis = normalize_axis(as_attribute(axis), heights.ndim)
    means = (cut(heights, axis, 1, None) / 2) + (cut(heights, axis, None, -1) / 2)
    if x is None:
        return (means * dx).sum(axis)
    points = as_array(x)
    if points.ndim == 1:
        points = points.reshape(points.size, *[1] * (heights.ndim - 1 - axis))
    return (means * diff(points, axis=axis - heights.ndim)).sum(axis)
