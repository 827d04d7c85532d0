"""The cache of compiled kernels on disk. It is optional, so no fault in it is an error.

A file is a checksum of its own name and its code, then the code.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

from minigluon.core.files import remove_partial_files, replacing

MOST_FILES = 20_000  # of a few kB each
_STORES_PER_SWEEP = 1000
_DIGEST_SIZE = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{64}\.o")
_stores = itertools.count()


def cache_folder() -> Path:
    """Where compiled kernels are kept between runs."""
    chosen = os.environ.get("MINIGLUON_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "minigluon")


def has(key: str) -> bool:
    return os.path.exists(_path(key))


def load(key: str) -> bytes | None:
    """The code that was stored under this key, if it is whole."""
    path = _path(key)
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_SIZE] == _checksum(path, stored[_DIGEST_SIZE:]):
            return stored[_DIGEST_SIZE:]
    return None


def store(key: str, code: bytes) -> None:
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if next(_stores) % _STORES_PER_SWEEP == 0:
            sweep(path.parent)
        with replacing(path, durable=False) as file:
            file.write(_checksum(path, code) + code)


def sweep(folder: Path) -> None:
    """Delete the older half if there are too many kernels, as releases and shapes come and go."""
    remove_partial_files(folder)
    names = [*filter(_OURS.fullmatch, os.listdir(folder))]
    if len(names) > MOST_FILES:
        names.sort(key=lambda name: (folder / name).stat().st_mtime)
        for name in names[: -MOST_FILES // 2]:
            (folder / name).unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.o"


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + code).digest()
