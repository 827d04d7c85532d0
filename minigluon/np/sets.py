"""Distinct values. The gradient of each goes to where it first occurs."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from minigluon.core.array import as_array, ndarray
from minigluon.core.methods import on_axis
from minigluon.np.deferred import isin
from minigluon.ops.indexing import distinct

__all__ = ["in1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCounts(NamedTuple):
    values: ndarray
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
    array, axis = on_axis(as_array(ar), axis)
    extras = distinct(array, axis=axis)
    asked = list(itertools.compress(extras, (return_index, return_inverse, return_counts)))
    values = array.take(extras[0], axis)
    return (values, *asked) if asked else values


def unique_values(x: Any) -> ndarray:
    """The distinct elements in order."""
    return unique_all(x).values


def unique_counts(x: Any) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    return UniqueCounts(*unique(x, return_counts=True))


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
