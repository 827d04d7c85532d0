"""Functions that collapse the given axes, or all of them."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, ndarray

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "std",
    "sum",
    "var",
]


def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> ndarray:
    """The sum."""
    return as_array(a).sum(axis, dtype, out, keepdims)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> ndarray:
    """The arithmetic mean."""
    return as_array(a).mean(axis, dtype, out, keepdims)


def _spread(name: str, doc: str) -> Any:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        correction: int = 0,
        keepdims: bool = False,
        *,
        ddof: int = 0,
    ) -> Any:
        return getattr(as_array(a), name)(axis, dtype, out, correction or ddof, keepdims)

    function.__name__, function.__doc__ = name, doc
    return function


var = _spread("var", "The variance, with `correction` (or `ddof`) taken from the count.")
std = _spread("std", "The square root of `var`.")


def _selection(name: str) -> Any:
    def function(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return getattr(as_array(a), name)(axis, out, keepdims)

    function.__name__, function.__doc__ = name, getattr(ndarray, name).__doc__
    return function


max = amax = _selection("max")
min = amin = _selection("min")
argmax = _selection("argmax")
argmin = _selection("argmin")
all = _selection("all")
any = _selection("any")
