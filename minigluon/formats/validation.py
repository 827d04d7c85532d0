"""One kind of error for every bad file, and sizes checked before anything is allocated."""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

import numpy as onp

from minigluon.core.errors import FormatError, MXNetError
from minigluon.core.files import PathLike, open_to_read
from minigluon.core.types import Data, DType, Shape, as_dtype

MOST_AXES = 32
MOST_EXPANSION = 1032  # of stored bytes into values: the best that deflate can do
_CHUNK = 1 << 20  # bytes

SIGNS_OF_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, ArithmeticError, RuntimeError),
    *(SyntaxError, StopIteration, tokenize.TokenError),
    *(struct.error, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong in parsing into a `FormatError` that names the file."""
    try:
        yield
    except SIGNS_OF_DAMAGE as error:
        cause = str(error) if isinstance(error, MXNetError) else f"it is damaged ({error!r})"
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        raise FormatError(f"cannot read '{os.fsdecode(path)}': {cause}") from error


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """A seekable file, for `reading`. What a failed download leaves in its place is refused."""
    with open_to_read(path) as given, reading(path):
        file = given if given.seekable() else io.BytesIO(given.read())
        start = first_bytes(file)
        if not start:
            raise FormatError("it is empty")
        if start.startswith(b"version https://git-lfs"):
            raise FormatError("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
        if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise FormatError("it is a web page; download the raw file")
        yield file


@contextmanager
def content_of(path: PathLike) -> Iterator[bytes]:
    """The bytes of an `opened` file."""
    with opened(path) as file:
        yield file.read()


def first_bytes(file: BinaryIO) -> bytes:
    start = file.read(256)
    file.seek(0)
    return start


def size_of(file: BinaryIO) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def check_version(found: int | str, newest: int) -> None:
    if int(found) > newest:
        raise FormatError(
            f"it has format version {found}, and this minigluon reads up to {newest}; "
            "upgrade minigluon"
        )


def count_elements(shape: Shape) -> int:
    """The size of an array whose shape a file claims."""
    if len(shape) > MOST_AXES:
        raise FormatError(f"an array has {len(shape)} axes; the limit is {MOST_AXES}")
    if min(shape, default=0) < 0:
        raise FormatError(f"an array has the shape {shape}")
    return math.prod(shape)


def by_name(pairs: Iterable[tuple[str, Data]]) -> dict[str, Data]:
    """A dict that has lost nothing: a name may repeat only with the same array."""
    arrays: dict[str, Data] = {}
    for name, data in pairs:
        first = arrays.setdefault(name, data)
        if first is not data and not onp.array_equal(first, data, equal_nan=True):
            raise FormatError(f"it has two different arrays named {name!r}")
    return arrays


def from_bfloat16(bits: Data) -> Data:
    """The float32 values, which are exact: a bfloat16 is the upper half of one."""
    wide = bits.astype(onp.uint32)
    wide <<= 16
    return wide.view(onp.float32)


def write_values(write: Callable[[Any], object], data: Data) -> None:
    """Give `write` the bytes in row-major order and little-endian, some rows at a time."""
    rows = onp.atleast_1d(data)
    step = max(1, _CHUNK * len(rows) // max(1, rows.nbytes))
    for start in range(0, len(rows), step):
        part = onp.ascontiguousarray(rows[start : start + step], data.dtype.newbyteorder("<"))
        write(part.reshape(-1).view(onp.uint8).data)


class Reader:
    """Takes little-endian data from a file, once it has seen that so many bytes are `left`."""

    def __init__(self, file: IO[bytes], left: int) -> None:
        self._file, self.left = file, left

    def _expect(self, size: int) -> None:
        if not 0 <= size <= self.left:
            raise FormatError(
                f"it is cut short: {size} more bytes are due, but {self.left} are left"
            )

    def take(self, size: int) -> bytes:
        self._expect(size)
        taken = self._file.read(size)
        if len(taken) < size:
            raise FormatError(f"it is cut short: {size} more bytes are due, but {len(taken)} came")
        self.left -= size
        return taken

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        data = self.take(count * struct.calcsize(code))
        return struct.unpack(f"<{count}{code}", data)

    def number(self, code: str) -> int:
        return self.numbers(code, 1)[0]

    def array(self, shape: Shape, dtype: DType, order: Any = "C") -> Data:
        native = as_dtype(dtype)  # refuses pickled objects
        self._expect(size := count_elements(shape) * dtype.itemsize)
        memory = onp.empty(size, onp.uint8)
        for start in range(0, size, _CHUNK):
            memory.data[start : start + _CHUNK] = self.take(min(_CHUNK, size - start))
        values = memory.view(dtype)
        if dtype.kind == "b":  # any other byte than 0 or 1 would upset the kernels
            values = values.view(onp.uint8)
        return values.reshape(shape, order=order).astype(native, order="C", copy=False)
