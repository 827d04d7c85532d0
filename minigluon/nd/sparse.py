"""Sparse arrays: matrices in compressed rows, and arrays of which only some rows are stored.

The functions of `mx.nd` are here too, under the same names.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as onp

from minigluon.core.array import as_attribute, deliver, ndarray
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, check_choice
from minigluon.core.types import INT64, Data, DType, as_dtype, as_tuple
from minigluon.nd import updates
from minigluon.nd.ndarray import FUNCTIONS
from minigluon.nd.sparse_array import (
    BaseSparseNDArray,
    CSRNDArray,
    RowSparseNDArray,
    from_parts,
)
from minigluon.ops.sparse import STYPES, Compressed, check_rank
from minigluon.ops.special import scipy_module

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "array",
    "csr_matrix",
    "empty",
    "retain",
    "row_sparse_array",
    "zeros",
]


def is_sparse(values: Any) -> bool:
    """Whether this is a sparse array of ours or of SciPy's."""
    return isinstance(values, BaseSparseNDArray) or hasattr(values, "tocsr")


def zeros(stype: str, shape: Any, ctx: Device | None = None, dtype: Any = None) -> Any:
    """An array of zeros, stored as "csr", "row_sparse" or "default"."""
    check_choice("stype", stype, *STYPES)
    if stype == "default":
        return FUNCTIONS["zeros"](shape, ctx, dtype)
    return from_parts(Compressed.zeros(as_tuple(as_attribute(shape)), as_dtype(dtype), stype), ctx)


empty = zeros


def _dtype_for(values: Any, dtype: Any) -> DType:
    """Arrays keep their dtype, and lists become float32."""
    return as_dtype(getattr(values, "dtype", None) if dtype is None else dtype)


def _from_whole(source: Any, stype: str, dtype: Any) -> Compressed:
    dtype = _dtype_for(source, dtype)
    if not is_sparse(source):
        return Compressed.of(onp.asarray(source, dtype), stype)
    if isinstance(source, BaseSparseNDArray):
        parts = source._parts
    else:
        matrix = source.tocsr(copy=True)
        matrix.sum_duplicates()
        indices = matrix.indptr.astype(INT64), matrix.indices.astype(INT64)
        parts = Compressed(matrix.shape, matrix.data, indices)
    if parts.stype != stype:
        raise ArgumentError(f"got a {parts.stype} array for a {stype} one; convert it with tostype")
    return parts._replace(values=parts.values.astype(dtype))


def _from_indices(values: Data, indices: tuple[Data, ...], shape: Any) -> Compressed:
    """Without a `shape`, it is the smallest that holds the indices."""
    if shape is None and not indices[-1].size:
        raise ArgumentError("there are no indices to tell the shape from; pass shape=")
    if shape is None:
        last = int(indices[-1].max()) + 1
        shape = (len(indices[0]) - 1, last) if len(indices) == 2 else (last, *values.shape[1:])
    parts = Compressed(as_tuple(as_attribute(shape)), values, indices)
    check_rank(parts.shape, parts.stype)
    if not values.size:
        return parts._replace(values=values.reshape(0, *parts.shape[len(indices) :]))
    return parts


def _make(stype: str, source: Any, shape: Any, ctx: Device | None, dtype: Any) -> Any:
    if not isinstance(source, tuple):
        parts = _from_whole(source, stype, dtype)
        ctx = ctx or (source.device if isinstance(source, ndarray) else None)
    elif all(isinstance(size, int | onp.integer) for size in source):
        parts = zeros(stype, source, ctx, dtype)._parts
    elif stype == "csr" and len(source) == 2 and isinstance(source[1], tuple):
        values = onp.asarray(source[0], _dtype_for(source[0], dtype))
        places = tuple(onp.asarray(index, INT64) for index in source[1])
        kind = scipy_module("sparse", "a matrix from coordinates").coo_matrix
        wide = values.astype("float32") if values.dtype == "float16" else values
        parts = _from_whole(kind((wide, places), shape), stype, values.dtype)
    elif len(source) == 1 + STYPES.index(stype):
        values = onp.array(source[0], _dtype_for(source[0], dtype))
        parts = _from_indices(values, tuple(onp.array(x, INT64) for x in source[:0:-1]), shape)
    else:
        raise ArgumentError(f"a tuple of {len(source)} items does not describe a {stype} array")
    if shape is not None and as_tuple(as_attribute(shape)) != parts.shape:
        raise ShapeError(f"shape is {shape}, but the source has the shape {parts.shape}")
    return from_parts(parts, ctx)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Device | None = None, dtype: Any = None) -> Any:
    """A `CSRNDArray`.

    `arg1` is a dense or sparse matrix, a shape, `(data, indices, indptr)` or `(data, (rows,
    columns))`.
    """
    return _make("csr", arg1, shape, ctx, dtype)


def row_sparse_array(
    arg1: Any, shape: Any = None, ctx: Device | None = None, dtype: Any = None
) -> Any:
    """A `RowSparseNDArray`, from a dense or row-sparse array, a shape, or `(data, indices)`."""
    return _make("row_sparse", arg1, shape, ctx, dtype)


def array(source_array: Any, ctx: Device | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array of ours or of SciPy's."""
    if not is_sparse(source_array):
        raise DTypeError(f"expected a sparse array, got {type(source_array).__name__}; use tostype")
    return _make(getattr(source_array, "stype", "csr"), source_array, None, ctx, dtype)


def retain(data: Any, indices: Any, out: Any = None) -> Any:
    """A copy of a row-sparse array in which only the listed rows are still stored."""
    if not isinstance(data, RowSparseNDArray):
        raise DTypeError("retain takes a row-sparse array; make one with tostype('row_sparse')")
    return deliver(data.retain(indices), out)


if not TYPE_CHECKING:

    def __getattr__(name):
        found = (FUNCTIONS | updates.FUNCTIONS | updates.SPARSE).get(name)
        if found is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return found
