"""Writing files so that a crash or a full disk leaves the previous version whole."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def mxnet_folder(root: PathLike | None, *names: str) -> Path:
    """Return `root`, or else the folder at `names` under `$MXNET_HOME` or `~/.mxnet`."""
    return Path(root or Path(os.environ.get("MXNET_HOME", "~/.mxnet"), *names)).expanduser()


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a new file, which atomically replaces `path` if the `with` statement succeeds.

    Unless it is `durable`, a power cut could leave the new name on an empty file.
    """
    target = os.path.realpath(os.fsdecode(path))
    partial = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.partial")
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
