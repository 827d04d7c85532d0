"""The names and attributes that new symbols get from the scopes around them."""

from __future__ import annotations

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping

from minigluon.core.errors import ArgumentError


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


class AttrScope:
    """Inside `with`, new symbols get these attributes, unless they are given others."""

    def __init__(self, **kwargs: str) -> None:
        for name, value in kwargs.items():
            if not isinstance(value, str):
                raise ArgumentError(f"the attribute {name} is {value!r}; expected text")
        self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """Its attributes, and `attr` on top."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> AttrScope:
        _entered.attributes = (*_entered.attributes, scoped_attributes(self._attr))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.attributes = _entered.attributes[:-1]


class _Entered(threading.local):
    managers: tuple[NameManager, ...] = (NameManager(),)
    attributes: tuple[dict[str, str], ...] = ({},)


_entered = _Entered()


def new_name(name: str | None, hint: str) -> str:
    """The name that the current manager gives."""
    return _entered.managers[-1].get(name, hint)


def scoped_attributes(attr: Mapping[str, str] | None) -> dict[str, str]:
    """The attributes of the current scopes, and `attr` on top."""
    return {**_entered.attributes[-1], **(attr or {})}
