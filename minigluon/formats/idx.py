"""The IDX files in which MNIST comes."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.formats.validation import reading

_UNSIGNED_BYTES = b"\0\0\x08"


def read(path: PathLike, ndim: int) -> Data:
    """The bytes in `ndim` dimensions that a file holds, gzipped or not."""
    content = Path(path).read_bytes()
    with reading(path):
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        if not content.startswith(_UNSIGNED_BYTES + bytes([ndim])):
            raise FormatError(
                f"it starts with {content[:4]!r}; expected IDX bytes in {ndim} dimensions"
            )
        shape = struct.unpack_from(f">{ndim}I", content, 4)
        values = onp.frombuffer(content, onp.uint8, offset=4 + 4 * ndim)
        if values.size != math.prod(shape):
            raise FormatError(
                f"it holds {values.size} values; expected {math.prod(shape)} for {shape}"
            )
        return values.reshape(shape)
