"""Reshaping and selecting in the ways that networks need."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray, require_c_order
from minigluon.core.types import as_dtype, as_tuple

__all__ = ["batch_flatten", "one_hot", "pick", "reshape", "reshape_like", "stop_gradient"]


def batch_flatten(data: ndarray) -> ndarray:
    """All axes but the first merged into one."""
    return call("flatten", data)


def reshape(a: ndarray, newshape: Any, reverse: bool = False, order: str = "C") -> ndarray:
    """A reshape whose sizes may be codes, matched to the old sizes from the left or in `reverse`.

    -1 infers a size, -2 copies one, -3 drops a size of 1, -4 copies all the rest, -5 merges two,
    and -6 splits one into the next two.
    """
    require_c_order(order)
    return call("reshape", a, newshape=as_tuple(as_attribute(newshape)), reverse=reverse)


def reshape_like(lhs: ndarray, rhs: ndarray) -> ndarray:
    """The values of `lhs` in the shape of `rhs`."""
    return call("reshape_like", lhs, rhs)


def pick(
    data: ndarray, index: ndarray, axis: int = -1, mode: str = "clip", keepdims: bool = False
) -> ndarray:
    """One element of each row along `axis`. An index out of range will "clip" or "wrap"."""
    return call("pick", data, index, axis=axis, mode=mode, keepdims=keepdims)


def one_hot(
    data: ndarray, depth: int, on_value: float = 1.0, off_value: float = 0.0, dtype: Any = "float32"
) -> ndarray:
    """A new last axis of `depth` values, which are `on_value` at each index."""
    values = {"on_value": on_value, "off_value": off_value}
    return call("one_hot", data, depth=as_attribute(depth), dtype=as_dtype(dtype).name, **values)


def stop_gradient(data: ndarray) -> ndarray:
    """The same values, through which no gradient flows."""
    return call("stop_gradient", data)
