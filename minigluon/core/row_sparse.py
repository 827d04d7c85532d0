"""Gradients of tables of which a step looks up only a few rows.

Such a gradient lies in an ordinary array, whose unused pages take no memory. Beside it is a note of
the rows that may be other than zero, so that nobody has to visit the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray, wrap
from minigluon.core.state import modes
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import INT64, Data, Shape


@dataclass(frozen=True)
class Rows:
    """A gradient on its way to a table: a sum of rows, each with its number."""

    numbers: tuple[Data, ...]
    values: tuple[Data, ...]

    def __add__(self, other: Rows | ndarray) -> Any:
        if isinstance(other, Rows):
            return Rows(self.numbers + other.numbers, self.values + other.values)
        numbers, values = self.summed(other.shape)
        total = other.copy()
        total._data[numbers] += values
        return total

    __radd__ = __add__

    def summed(self, shape: Shape) -> tuple[Data, Data]:
        """Return the distinct numbers, in order, and the sum of the rows of each."""
        height, *rest = shape
        every = onp.concatenate(self.numbers, axis=None, dtype=INT64, casting="unsafe")
        numbers, places = onp.unique(
            onp.where(every < 0, every + height, every), return_inverse=True
        )
        rows = [each.reshape(-1, *rest) for each in self.values]
        terms = wrap(rows[0] if len(rows) == 1 else onp.concatenate(rows))
        sums = call("unslice", terms, wrap(places), subscript=(ARRAY,), shape=(len(numbers), *rest))
        return numbers, sums._data


def note_rows(grad: ndarray, numbers: Data) -> None:
    """Note that only these rows may be other than zero, until the array is next written to."""
    grad._noted_rows = grad._storage, grad._storage.version, numbers


def is_row_sparse(grad: ndarray) -> bool:
    return getattr(grad, "_noted_rows", None) is not None


def noted_rows(grad: ndarray) -> Data | None:
    storage, version, numbers = getattr(grad, "_noted_rows", None) or (None, 0, None)
    return numbers if storage is grad._storage and version == storage.version else None


def used_rows(grad: ndarray) -> Data:
    """Find the numbers of the rows that are not all zero."""
    numbers, values = noted_rows(grad), grad._read()
    is_used = (values if numbers is None else values.take(numbers, 0)) != 0
    found = onp.flatnonzero(is_used.any(tuple(range(1, values.ndim))))
    return found if numbers is None else numbers[found]


def put_rows(array: ndarray, numbers: Data, rows: Data) -> None:
    """`array[numbers] = rows`, for valid numbers. As records, rows move three times as fast."""
    data = array._data
    if not (isinstance(data, onp.ndarray) and data.flags.c_contiguous and rows.size):
        with modes(recording=False):
            array[wrap(numbers)] = wrap(rows)
        return
    record = onp.dtype((onp.void, data[:1].nbytes))
    rows = onp.ascontiguousarray(rows, data.dtype).reshape(-1).view(record)
    try:
        data.reshape(-1).view(record).put(numbers, rows)  # which repeats a single row
    finally:
        array._storage.count_write()


def clear_rows(grad: ndarray) -> None:
    if (numbers := noted_rows(grad)) is None:
        grad._data[...] = 0
        grad._storage.count_write()
    else:
        put_rows(grad, numbers, onp.zeros((1, *grad.shape[1:]), grad.dtype))
    note_rows(grad, onp.zeros(0, INT64))


def add_rows(grad: ndarray, rows: Rows) -> None:
    before, (numbers, values) = noted_rows(grad), rows.summed(grad.shape)
    is_blank = before is not None and not before.size
    put_rows(grad, numbers, values if is_blank else grad._data.take(numbers, 0) + values)
    if before is not None:
        note_rows(grad, numbers if is_blank else onp.union1d(before, numbers))
