"""Questions about shapes and dtypes. None of them reads an array's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import (
    FLOAT32,
    INT64,
    DType,
    Shape,
    as_dtype,
    normalize_axis,
    promote,
    with_scalar,
)

__all__ = ["can_cast", "ndim", "promote_types", "result_type", "shape", "size"]


def shape(a: Any) -> Shape:
    """The size of each axis."""
    if isinstance(a, list | tuple) and a and isinstance(a[0], ndarray):
        return (len(a), *a[0].shape)
    return a.shape if isinstance(a, ndarray) else onp.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, in all or along an axis."""
    return math.prod(shape(a)) if axis is None else shape(a)[normalize_axis(axis, ndim(a))]


def _dtype_of(item: Any) -> DType:
    return as_dtype(item.dtype if isinstance(item, ndarray | onp.ndarray | onp.generic) else item)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of their sum. Neither an integer nor a Python number widens a float."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs an array or a dtype")
    whole = [isinstance(x, int) for x in arrays_and_dtypes if isinstance(x, int | float)]
    dtypes = [_dtype_of(x) for x in arrays_and_dtypes if not isinstance(x, int | float)]
    if not dtypes:
        return INT64 if all(whole) else FLOAT32
    return with_scalar(promote(*dtypes), all(whole)) if whole else promote(*dtypes)


def promote_types(type1: Any, type2: Any) -> DType:
    """The smallest dtype that holds both, by NumPy's rule. Arithmetic follows `result_type`."""
    return onp.promote_types(_dtype_of(type1), _dtype_of(type2))


def can_cast(from_: Any, to: Any) -> bool:
    """Whether the dtype `to` holds the values of an array or dtype, by NumPy's "safe" rule."""
    return bool(onp.can_cast(_dtype_of(from_), _dtype_of(to)))
