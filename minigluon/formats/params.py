"""Files of arrays: MXNet's own layout, NumPy's npy and npz, and safetensors.

Reading tells them apart by their first bytes. Writing picks safetensors by the file's name.
"""

from __future__ import annotations

import io
import os
import struct
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as onp
from numpy.lib import format as npy

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import INT64, Data, Shape
from minigluon.formats.validation import (
    MOST_EXPANSION,
    Reader,
    by_name,
    content_of,
    count_elements,
    from_bfloat16,
    reading,
)
from minigluon.ops.sparse import Compressed

_SAFETENSORS_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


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
    from safetensors.numpy import save as serialize  # noqa: PLC0415 (keeps our import light)

    if not isinstance(arrays, Mapping) or "__metadata__" in arrays:
        raise ArgumentError("a safetensors file takes a dict of arrays, none named '__metadata__'")
    content = serialize({name: onp.asarray(data, order="C") for name, data in arrays.items()})
    with replacing(path) as file:
        file.write(content)


def is_safetensors(path: PathLike) -> bool:
    return os.fsdecode(path).lower().endswith(".safetensors")


def save(path: PathLike, arrays: Any, usual: Callable[[PathLike, Any], None] = save_npz) -> None:
    """As safetensors if the name ends in `.safetensors`, and otherwise in the `usual` way."""
    (save_safetensors if is_safetensors(path) else usual)(path, arrays)


def load(path: PathLike, keep_sparse: bool = False) -> Data | list[Data] | dict[str, Data]:
    """One array, a list of them or a dict, whichever was saved.

    Sparse arrays come back dense, or with `keep_sparse` as `Compressed`.
    """
    with content_of(path) as content:
        return loads(content, keep_sparse)


def loads(content: bytes, keep_sparse: bool = False) -> Data | list[Data] | dict[str, Data]:
    # safetensors has no magic: its first bytes are a length, which may look like any other.
    if content[4:9] == b"\0\0\0\0{":
        return _read_safetensors(content)
    if content.startswith(b"PK"):
        return read_npz(content)
    if content.startswith(npy.MAGIC_PREFIX):
        return read_npy(content)
    if content.startswith(_MAGIC):
        return _read_mxnet(content, keep_sparse)
    if content[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise FormatError("it is JSON; expected MXNet's parameters. Are the files swapped?")
    raise FormatError(
        f"it starts with {content[:24]!r}; expected MXNet's parameters, npz or safetensors"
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


def read_npy(content: bytes) -> Data:
    stream = io.BytesIO(content)
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(stream)
    return Reader(content, stream.tell()).array(shape, dtype, "F" if is_fortran else "C")


def read_npz(content: bytes) -> dict[str, Data]:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise FormatError("it is cut short: the index at the end of an npz is missing")
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if any(each.filename.endswith(".pkl") for each in members):
            raise FormatError("it holds a pickle, which could run code; convert it to safetensors")
        _check_members(members, len(content))
        for each in members:
            with archive.open(each) as member:
                arrays[each.filename.removesuffix(".npy")] = read_npy(member.read(each.file_size))
    return arrays


def _check_members(members: list[zipfile.ZipInfo], file_size: int) -> None:
    expansions = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MOST_EXPANSION}
    if sum(each.compress_size for each in members) > file_size:
        raise FormatError(f"its members claim more than its {file_size} bytes")
    for each in members:
        if each.compress_type not in expansions:
            raise FormatError(f"{each.filename!r} is neither stored nor deflated")
        if each.file_size > each.compress_size * expansions[each.compress_type]:
            raise FormatError(
                f"{each.filename!r} claims {each.file_size} bytes, but has {each.compress_size}"
            )


def _read_safetensors(content: bytes) -> dict[str, Data]:
    import safetensors  # noqa: PLC0415

    try:
        tensors = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise FormatError(f"it is a damaged or cut safetensors file ({error})") from None
    arrays = {}
    for name, tensor in sorted(tensors, key=lambda pair: pair[0]):
        code = _SAFETENSORS_DTYPES.get(tensor["dtype"])
        if code is None:
            raise FormatError(f"{name!r} has the dtype {tensor['dtype']}, which is not supported")
        data = Reader(tensor.pop("data")).array(tuple(tensor["shape"]), onp.dtype(code))
        arrays[name] = from_bfloat16(data) if tensor["dtype"] == "BF16" else data
    return arrays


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
            file.write(part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes())
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def _read_mxnet(content: bytes, keep_sparse: bool) -> list[Data] | dict[str, Data]:
    reader = _ArrayReader(content, keep_sparse)
    arrays: list[Any] = [reader.next_array() for _ in range(reader.numbers("Q", 3)[2])]
    names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(reader.number("Q"))]
    if names and len(names) != len(arrays):
        raise FormatError(f"it has {len(names)} names for {len(arrays)} arrays")
    return by_name(zip(names, arrays, strict=True)) if names else arrays


class _ArrayReader(Reader):
    def __init__(self, content: bytes, keeps_sparse: bool) -> None:
        super().__init__(content)
        self._keeps_sparse = keeps_sparse
        self._allowance = max(_SPARSE_ALLOWANCE, MOST_EXPANSION * len(content))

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
        parts = Compressed(shape, values, tuple(self._values(*kind) for kind in kinds))
        if not self._keeps_sparse:
            return self._expanded(parts)
        if not values.size and storage == _CSR:
            self._spend(shape[:1], INT64.itemsize, shape)
        return _checked(parts)

    def _shape(self) -> Shape | None:
        ndim = self.number("i")
        return None if ndim < 0 else self.numbers("q", ndim)

    def _values(self, flag: int, shape: Shape) -> Data:
        if flag == _BFLOAT16:
            return from_bfloat16(self.array(shape, onp.dtype("<u2")))
        if not 0 <= flag < len(DTYPE_FLAGS):
            raise FormatError(f"an array has the dtype flag {flag}, which is not supported")
        return self.array(shape, onp.dtype(DTYPE_FLAGS[flag]).newbyteorder("<"))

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
