"""Compressed arrays, and the product of a compressed matrix and a dense one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as onp

from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Op
from minigluon.core.types import INT64, ArrayType, Data, DType, Shape, promote
from minigluon.ops.special import scipy_module

STYPES = ("default", "row_sparse", "csr")  # in the order of their number of index arrays


class Compressed(NamedTuple):
    """The stored values of a sparse array.

    `indices` are the numbers of the stored rows; or, for compressed sparse rows (CSR), where each
    row's values start and each value's column.
    """

    shape: Shape
    values: Data
    indices: tuple[Data, ...]

    @staticmethod
    def of(dense: Data, stype: str) -> Compressed:
        """Keep the elements, or the rows, that are not all zero."""
        check_choice("stype", stype, *STYPES[1:])
        check_rank(dense.shape, stype)
        if stype == "row_sparse":
            rows = onp.flatnonzero(dense.any(tuple(range(1, dense.ndim))))
            return Compressed(dense.shape, dense[rows], (rows.astype(INT64),))
        rows, columns = dense.nonzero()
        starts = rows.searchsorted(onp.arange(len(dense) + 1))
        indices = starts.astype(INT64), columns.astype(INT64)
        return Compressed(dense.shape, dense[rows, columns], indices)

    @staticmethod
    def zeros(shape: Shape, dtype: DType, stype: str) -> Compressed:
        check_rank(shape, stype)
        nothing = onp.zeros(0, INT64)
        indices = (onp.zeros(shape[0] + 1, INT64), nothing) if stype == "csr" else (nothing,)
        return Compressed(shape, onp.zeros((0, *shape[len(indices) :]), dtype), indices)

    @property
    def stype(self) -> str:
        return STYPES[len(self.indices)]

    def places(self) -> tuple[Data, ...]:
        """Check that the parts fit together, and return the subscript of the values."""
        shape, values, indices = self
        check_rank(shape, self.stype)
        if not values.ndim or values.shape[1:] != shape[len(indices) :]:
            raise ShapeError(f"a sparse array of shape {shape} has values of shape {values.shape}")
        if any(index.dtype.kind not in "iu" for index in indices):
            raise ShapeError("the indices of a sparse array are not integers")
        if self.stype == "csr":
            starts, counts = indices[0], onp.diff(indices[0].ravel())
            is_ordered = starts.shape == (shape[0] + 1,) and (starts[1:] >= starts[:-1]).all()
            if not is_ordered or (starts[0], starts[-1]) != (0, values.size):
                raise ShapeError("the rows of a sparse array do not add up to its values")
            indices = onp.repeat(onp.arange(shape[0]), counts), indices[1]
        for index, size in zip(indices, shape, strict=False):
            if index.shape != values.shape[:1] or ((index < 0) | (index >= size)).any():
                raise ShapeError(f"the indices of a sparse array do not fit its shape {shape}")
        return indices

    def dense(self) -> Data:
        """Return all elements. Values with the same place are added."""
        places, dense = self.places(), onp.zeros(self.shape, self.values.dtype)
        onp.add.at(dense, places, self.values)
        return dense

    def rows(self, chosen: Data) -> Compressed:
        """Return the CSR matrix of the chosen rows of this one."""
        starts, columns = self.indices
        counts = starts[chosen + 1] - starts[chosen]
        new_starts = onp.concatenate([[0], counts.cumsum()])
        kept = onp.arange(new_starts[-1]) + (starts[chosen] - new_starts[:-1]).repeat(counts)
        shape = len(chosen), self.shape[1]
        return Compressed(shape, self.values[kept], (new_starts, columns[kept]))

    def in_scipy(self) -> Any:
        """Return a `scipy.sparse.csr_matrix` with a copy of the values."""
        self.places()  # SciPy trusts indices
        kind = scipy_module("sparse", "a CSR matrix").csr_matrix
        dtype = "float32" if self.values.dtype == "float16" else self.values.dtype
        return kind((self.values, *self.indices[::-1]), self.shape, dtype, copy=True)


def check_rank(shape: Shape, stype: str) -> None:
    if len(shape) != 2 if stype == "csr" else not shape:
        expected = "two axes" if stype == "csr" else "at least one axis"
        raise ShapeError(f"a {stype} array has {expected}; got the shape {shape}")


def _product_type(dense: ArrayType, values: ArrayType, *_: ArrayType, **attrs: Any) -> ArrayType:
    rows, inner = attrs["shape"][:: -1 if attrs["transpose"] else 1]
    if dense.shape[:1] != (inner,) or dense.ndim > 2:
        raise ShapeError(f"shapes {(rows, inner)} and {dense.shape} have no common inner size")
    return ArrayType((rows, *dense.shape[1:]), promote(values.dtype, dense.dtype))


def _product(dense: Data, values: Data, *indices: Data, shape: Shape, transpose: bool) -> Any:
    matrix = Compressed(shape, values, indices).in_scipy()
    return (matrix.T if transpose else matrix) @ dense


# The CSR matrix of `shape` with the other inputs as its parts, times the first input.
sparse_dot: Op = Op(
    "sparse_dot",
    attrs={"shape": REQUIRED, "transpose": False},
    infer=_product_type,
    compute=_product,
    grad=[
        lambda dy, y, dense, *parts, shape, transpose: sparse_dot(
            dy, *parts, shape=shape, transpose=not transpose
        )
    ],
    in_files=False,
)
