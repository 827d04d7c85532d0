"""Files of arrays: MXNet's own layout, NumPy's npy and npz, and safetensors.

Reading tells them apart by their first bytes. Writing picks safetensors by the file's name.
"""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as onp
from numpy.lib import format as npy

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import Data
from minigluon.formats.mxnet.arrays import MAGIC, read, write
from minigluon.formats.validation import (
    MOST_EXPANSION,
    Reader,
    by_name,
    content_of,
    from_bfloat16,
    reading,
)

_SAFETENSORS_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


def save_mxnet(path: PathLike, arrays: Mapping[str, Data] | list[Data]) -> None:
    """Write the layout that both MXNet 1.x and 2.0 import."""
    with replacing(path) as file:
        write(file, arrays)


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


def save(path: PathLike, arrays: Any, usual: Callable[[PathLike, Any], None] = save_npz) -> None:
    """As safetensors if the name ends in `.safetensors`, and otherwise in the `usual` way."""
    chosen = os.fsdecode(path).lower().endswith(".safetensors")
    (save_safetensors if chosen else usual)(path, arrays)


def load(path: PathLike) -> Data | list[Data] | dict[str, Data]:
    """One array, a list of them or a dict, whichever was saved."""
    with content_of(path) as content:
        # safetensors has no magic: its first bytes are a length, which may look like any other.
        if content[4:9] == b"\0\0\0\0{":
            return _read_safetensors(content)
        if content.startswith(b"PK"):
            return read_npz(content)
        if content.startswith(npy.MAGIC_PREFIX):
            return read_npy(content)
        if content.startswith(MAGIC):
            return read(content)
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
