"""Files of arrays: MXNet's own layout, and NumPy's npy and npz, told apart by their first bytes."""

from __future__ import annotations

import io
import math
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as onp
from numpy.lib import format as npy

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import Data, DType, Shape, as_dtype
from minigluon.formats.reading import reading

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # V0 has no magic; only V3 has scalars
_DENSE, _ON_CPU = 0, 1
DTYPE_FLAGS = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64"),
)


def save_mxnet(path: PathLike, arrays: Mapping[str, Data] | list[Data]) -> None:
    """Write the layout that both MXNet 1.x and 2.0 import."""
    names, values = ([], arrays) if isinstance(arrays, list) else ([*arrays], [*arrays.values()])
    with replacing(path) as file:
        file.write(struct.pack("<3Q", _LIST_MAGIC, 0, len(arrays)))
        for data in values:
            head = (_V2 if data.ndim else _V3, _DENSE, data.ndim, *data.shape, _ON_CPU, 0)
            file.write(
                struct.pack(f"<Iii{data.ndim}q3i", *head, DTYPE_FLAGS.index(data.dtype.name))
            )
            file.write(data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes())
        file.write(struct.pack("<Q", len(names)))
        for name in map(str.encode, names):
            file.write(struct.pack("<Q", len(name)) + name)


def save_npz(path: PathLike, arrays: Mapping[str, Data]) -> None:
    """Unlike `numpy.savez`, this takes any names and does not change the file's."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                onp.save(member, data, allow_pickle=False)


def save_npy(path: PathLike, data: Data) -> None:
    with replacing(path) as file:
        onp.save(file, data, allow_pickle=False)


def load(path: PathLike) -> Data | list[Data] | dict[str, Data]:
    """One array, a list of them or a dict, whichever was saved."""
    content = Path(path).read_bytes()
    with reading(path):
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return {
                    n.removesuffix(".npy"): read_npy(archive.read(n)) for n in archive.namelist()
                }
        if content.startswith(npy.MAGIC_PREFIX):
            return read_npy(content)
        if content.startswith(struct.pack("<Q", _LIST_MAGIC)):
            return _read_list(_Reader(content))
        found = f"it starts with {content[:24]!r}" if content else "it is empty"
        raise FormatError(f"{found}; expected MXNet's parameters or NumPy's npz")


def load_named(path: PathLike) -> dict[str, Data]:
    """Arrays by name, without the `arg:` and `aux:` that an exported model puts in front."""
    arrays = load(path)
    if not isinstance(arrays, dict):
        with reading(path):
            if len(arrays) if isinstance(arrays, list) else True:
                raise FormatError("its arrays have no names")
        return {}
    return {without_role(name): data for name, data in arrays.items()}


def without_role(name: str) -> str:
    return name[4:] if name.startswith(("arg:", "aux:")) else name


class _Reader:
    """Checks each size against what is left of the file before anything is allocated."""

    def __init__(self, content: bytes, position: int = 0) -> None:
        self._rest = memoryview(content)[position:]

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._rest):
            raise FormatError(
                f"it is cut short: {size} more bytes are due, but {len(self._rest)} are left"
            )
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        data = self.take(count * struct.calcsize(code))
        return struct.unpack(f"<{count}{code}", data)

    def number(self, code: str) -> int:
        return self.numbers(code, 1)[0]

    def array(self, shape: Shape, dtype: DType, order: Any = "C") -> Data:
        if min(shape, default=0) < 0:
            raise FormatError(f"an array has the shape {shape}")
        values = onp.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype)
        return values.reshape(shape, order=order).astype(as_dtype(dtype), order="C")


def read_npy(content: bytes) -> Data:
    stream = io.BytesIO(content)
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(stream)
    as_dtype(dtype)  # refuses pickled objects
    return _Reader(content, stream.tell()).array(shape, dtype, "F" if is_fortran else "C")


def _read_list(reader: _Reader) -> list[Data] | dict[str, Data]:
    arrays = [_read_array(reader) for _ in range(reader.numbers("Q", 3)[2])]
    names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(reader.number("Q"))]
    return dict(zip(names, arrays, strict=True)) if names else arrays


def _read_array(reader: _Reader) -> Data:
    magic = reader.number("I")
    if magic in (_V2, _V3) and reader.number("i") != _DENSE:
        raise FormatError("it holds a sparse array; convert that with tostype('default') in MXNet")
    if magic in (_V1, _V2, _V3):
        ndim = reader.number("i")
        shape = reader.numbers("q", max(ndim, 0))
    else:
        ndim, shape = magic, reader.numbers("I", magic)
    if ndim < (0 if magic == _V3 else 1):  # "no array"
        return onp.empty(0, onp.float32)
    flag = reader.numbers("i", 3)[2]
    if not 0 <= flag < len(DTYPE_FLAGS):
        raise FormatError(f"an array has the dtype flag {flag}, which is not supported")
    return reader.array(shape, onp.dtype(DTYPE_FLAGS[flag]).newbyteorder("<"))
