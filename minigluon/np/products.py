"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, deliver, ndarray

__all__ = ["dot", "matmul"]


def dot(a: Any, b: Any, out: ndarray | None = None) -> ndarray:
    """The sum product over the last axis of `a` and the second-to-last of `b`."""
    return as_array(a).dot(b, out)


def matmul(a: Any, b: Any, out: ndarray | None = None) -> ndarray:
    """The matrix product, with the leading axes broadcast."""
    return deliver(as_array(a) @ as_array(b), out)
