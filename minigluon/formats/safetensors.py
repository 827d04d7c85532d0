"""The safetensors format: the length of a JSON header, the header, then all the values.

It is read and written one array at a time. Its own library would hold the whole file as well.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from typing import BinaryIO

import numpy as onp

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.types import Data
from minigluon.formats.validation import Reader, from_bfloat16, write_values

_METADATA = "__metadata__"
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
_NAMES = {onp.dtype(code).name: name for name, code in _DTYPES.items()}


def write(file: BinaryIO, arrays: Mapping[str, Data]) -> None:
    if not isinstance(arrays, Mapping) or _METADATA in arrays:
        raise ArgumentError(f"a safetensors file takes a dict of arrays, none named {_METADATA!r}")
    header, end = {}, 0
    for name, data in sorted(arrays.items(), key=lambda item: -item[1].itemsize):  # so all align
        offsets = [end, end := end + data.nbytes]
        header[name] = {
            "dtype": _NAMES[data.dtype.name],
            "shape": data.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(struct.pack("<Q", len(text)) + text)
    for name in header:
        write_values(file.write, arrays[name])


def read(reader: Reader) -> dict[str, Data]:
    try:
        header = json.loads(reader.take(reader.number("Q")))
    except ValueError as error:
        raise FormatError(f"it is a damaged or cut safetensors file ({error})") from None
    header.pop(_METADATA, None)
    arrays, size = {}, reader.left
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if (code := _DTYPES.get(entry["dtype"])) is None:
            raise FormatError(f"{name!r} has the dtype {entry['dtype']}, which is not supported")
        start, data = size - reader.left, reader.array(tuple(entry["shape"]), onp.dtype(code))
        if entry["data_offsets"] != [start, size - reader.left]:
            raise FormatError(f"the offsets of {name!r} do not fit the shapes in its header")
        arrays[name] = from_bfloat16(data) if entry["dtype"] == "BF16" else data
    if reader.left:
        raise FormatError(f"it has {reader.left} bytes that its header does not account for")
    return dict(sorted(arrays.items()))
