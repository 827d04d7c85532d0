"""One kind of error for every bad file."""

from __future__ import annotations

import gzip
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from minigluon.core.errors import FormatError, MXNetError
from minigluon.core.files import PathLike

_SIGNS_OF_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OverflowError, RuntimeError),
    *(struct.error, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong in parsing into a `FormatError` that names the file."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        cause = str(error) if isinstance(error, MXNetError) else f"it is damaged ({error!r})"
        raise FormatError(f"cannot read '{os.fspath(path)}': {cause}") from error


def check_version(found: int | str, newest: int) -> None:
    if int(found) > newest:
        raise FormatError(
            f"it has format version {found}, and this minigluon reads up to {newest}; "
            "upgrade minigluon"
        )
