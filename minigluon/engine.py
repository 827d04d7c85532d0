"""The settings of MXNet's asynchronous engine. They have no effect: operators run when called."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["bulk", "set_bulk_size"]

_settings = {"bulk_size": 0}


def set_bulk_size(size: int) -> int:
    """Return the size that was set before. It has no effect; `hybridize` joins operators."""
    before, _settings["bulk_size"] = _settings["bulk_size"], size
    return before


@contextmanager
def bulk(size: int) -> Iterator[None]:
    """A scope with this `set_bulk_size`, which has no effect."""
    before = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(before)
