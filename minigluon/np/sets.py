"""Distinct values. NumPy finds them, so they have no gradient and cannot be traced."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as onp

from minigluon.core.array import as_array, ndarray
from minigluon.np.deferred import isin
from minigluon.np.deferring import run_in_numpy

__all__ = ["in1d", "unique", "unique_all", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueInverse(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements, or slices along an axis, in order.

    If asked, also vectors of where each first occurs, of which one each element is, and of counts.
    """
    asked = (return_index, return_inverse, return_counts)
    found = run_in_numpy("unique", onp.unique, as_array(ar), *asked, axis)
    return (found[0], *(extra.flatten() for extra in found[1:])) if any(asked) else found


def unique_values(x: Any) -> ndarray:
    """The distinct elements in order."""
    return unique_all(x).values


def unique_inverse(x: Any) -> UniqueInverse:
    """The distinct elements, and the indices into them that give `x` back."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: Any) -> UniqueAll:
    """All that `unique` can return, with the inverse in the shape of `x`."""
    x = as_array(x)
    values, indices, inverse, counts = unique(x, True, True, True)
    return UniqueAll(values, indices, inverse.reshape(x.shape), counts)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """`isin`, flattened."""
    return isin(ar1, ar2, assume_unique, invert).flatten()
