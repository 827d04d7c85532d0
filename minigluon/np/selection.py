"""Picking elements: by position, by condition, by order, or from a diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from minigluon.core import methods
from minigluon.core.array import as_array, as_attribute, call, from_argument, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.sizes import min_size
from minigluon.np.arguments import as_function, operands
from minigluon.ops.creation import arange

# fmt: off
__all__ = [
    "argsort", "diag", "diagflat", "diagonal", "fill_diagonal", "flatnonzero", "nonzero",
    "searchsorted", "select", "sort", "take", "take_along_axis", "tril", "triu", "where",
]
# fmt: on

take = as_function(methods.take)
nonzero = as_function(methods.nonzero)
sort = as_function(methods.sort)
argsort = as_function(methods.argsort)
diagonal = as_function(methods.diagonal)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> ndarray:
    """From each row along an axis, the elements at that row's indices, as `argsort` gives them."""
    arr, axis = methods.on_axis(as_array(arr), axis)
    return call("take_along_axis", arr, arr._positions(indices), axis=axis)


def flatnonzero(a: Any) -> ndarray:
    """The positions of the non-zero elements in the flattened array."""
    return as_array(a).flatten().nonzero()[0]


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> ndarray:
    """Where each `v` would go in an ascending vector, or one that `sorter` puts in order."""
    return call("searchsorted", *operands(a if sorter is None else take(a, sorter), v), side=side)


@overload
def where(condition: Any) -> tuple[ndarray, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any) -> ndarray: ...
def where(condition: Any, x: Any = None, y: Any = None) -> ndarray | tuple[ndarray, ...]:
    """`x` where the condition holds, and `y` elsewhere; without the two, `nonzero`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ArgumentError("where needs both x and y, or neither")
    return call("where", as_array(condition), *operands(x, y))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> ndarray:
    """For each element, the first choice whose condition holds, or the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(f"got {len(condlist)} conditions for {len(choicelist)} choices")
    result: ndarray = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


def diag(array: Any, k: int = 0) -> ndarray:
    """The diagonal `k` places above the main one of a matrix; for a vector, `diagflat`."""
    return call("diag", as_array(array), k=as_attribute(k))


def diagflat(array: Any, k: int = 0) -> ndarray:
    """A square of zeros with the flattened array on the diagonal `k` places above the main one."""
    return call("diagflat", as_array(array), k=as_attribute(k))


def tril(m: Any, k: int = 0) -> ndarray:
    """Matrices with zeros above the diagonal that lies `k` places above the main one."""
    return call("tril", as_array(m), k=as_attribute(k))


def triu(m: Any, k: int = 0) -> ndarray:
    """Matrices with zeros below the diagonal that lies `k` places above the main one."""
    return call("triu", as_array(m), k=as_attribute(k))


def fill_diagonal(a: ndarray, val: Any, wrap: bool = False) -> None:
    """Write values, repeated as needed, to a[i, ..., i]. `wrap` starts over in a tall matrix."""
    if a.ndim < 2 or (a.ndim > 2 and a.shape[1:] != a.shape[:-1]):
        raise ShapeError(f"the array has shape {a.type.shape}; expected a matrix or a cube")
    rows, columns = a.shape[:2]
    with a.device:
        steps = arange(stop=min_size(rows, columns), dtype="int64")
        key = (steps,) * a.ndim
        if wrap and a.ndim == 2:
            key = divmod(arange(stop=rows * columns, step=columns + 1, dtype="int64"), columns)
            steps = arange(stop=key[0].size, dtype="int64")
    a[key] = from_argument(val, a.dtype).take(steps, mode="wrap")
