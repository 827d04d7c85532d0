"""RecordIO: byte strings one after another. All numbers are little-endian.

    file    = part*
    part    = u32 0xCED7230A, u32 (kind << 29 | length), `length` bytes, zeros to a multiple of 4
    kind    = 0 a whole record | 1 its first part | 2 a middle part | 3 its last part

A record is cut wherever it holds the magic number at a multiple of four bytes, and the reader puts
the number back. So a program can start anywhere in a file and find the next part.

An index (.idx) is text, with a line `key TAB offset` for each record.

A record of a dataset starts with `u32 count, f32 label, u64 id, u64 id2`. If `count` is not 0, that
many f32 labels follow in place of `label`. The rest is the payload, usually an encoded image.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as onp

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike, open_to_read
from minigluon.formats.image_lists import read_rows
from minigluon.formats.validation import reading

_MAGIC = 0xCED7230A
_PART = struct.Struct("<II")
_HEADER = struct.Struct("<IfQQ")
_LABEL = onp.dtype("<f4")
_TOO_LONG = 1 << 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def encode_record(record: bytes) -> bytes:
    """A record as it stands in a file."""
    if len(record) >= _TOO_LONG:
        raise ArgumentError(f"the record has {len(record)} bytes; RecordIO holds less than 512 MiB")
    cuts = (4 * onp.flatnonzero(onp.frombuffer(record, "<u4", len(record) // 4) == _MAGIC)).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    starts, stops = [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)]
    parts = (
        _PART.pack(_MAGIC, kind * _TOO_LONG + stop - start) + record[start:stop]
        for kind, start, stop in zip(kinds, starts, stops, strict=True)
    )
    return b"".join(parts) + bytes(-len(record) % 4)


def read_record(path: PathLike, offset: int) -> tuple[bytes, int] | None:
    """The record at `offset` and the offset of the next one; None at the end of the file.

    Each call opens the file anew, so that threads and forked processes share no position.
    """
    with open_to_read(path) as file, reading(path):
        size = os.fstat(file.fileno()).st_size
        if offset == size:
            return None
        file.seek(offset)
        kind, part = _read_part(file, size, _WHOLE, _FIRST)
        parts = [part]
        while kind in (_FIRST, _MIDDLE):
            kind, part = _read_part(file, size, _MIDDLE, _LAST)
            parts.append(part)
        return _MAGIC.to_bytes(4, "little").join(parts), file.tell()


def read_indexed_record(path: PathLike, offset: int) -> tuple[bytes, int]:
    """As `read_record`, where an index has promised one."""
    found = read_record(path, offset)
    if found is None:
        raise FormatError(f"cannot read '{path}': it ends at byte {offset}, but its index goes on")
    return found


def _read_part(file: BinaryIO, size: int, *kinds: int) -> tuple[int, bytes]:
    start = file.tell()
    if start + _PART.size > size:
        raise FormatError(f"it ends at byte {size}; expected a record at byte {start}")
    magic, word = _PART.unpack(file.read(_PART.size))
    kind, length = divmod(word, _TOO_LONG)
    if magic != _MAGIC or kind not in kinds:
        raise FormatError(
            f"no record starts at byte {start}: it is not RecordIO, is damaged, or does not "
            "belong to its index"
        )
    padded = length + -length % 4
    if file.tell() + padded > size:
        raise FormatError(f"it ends at byte {size}, inside a record of {length} bytes at {start}")
    return kind, file.read(padded)[:length]


def read_index(
    path: PathLike, records: PathLike, key_type: Callable[[str], Any]
) -> list[tuple[Any, int]]:
    """The keys and offsets in the index of the file `records`."""

    def parse(fields: list[str]) -> tuple[Any, int]:
        key, offset = fields
        if not 0 <= int(offset) < 2**63:
            raise ValueError(offset)
        return key_type(key), int(offset)

    entries = read_rows(path, parse, "a key and an offset in bytes")
    if not entries and os.path.getsize(records):
        raise FormatError(f"'{path}' is empty, but '{records}' is not; was its writer closed?")
    return entries


def index_line(key: Any, offset: int) -> str:
    """The line of an index for one record."""
    text = str(key)
    if text != text.strip() or not text.isprintable():
        raise ArgumentError(f"the key {text!r} has tabs, line breaks or spaces at its ends")
    return f"{text}\t{offset}\n"


class IRHeader(NamedTuple):
    """What precedes a payload. `flag` is the number of labels, or 0 if `label` is one number."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record made of an `IRHeader`, whose `flag` is worked out from its label, and a payload."""
    _, label, *ids = IRHeader(*header)
    labels = onp.asarray(label, _LABEL)
    if not labels.size:
        raise ArgumentError("the label is empty, which a record would give back as 0")
    try:
        if labels.ndim == 0:
            return _HEADER.pack(0, labels, *ids) + s
        return _HEADER.pack(labels.size, 0, *ids) + labels.tobytes() + s
    except struct.error:
        raise ArgumentError(f"id and id2 are {ids}; expected integers from 0 to 2**64") from None


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the payload that `pack` was given."""
    count = int.from_bytes(s[:4], "little")
    end = _HEADER.size + _LABEL.itemsize * count
    if len(s) < end:
        raise FormatError(
            f"the record has {len(s)} bytes, too few for its header; was it made with pack()?"
        )
    header = IRHeader(*_HEADER.unpack_from(s))
    if count:
        header = header._replace(label=onp.frombuffer(s, _LABEL, count, _HEADER.size).copy())
    return header, s[end:]
