"""MXNet's own layout for a list or a dict of arrays, in all four of its versions."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import BinaryIO

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.types import Data, Shape
from minigluon.formats.validation import (
    MOST_EXPANSION,
    Reader,
    by_name,
    count_elements,
    from_bfloat16,
)

MAGIC = struct.pack("<Q", 0x112)
DTYPE_FLAGS = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64"),
)
_BFLOAT16 = 12
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # V0 has no magic; only V3 has scalars
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2  # each is also its number of index arrays
_ON_CPU = 1
_SPARSE_ALLOWANCE = 2**28  # bytes that sparse arrays may expand to, however small their file


def write(file: BinaryIO, arrays: Mapping[str, Data] | list[Data]) -> None:
    """In the version that both MXNet 1.x and 2.0 import."""
    names, values = ([], arrays) if isinstance(arrays, list) else ([*arrays], [*arrays.values()])
    file.write(MAGIC + struct.pack("<2Q", 0, len(arrays)))
    for data in values:
        head = (_V2 if data.ndim else _V3, _DENSE, data.ndim, *data.shape, _ON_CPU, 0)
        file.write(struct.pack(f"<Iii{data.ndim}q3i", *head, DTYPE_FLAGS.index(data.dtype.name)))
        file.write(data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes())
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def read(content: bytes) -> list[Data] | dict[str, Data]:
    """Sparse arrays come back dense."""
    reader = _ArrayReader(content)
    arrays = [reader.next_array() for _ in range(reader.numbers("Q", 3)[2])]
    names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(reader.number("Q"))]
    if names and len(names) != len(arrays):
        raise FormatError(f"it has {len(names)} names for {len(arrays)} arrays")
    return by_name(zip(names, arrays, strict=True)) if names else arrays


class _ArrayReader(Reader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._allowance = max(_SPARSE_ALLOWANCE, MOST_EXPANSION * len(content))

    def next_array(self) -> Data:
        magic = self.number("I")
        storage = self.number("i") if magic in (_V2, _V3) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise FormatError(f"an array has the unknown storage type {storage}")
        stored = () if storage == _DENSE else self._shape()
        shape = self._shape() if magic in (_V1, _V2, _V3) else self.numbers("I", magic)
        if shape is None or stored is None or (not shape and magic != _V3):  # "no array"
            return onp.empty(0, onp.float32)
        flag = self.numbers("i", 3)[2]  # after the device
        if storage == _DENSE:
            return self._values(flag, shape)
        kinds = [(self.number("i"), self._shape() or (0,)) for _ in range(storage)]
        values = self._values(flag, stored)
        return self._densified(shape, values, *(self._values(*kind) for kind in kinds))

    def _shape(self) -> Shape | None:
        ndim = self.number("i")
        return None if ndim < 0 else self.numbers("q", ndim)

    def _values(self, flag: int, shape: Shape) -> Data:
        if flag == _BFLOAT16:
            return from_bfloat16(self.array(shape, onp.dtype("<u2")))
        if not 0 <= flag < len(DTYPE_FLAGS):
            raise FormatError(f"an array has the dtype flag {flag}, which is not supported")
        return self.array(shape, onp.dtype(DTYPE_FLAGS[flag]).newbyteorder("<"))

    def _densified(self, shape: Shape, values: Data, *indices: Data) -> Data:
        """`indices` are the stored rows; or where each row starts, and each value's column."""
        self._allowance -= count_elements(shape) * values.itemsize
        if self._allowance < 0:
            raise FormatError(f"a sparse array of shape {shape} is too large to be made dense")
        dense = onp.zeros(shape, values.dtype)
        if not values.size:
            return dense
        if values.shape[1:] != shape[len(indices) :]:
            raise FormatError(f"a sparse array of shape {shape} has values of shape {values.shape}")
        if len(indices) == _CSR:
            starts, counts = indices[0], onp.diff(indices[0])
            ordered = (starts[1:] >= starts[:-1]).all()
            if not ordered or (len(counts), starts[0], starts[-1]) != (shape[0], 0, values.size):
                raise FormatError("the rows of a sparse array do not add up to its values")
            indices = onp.repeat(onp.arange(shape[0]), counts), indices[1]
        for index, size in zip(indices, shape, strict=False):
            if index.shape != values.shape[:1] or index.min() < 0 or index.max() >= size:
                raise FormatError(f"the indices of a sparse array do not fit its shape {shape}")
        dense[indices] = values
        return dense
