"""Converting a public function's arguments to an operator call, and storing its `out=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as onp

from minigluon.core.errors import DTypeError, ShapeError, UnsupportedError
from minigluon.core.registry import OPS
from minigluon.core.types import DTypeLike, as_dtype

if TYPE_CHECKING:
    from minigluon.core.array import ndarray

T = TypeVar("T")
_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2}


def call(name: str, /, *inputs: ndarray, **attrs: object) -> ndarray:
    """Apply the operator of this name, which has one result."""
    result: ndarray = OPS[name](*inputs, **attrs)
    return result


def deliver(result: ndarray, out: ndarray | None) -> ndarray:
    """Write `result` into `out` and return `out`; without one, return `result`."""
    if out is None:
        return result
    if not hasattr(out, "_assign"):
        raise DTypeError(f"out is a {type(out).__module__}.{type(out).__name__}; expected an array")
    found, wanted = result.type, out.type
    if found != wanted:
        if found.shape != wanted.shape:
            raise ShapeError(
                f"cannot store a result of shape {found.shape} in shape {wanted.shape}"
            )
        if _KIND_ORDER[found.dtype.kind] > _KIND_ORDER[wanted.dtype.kind]:
            raise DTypeError(f"cannot store a {found.dtype} result in an array of {wanted.dtype}")
        result = result.astype(wanted.dtype)
    out._assign(result)
    return out


def listed(value: T | Sequence[T]) -> list[T]:
    """Return a list or tuple as a new list, and anything else as a list of one item."""
    return list(value) if isinstance(value, (list, tuple)) else [value]  # type: ignore[list-item]


def as_attribute(value: Any) -> Any:
    """Convert an axis or a shape to Python integers and tuples, as attributes hold them."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str | float | onp.floating):
        raise DTypeError(f"expected an integer, got {value!r}")
    if isinstance(value, onp.integer) or getattr(value, "shape", None) == ():
        return value.__index__()
    return tuple(map(as_attribute, value))


def as_number(value: Any) -> Any:
    """Convert a NumPy scalar or a one-element array to a Python number; keep anything else."""
    return value.item() if hasattr(value, "dtype") else value


def dtype_name(dtype: DTypeLike) -> str | None:
    """Return a dtype's name, as attributes hold it. None stays None."""
    return None if dtype is None else as_dtype(dtype).name


def require_c_order(order: str) -> None:
    if order not in ("C", "K", "A"):
        raise UnsupportedError(f"order={order!r} is not supported: arrays are row-major")
