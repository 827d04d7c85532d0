"""Subscripts as operator attributes.

An encoded subscript is a tuple of integers, None, `ELLIPSIS`, `(start, stop, step)` for a slice,
and `ARRAY` in the place of each index array, which becomes an input of the operator.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from minigluon.core.types import Data

Subscript: TypeAlias = tuple[Any, ...]
ELLIPSIS = "..."
ARRAY = "array"


def decode(subscript: Subscript, arrays: Iterable[Data] = ()) -> tuple[Any, ...]:
    """Convert to a NumPy subscript, with an ellipsis so that the result is never a scalar."""
    remaining = iter(arrays)
    items: list[Any] = []
    for item in subscript:
        if isinstance(item, tuple):
            items.append(slice(*item))
        elif item == ARRAY:
            positions = next(remaining)
            items.append(positions.astype("int64") if positions.dtype.kind == "f" else positions)
        else:
            items.append(... if item == ELLIPSIS else item)
    return tuple(items) if ELLIPSIS in subscript else (*items, ...)


def is_contiguous(subscript: Subscript) -> bool:
    """Test whether a subscript picks a contiguous run of a row-major array, which can be a view."""
    leading = True
    for item in subscript:
        if isinstance(item, tuple):
            start, stop, step = item
            whole = start is None and stop is None
            if step not in (None, 1) or not (leading or whole):
                return False
            leading = False
        elif isinstance(item, str):
            if item == ARRAY:
                return False
            leading = False
        elif item is not None and not leading:
            return False
    return True
