"""Opening files. A crash or a full disk while one is written leaves its previous version whole."""

from __future__ import annotations

import io
import os
import platform
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from minigluon.core.errors import MissingFileError

PathLike: TypeAlias = "str | os.PathLike[str]"

_PARTIAL = re.compile(r"\.[0-9a-f]{16}(-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9}))?\.partial")
_LONGEST_PAUSE = 24 * 3600  # seconds, of a writer of which nothing else is known


def mxnet_folder(root: PathLike | None, *names: str) -> Path:
    """Return `root`, or else the folder at `names` under `$MXNET_HOME` or `~/.mxnet`."""
    return Path(root or Path(os.environ.get("MXNET_HOME", "~/.mxnet"), *names)).expanduser()


def is_clutter(name: str) -> bool:
    """Whether an entry of a folder was left there by an archiver, an editor or the system."""
    folders = "__macosx", "__pycache__", "@eadir", "lost+found", "system volume information"
    return name.startswith(".") or name.lower() in (
        *folders,
        "$recycle.bin",
        "thumbs.db",
        "desktop.ini",
    )


def is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a device or an open descriptor, and so cannot be replaced."""
    is_descriptor = re.match(
        r"/dev/(std(out|err)$|fd/)|/proc/self/fd/", os.path.abspath(os.fsdecode(path))
    )
    return bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


class _Unseekable(io.RawIOBase):
    """Hides a stream's position, which a device may report but not keep."""

    def __init__(self, stream: io.FileIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.write(data)


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _has_ended(pid: int) -> bool:
    if os.name == "posix":  # elsewhere the signal would end it
        with suppress(PermissionError):
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return True
    return False


def remove_partial_files(folder: PathLike) -> None:
    """Delete what `replacing` was writing in processes that were killed."""
    with suppress(OSError):
        for found in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            with suppress(OSError):
                path = Path(folder, found[0])
                is_old = time.time() - path.stat().st_mtime > _LONGEST_PAUSE
                if is_old or (found["host"] == _host() and _has_ended(int(found["pid"]))):
                    path.unlink()


def open_to_read(path: PathLike) -> BinaryIO:
    """Open a file that has to exist."""
    try:
        return open(os.fspath(path), "rb")
    except FileNotFoundError as error:
        raise MissingFileError(error.errno, error.strerror, error.filename) from None


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a new file, which atomically replaces `path` if the `with` statement succeeds.

    A pipe or a device is written as it is. Unless the file is `durable`, a power cut could leave
    the new name on an empty file, and the caller has to `remove_partial_files` now and then.
    """
    if is_stream(path):
        with open(path, "ab", buffering=0) as raw, io.BufferedWriter(_Unseekable(raw)) as stream:
            yield stream
        return
    target = os.path.realpath(os.fsdecode(path))
    folder = os.path.dirname(target)
    partial = os.path.join(folder, f".{os.urandom(8).hex()}-{_host()}-{os.getpid()}.partial")
    if durable:
        remove_partial_files(folder)
    try:
        with open(partial, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with suppress(OSError):
            os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(partial, target)
    except OSError as error:
        if error.filename == partial:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            os.remove(partial)
