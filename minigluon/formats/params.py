"""Files of arrays: MXNet's own layout, NumPy's npy and npz, and safetensors.

Reading tells them apart by their first bytes. Writing picks safetensors by the file's name.
"""

from __future__ import annotations

import io
import os
import struct
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any, BinaryIO

import numpy as onp
from numpy.lib import format as npy

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import INT64, Data, Shape
from minigluon.formats import safetensors
from minigluon.formats.validation import (
    MOST_EXPANSION,
    Reader,
    by_name,
    count_elements,
    first_bytes,
    from_bfloat16,
    opened,
    reading,
    size_of,
    write_values,
)
from minigluon.ops.sparse import Compressed

_BFLOAT16_RECORD = onp.dtype([("bfloat16", "<u2")])  # as MXNet describes it in an npy
_SPARSE_PARTS = {b"csr": ("indptr", "indices"), b"row_sparse": ("indices",)}


def save_mxnet(path: PathLike, arrays: Mapping[str, Data] | list[Data]) -> None:
    """Write the layout that both MXNet 1.x and 2.0 import."""
    with replacing(path) as file:
        write_mxnet(file, arrays)


def save_npz(path: PathLike, arrays: Mapping[str, Data]) -> None:
    """Unlike `numpy.savez`, this takes names such as `file`, and does not change the path."""
    for name in arrays:
        if zipfile.ZipInfo(f"{name}.npy").filename != f"{name}.npy":
            raise ArgumentError(f"an npz cannot hold the name {name!r}")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                onp.save(member, data, allow_pickle=False)


def save_npy(path: PathLike, data: Data) -> None:
    with replacing(path) as file:
        onp.save(file, data, allow_pickle=False)


def save_safetensors(path: PathLike, arrays: Mapping[str, Data]) -> None:
    with replacing(path) as file:
        safetensors.write(file, arrays)


def is_safetensors(path: PathLike) -> bool:
    return os.fsdecode(path).lower().endswith(".safetensors")


def save(path: PathLike, arrays: Any, usual: Callable[[PathLike, Any], None] = save_npz) -> None:
    """As safetensors if the name ends in `.safetensors`, and otherwise in the `usual` way."""
    (save_safetensors if is_safetensors(path) else usual)(path, arrays)


def load(path: PathLike, keep_sparse: bool = False) -> Data | list[Data] | dict[str, Data]:
    """One array, a list of them or a dict, whichever was saved.

    Sparse arrays come back dense, or with `keep_sparse` as `Compressed`.
    """
    with opened(path) as file:
        return _read(file, keep_sparse)


def loads(content: bytes, keep_sparse: bool = False) -> Data | list[Data] | dict[str, Data]:
    return _read(io.BytesIO(content), keep_sparse)


def load_pickled(content: bytes) -> Data:
    """The one array that is the state of a pickle of MXNet's."""
    with reading("the pickled array"):
        return onp.asarray(_ArrayReader(io.BytesIO(content), len(content), False).next_array())


def _read(file: BinaryIO, keep_sparse: bool) -> Data | list[Data] | dict[str, Data]:
    start, size = first_bytes(file), size_of(file)
    # safetensors has no magic: its first bytes are a length, which may look like any other.
    if start[4:9] == b"\0\0\0\0{":
        return safetensors.read(Reader(file, size))
    if start.startswith(b"PK"):
        return read_npz(file, keep_sparse)
    if start.startswith(npy.MAGIC_PREFIX):
        return _read_npy(file, size)
    if start.startswith(_MAGIC):
        return _read_mxnet(_ArrayReader(file, size, keep_sparse))
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise FormatError("it is JSON; expected MXNet's parameters. Are the files swapped?")
    raise FormatError(
        f"it starts with {start[:24]!r}; expected MXNet's parameters, npz or safetensors"
    )


def load_named(path: PathLike) -> dict[str, Data]:
    """Arrays by name, without the `arg:` and `aux:` that an exported model puts in front."""
    arrays = load_dict(path)
    with reading(path):
        return by_name((without_role(name), data) for name, data in arrays.items())


def load_dict(path: PathLike) -> dict[str, Data]:
    """Arrays by their names in the file."""
    arrays = load(path)
    if isinstance(arrays, dict):
        return arrays
    with reading(path):
        if len(arrays) if isinstance(arrays, list) else True:
            raise FormatError("its arrays have no names")
    return {}


def without_role(name: str) -> str:
    return name[4:] if name.startswith(("arg:", "aux:")) else name


def _read_npy(file: IO[bytes], size: int) -> Data:
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(file)
    reader, order = Reader(file, size - file.tell()), "F" if is_fortran else "C"
    if dtype == _BFLOAT16_RECORD:
        return from_bfloat16(reader.array(shape, dtype[0], order))
    return reader.array(shape, dtype, order)


def read_npz(file: BinaryIO, keep_sparse: bool = False) -> dict[str, Data]:
    """MXNet keeps a sparse array as a folder of parts, with its kind in `format`."""
    size, arrays, kinds = size_of(file), dict[str, Any](), {}
    if not zipfile.is_zipfile(file):
        raise FormatError("it is cut short: the index at the end of an npz is missing")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(each.filename.endswith(".pkl") for each in members):
            raise FormatError("it holds a pickle, which could run code; convert it to safetensors")
        _check_members(members, size)
        for each in members:
            name = each.filename.removesuffix(".npy")
            if kind := _sparse_kind(archive, each):
                kinds[name.removesuffix("/format")] = kind
                continue
            with archive.open(each) as member:
                arrays[name] = _read_npy(member, each.file_size)
    sparse = _SparseArrays(size, keep_sparse)
    for name, kind in kinds.items():
        shape, values, *indices = (
            arrays.pop(f"{name}/{part}") for part in ("shape", "data", *_SPARSE_PARTS[kind])
        )
        arrays[name] = sparse.finish(Compressed(tuple(shape.tolist()), values, tuple(indices)))
    return arrays


def _sparse_kind(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes | None:
    """Read a `format` by its last word, since MXNet writes its header wrongly."""
    if not member.filename.endswith("/format.npy") or member.file_size > 1024:
        return None
    header, _, word = archive.read(member).rpartition(b"\n")
    return word if word in _SPARSE_PARTS and b"'|s" in header.lower() else None


def _check_members(members: list[zipfile.ZipInfo], file_size: int) -> None:
    expansions = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MOST_EXPANSION}
    if sum(each.compress_size for each in members) > file_size:
        raise FormatError(f"its members claim more than its {file_size} bytes")
    for each in members:
        if not 0 <= each.header_offset < file_size:
            raise FormatError(f"{each.filename!r} lies outside the file")
        if each.compress_type not in expansions:
            raise FormatError(f"{each.filename!r} is neither stored nor deflated")
        if each.file_size > each.compress_size * expansions[each.compress_type]:
            raise FormatError(
                f"{each.filename!r} claims {each.file_size} bytes, but has {each.compress_size}"
            )


# MXNet's own layout for a list or a dict of arrays, in all four of its versions


_MAGIC = struct.pack("<Q", 0x112)
DTYPE_FLAGS = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64"),
)
_BFLOAT16 = 12
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # V0 has no magic; only V3 has scalars
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2  # each is also its number of index arrays
_ON_CPU = 1
_SPARSE_ALLOWANCE = 2**28  # bytes that sparse arrays may expand to, however small their file


def _packed(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def write_mxnet(file: BinaryIO, arrays: Mapping[str, Data] | list[Data]) -> None:
    """An array may also be `Compressed`."""
    names, values = ([], arrays) if isinstance(arrays, list) else ([*arrays], [*arrays.values()])
    file.write(_MAGIC + struct.pack("<2Q", 0, len(arrays)))
    for array in values:
        parts = array if isinstance(array, Compressed) else Compressed(array.shape, array, ())
        shape, data, indices = parts
        file.write(struct.pack("<Ii", _V2 if shape else _V3, len(indices)))
        file.write((_packed(data.shape) if indices else b"") + _packed(shape))
        file.write(struct.pack("<3i", _ON_CPU, 0, DTYPE_FLAGS.index(data.dtype.name)))
        for index in indices:
            file.write(
                struct.pack("<i", DTYPE_FLAGS.index(index.dtype.name)) + _packed(index.shape)
            )
        for part in (data, *indices):
            write_values(file.write, part)
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def _read_mxnet(reader: _ArrayReader) -> list[Data] | dict[str, Data]:
    arrays: list[Any] = [reader.next_array() for _ in range(reader.numbers("Q", 3)[2])]
    names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(reader.number("Q"))]
    if names and len(names) != len(arrays):
        raise FormatError(f"it has {len(names)} names for {len(arrays)} arrays")
    return by_name(zip(names, arrays, strict=True)) if names else arrays


class _ArrayReader(Reader):
    def __init__(self, file: BinaryIO, size: int, keeps_sparse: bool) -> None:
        super().__init__(file, size)
        self._sparse = _SparseArrays(size, keeps_sparse)

    def next_array(self) -> Data | Compressed:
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
        indices = tuple(self._values(*kind) for kind in kinds)
        return self._sparse.finish(Compressed(shape, values, indices))

    def _shape(self) -> Shape | None:
        ndim = self.number("i")
        return None if ndim < 0 else self.numbers("q", ndim)

    def _values(self, flag: int, shape: Shape) -> Data:
        if flag == _BFLOAT16:
            return from_bfloat16(self.array(shape, onp.dtype("<u2")))
        if not 0 <= flag < len(DTYPE_FLAGS):
            raise FormatError(f"an array has the dtype flag {flag}, which is not supported")
        return self.array(shape, onp.dtype(DTYPE_FLAGS[flag]).newbyteorder("<"))


class _SparseArrays:
    """Checks those of one file, and makes them dense unless they `are_kept`."""

    def __init__(self, file_size: int, are_kept: bool) -> None:
        self._are_kept = are_kept
        self._allowance = max(_SPARSE_ALLOWANCE, MOST_EXPANSION * file_size)

    def finish(self, parts: Compressed) -> Data | Compressed:
        if not self._are_kept:
            return self._expanded(parts)
        if not parts.values.size and len(parts.indices) == _CSR:
            self._spend(parts.shape[:1], INT64.itemsize, parts.shape)
        return _checked(parts)

    def _spend(self, made: Shape, itemsize: int, shape: Shape) -> None:
        self._allowance -= count_elements(made) * itemsize
        if self._allowance < 0:
            raise FormatError(f"a sparse array of shape {shape} is too large to be made dense")

    def _expanded(self, parts: Compressed) -> Data:
        self._spend(parts.shape, parts.values.itemsize, parts.shape)
        return parts.dense() if parts.values.size else onp.zeros(parts.shape, parts.values.dtype)


def _checked(parts: Compressed) -> Compressed:
    """An array without values may have any indices in a file."""
    count_elements(parts.shape)
    if not parts.values.size:
        return Compressed.zeros(parts.shape, parts.values.dtype, parts.stype)
    parts.places()
    return parts._replace(indices=tuple(index.astype(INT64) for index in parts.indices))
