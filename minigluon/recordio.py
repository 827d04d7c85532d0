"""Reading and writing RecordIO files, which formats/recordio.py describes."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import IO, Any

import numpy as onp

from minigluon.core.errors import MXNetError, check_choice
from minigluon.core.files import PathLike, open_to_read
from minigluon.core.types import Data
from minigluon.formats import images, recordio
from minigluon.formats.recordio import IRHeader, pack, unpack

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]


class MXRecordIO:
    """A file of records, opened to read (`flag` "r") or to write ("w") one after another.

    A reader may be pickled or used after a fork. A writer is complete once it is closed.
    """

    is_open = False

    def __init__(self, uri: PathLike, flag: str) -> None:
        check_choice("flag", flag, "r", "w")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self._path = os.path.abspath(uri)
        self.open()

    def open(self) -> None:
        """Start at the beginning. A writer empties its file."""
        self.close()
        if self.writable:
            self._records = open(self._path, "wb")  # noqa: SIM115 (until close)
        else:
            open_to_read(self._path).close()
        self._offset, self.is_open = 0, True

    def reset(self) -> None:
        """The same as `open`."""
        self.open()

    def close(self) -> None:
        """Finish the file."""
        was_open, self.is_open = self.is_open, False
        if was_open and self.writable:
            self._records.close()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _expect(self, flag: str) -> None:
        if not self.is_open:
            raise MXNetError(f"'{self.uri}' is closed")
        if flag != self.flag:
            raise MXNetError(f"'{self.uri}' was opened with {self.flag!r}; this needs {flag!r}")

    def write(self, buf: bytes | str) -> None:
        """Append a record. Text is written as UTF-8."""
        self._expect("w")
        record = buf.encode() if isinstance(buf, str) else memoryview(buf).tobytes()
        self._offset += self._records.write(recordio.encode_record(record))

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._expect("r")
        found = recordio.read_record(self._path, self._offset)
        if found is None:
            return None
        record, self._offset = found
        return record

    def tell(self) -> int:
        """The offset in bytes of the next record."""
        return self._offset


class MXIndexedRecordIO(MXRecordIO):
    """A file of records with an index, which finds them by keys of `key_type`.

    `keys` lists those in order, and `idx` maps them to offsets.
    """

    _index: IO[str] | None = None

    def __init__(
        self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.path.abspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        if self.writable:
            self._index = open(self.idx_path, "w", encoding="utf-8", newline="\n")  # noqa: SIM115
            entries = []
        else:
            entries = recordio.read_index(self.idx_path, self._path, self.key_type)
        self.keys, self.idx = [key for key, _ in entries], dict(entries)

    def close(self) -> None:
        super().close()
        if self._index is not None:
            self._index.close()

    def _offset_of(self, key: Any) -> int:
        self._expect("r")
        if key not in self.idx:
            raise KeyError(f"'{self.idx_path}' has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next one that `read` gives."""
        self._offset = self._offset_of(idx)

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key. Several threads may call it at once."""
        record, self._offset = recordio.read_indexed_record(self._path, self._offset_of(idx))
        return record

    def write_idx(self, idx: Any, buf: bytes | str) -> None:
        """Append a record under this key."""
        key, offset = self.key_type(idx), self._offset
        line = recordio.index_line(key, offset)
        self.write(buf)
        assert self._index is not None
        self._index.write(line)
        self.keys.append(key)
        self.idx[key] = offset


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record with a uint8 image, gray or in OpenCV's order BGR, encoded as ".jpg" or ".png".

    `quality` is 0-100 for JPEG; for PNG it is the level of compression, 9 at most.
    """
    pixels = images.swap_red_and_blue(onp.atleast_3d(onp.asarray(img)))
    return pack(header, images.encode(pixels, img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Data]:
    """A record's header and its image in NumPy: BGR (`iscolor` 1), gray (0) or as stored (-1)."""
    header, content = unpack(s)
    pixels = images.swap_red_and_blue(images.decode(content, iscolor))
    return header, images.without_lone_channel(pixels)
