"""Noticing that something which a cached graph was traced from has changed."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator
from typing import Any

from minigluon.core.state import state

_CONTAINERS = (list, tuple, dict, set, deque)
_UNSET = object()


class Watched:
    """Counts changes to its attributes, except those that a traced `forward` makes itself."""

    _revision = 0
    _last_change = ""

    def __setattr__(self, name: str, value: Any) -> None:
        if state.trace is None and vars(self).get(name, _UNSET) is not value:
            self._touch(name)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._touch(name)

    def _touch(self, attribute: str = "") -> None:
        vars(self).update(_revision=self._revision + 1, _last_change=attribute)

    def _report_use(self) -> None:
        """Tell the graph being traced that it depends on this object."""
        if state.trace is not None:
            state.trace.watch(self)

    def _user_attributes(self) -> dict[str, Any]:
        """The attributes that can change without being set, or hold arrays."""
        return {}


class Snapshot:
    """The state of some objects at one moment."""

    def __init__(self, watched: list[Watched]) -> None:
        self._watched = watched
        self._revisions = [each._revision for each in watched]
        self._containers = [
            (f"{type(each).__name__}.{name}", value, list(_contents(value)))
            for each in watched
            for name, value in each._user_attributes().items()
            if _is_mutable(value)
        ]

    def change(self) -> str:
        """Something that has changed since, or an empty string."""
        if [each._revision for each in self._watched] != self._revisions:
            each = next(
                x
                for x, then in zip(self._watched, self._revisions, strict=True)
                if x._revision != then
            )
            return f"{type(each).__name__}.{each._last_change}".rstrip(".")
        for name, container, before in self._containers:
            now = list(_contents(container))
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return name
        return ""


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, _CONTAINERS)


def _contents(container: Any) -> Iterator[Any]:
    for item in (*container, *container.values()) if isinstance(container, dict) else container:
        yield item
        if isinstance(item, _CONTAINERS) and _is_mutable(item):
            yield from _contents(item)
            yield _UNSET  # marks the end, so that moving an item between lists is a change
