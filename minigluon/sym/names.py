"""The names that new symbols get."""

from __future__ import annotations

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator


class NameManager:
    """Numbers the nodes of each kind that have no name. `with` makes it the current one."""

    def __init__(self) -> None:
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        """`name`, or else `hint` and a number."""
        return name or f"{hint}{next(self._counters[hint])}"

    def __enter__(self) -> NameManager:
        _entered.managers = (*_entered.managers, self)
        return self

    def __exit__(self, *error: object) -> None:
        _entered.managers = _entered.managers[:-1]


class Prefix(NameManager):
    """Also puts `prefix` in front of every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Entered(threading.local):
    managers: tuple[NameManager, ...] = (NameManager(),)


_entered = _Entered()


def new_name(name: str | None, hint: str) -> str:
    """The name that the current manager gives."""
    return _entered.managers[-1].get(name, hint)
