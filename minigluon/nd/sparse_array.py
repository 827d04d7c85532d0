"""`NDArray`s that store only some of their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as onp

from minigluon.core.array import from_values, ndarray, wrap
from minigluon.core.device import CPU, HOST, Device, resolve_device
from minigluon.core.errors import ShapeError, UnsupportedError
from minigluon.core.op import Trait
from minigluon.core.registry import OPS
from minigluon.core.state import state
from minigluon.core.storage import Storage, placed
from minigluon.core.types import ArrayType, Data, DType, Shape, as_dtype
from minigluon.graph.faces import plain
from minigluon.nd.calls import Call
from minigluon.nd.ndarray import SPARSE_CLASSES, NDArray, compute, face
from minigluon.ops.sparse import Compressed, check_rank, sparse_dot

# The operators whose result is sparse if all their inputs are, in the same way.
_CLOSED = {
    "csr": ("add", "subtract", "classic_add_n", "concatenate", "slice_ranges", "full_like"),
    "row_sparse": ("add", "subtract", "classic_add_n"),
}


def from_parts(parts: Compressed, device: Device | None = None) -> Any:
    """Make a sparse array that takes over `parts`."""
    array = cast("BaseSparseNDArray", object.__new__(SPARSE_CLASSES[parts.stype]))
    array._storage, array._source, array._grad = Storage(resolve_device(device)), None, None
    array._dense, array._stored, array._stored_at = None, parts, array._storage.version
    return array


class BaseSparseNDArray(NDArray):
    """The base of the sparse arrays. Make one with `tostype`, `csr_matrix` or `row_sparse_array`.

    Every operator takes them. `dot`, `retain`, rows of a matrix and functions that keep 0 work on
    the stored values. Any other use makes a dense copy, which the array then keeps.
    """

    __slots__ = ("_dense", "_stored", "_stored_at")
    _dense: Data | None
    _stored: Compressed
    _stored_at: int | None  # the version of the storage that `_stored` shows

    def __init_subclass__(cls) -> None:
        SPARSE_CLASSES[cls.stype] = cls

    # The two forms. A write goes to the dense one, and the other then follows.

    @property
    def _data(self) -> Data:
        if self._dense is None:
            self._dense = placed(self._stored.dense(), self.device)
        return self._dense

    @_data.setter
    def _data(self, data: Data) -> None:
        self._dense, self._stored_at = data, None

    @property
    def _parts(self) -> Compressed:
        if self._stored_at != self._storage.version:
            self._stored = Compressed.of(self._read(), self.stype)
            self._stored_at = self._storage.version
        return self._stored

    @classmethod
    def _showing(cls, array: ndarray) -> NDArray:
        check_rank(array.shape, cls.stype)
        if state.trace is not None:  # a graph's values are dense
            return face(array)
        array, result = face(array), object.__new__(cls)
        result._data, result._storage = array._data, array._storage
        result._source, result._grad = array._source, None
        return result

    @classmethod
    def _compressed(cls, array: ndarray) -> Any:
        if _is_followed(array):
            return cls._showing(plain(array).copy())
        return from_parts(Compressed.of(array._read(), cls.stype), array.device)

    def _assign(self, value: ndarray) -> None:
        is_alike = isinstance(value, type(self)) and not _is_followed(value)
        if not is_alike or self._dense is not None:
            super()._assign(plain(value))
        else:
            self._check_writable()
            self._storage.count_write()
        if is_alike:  # which keeps the zeros that it stores
            self._stored = cast("BaseSparseNDArray", value)._parts
            self._stored_at = self._storage.version

    @property
    def type(self) -> ArrayType:
        """Shape and dtype."""
        return ArrayType(self.shape, self.dtype)

    @property
    def shape(self) -> Shape:
        """The size of each axis, with the elements that are not stored."""
        return self._stored.shape if self._dense is None else self._dense.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._stored.values.dtype if self._dense is None else self._dense.dtype

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return face(from_values(self._parts.values, device=self.device))

    @property
    def indices(self) -> NDArray:
        """A copy of the number of each stored row, or in a CSR matrix of each value's column."""
        return face(from_values(self._parts.indices[-1], device=self.device))

    def check_format(self, full_check: bool = True) -> None:
        """Raise unless the indices fit the shape and the values; with `full_check`, and ascend."""
        places = self._parts.places()
        flat = onp.ravel_multi_index(places, self.shape[: len(places)]) if places[0].size else ()
        if full_check and (onp.diff(flat) <= 0).any():
            raise ShapeError("the indices of a sparse array are repeated or out of order")

    def asnumpy(self) -> Data:
        """Return all elements as a NumPy array."""
        return self._stored.dense() if self._dense is None else super().asnumpy()

    def astype(self, dtype: Any, copy: bool = True) -> Any:  # type: ignore[override]
        """Cast to another dtype."""
        return self.cast(as_dtype(dtype)) if copy or as_dtype(dtype) != self.dtype else self

    def copy(self) -> Any:  # type: ignore[override]
        """Return a copy, stored in the same way."""
        return self.identity() if _is_followed(self) else from_parts(self._parts, self.device)

    def detach(self) -> NDArray:
        """Return an array that shares this one's memory but has no history."""
        return self._showing(plain(self).detach())

    def to_device(self, device: Device) -> Any:
        """Return this array if it is on `device`, otherwise a copy there."""
        if resolve_device(device) == self.device:
            return self
        if _is_followed(self):
            return self._showing(plain(self).to_device(device))
        return from_parts(self._parts, device)

    def tostype(self, stype: str) -> NDArray:
        """A copy that is stored as "default", "csr" or "row_sparse"."""
        return self.copy() if stype == self.stype else super().tostype(stype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, type(self)) and _is_everything(key) and value.type == self.type:
            self._assign(value)
        else:
            super().__setitem__(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_parts, (self._parts, self.device)

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.device}>"

    __str__ = __repr__

    # Operators

    def _compute(self, call: Call) -> Sequence[ndarray]:
        """Run an operator of which this is the first sparse input."""
        inputs = list(call.inputs.values())
        if not _is_followed(self) and (result := self._on_stored_values(call, inputs)) is not None:
            return [result]
        results = compute(call)
        first, name = results[0], call.op.name
        is_closed = name in _CLOSED[self.stype] and all(type(x) is type(self) for x in inputs)
        is_scaled = first.shape == self.shape and name == "multiply"
        is_taken = (name, self.stype, first.ndim) == ("take", "csr", 2) and inputs[0] is self
        if is_closed or is_scaled or is_taken or _keeps_zero(call, self):
            return [self._showing(first)]
        return results

    def _on_stored_values(self, call: Call, inputs: list[ndarray]) -> ndarray | None:
        if not _keeps_zero(call, self):
            return None
        values = call.op(wrap(self._parts.values), **call.attrs)._read()
        return cast("ndarray", from_parts(self._parts._replace(values=values), self.device))


def _is_followed(array: ndarray) -> bool:
    """Whether a graph or the tape has to see what is computed from it."""
    return state.trace is not None or (state.recording and array._is_on_tape())


def _is_everything(key: Any) -> bool:
    return key is ... or (isinstance(key, slice) and key == slice(None))


def _keeps_zero(call: Call, x: ndarray) -> bool:
    """Whether this is a function of each element of one array, which gives 0 for 0."""
    is_pointwise = Trait.POINTWISE in call.op.traits or call.op.name == "full_like"
    if len(call.inputs) > 1 or not is_pointwise or state.trace is not None:
        return False
    with CPU:
        return not call.op(from_values([0], x.dtype), **call.attrs).item()


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse rows.

    Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that the same part of
    `indices` names. Integers or a slice as a subscript give a matrix with copies of those rows.
    """

    __slots__ = ()
    stype = "csr"

    @property
    def indptr(self) -> NDArray:
        """A copy of the positions in `data` at which the rows start, and the last one ends."""
        return face(from_values(self._parts.indices[0], device=self.device))

    def asscipy(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_matrix`."""
        return self._parts.in_scipy()

    def __getitem__(self, key: Any) -> Any:
        if _is_everything(key):
            return self
        if isinstance(key, tuple):
            raise UnsupportedError("a CSR matrix takes only rows; use tostype('default')")
        every = range(self.shape[0])
        rows = onp.array(
            every[key] if isinstance(key, slice) else [every[n] for n in onp.ravel(key)], int
        )
        if _is_followed(self):
            return self._showing(plain(self)[rows])
        return from_parts(self._parts.rows(rows), self.device)

    def _on_stored_values(self, call: Call, inputs: list[ndarray]) -> ndarray | None:
        is_product = call.op.name == "classic_dot" and all(x.ndim <= 2 for x in inputs)
        if not is_product or self.device.memory != HOST:
            return super()._on_stored_values(call, inputs)
        shape, values, indices = self._parts
        parts = map(wrap, (values, *indices))
        (left, right), flips = inputs, (call.attrs["transpose_a"], call.attrs["transpose_b"])
        if left is not self:  # a @ b is (bᵀ @ aᵀ)ᵀ
            dense = plain(left) if flips[0] else plain(left).T
            return sparse_dot(dense, *parts, shape=shape, transpose=not flips[1]).T
        dense = plain(right).T if flips[1] else plain(right)
        product = sparse_dot(dense, *parts, shape=shape, transpose=bool(flips[0]))
        return RowSparseNDArray._showing(product) if flips[0] else product


class RowSparseNDArray(BaseSparseNDArray):
    """An array of which only some rows are stored: row `indices[i]` is `data[i]`."""

    __slots__ = ()
    stype = "row_sparse"

    def __getitem__(self, key: Any) -> Any:
        return self if _is_everything(key) else super().__getitem__(key)

    def retain(self, indices: Any) -> Any:
        """Return a copy in which only the listed rows are still stored."""
        if _is_followed(self):
            return self._showing(OPS["classic_sparse_retain"](self, ndarray._positions(indices)))
        (shape, values, (rows,)), wanted = self._parts, onp.asarray(indices)
        kept = onp.isin(rows, wanted)
        return from_parts(Compressed(shape, values[kept], (rows[kept],)), self.device)
