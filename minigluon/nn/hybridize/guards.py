"""Guards for cached graphs: they notice when something that a trace read has changed."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from minigluon.core import tree
from minigluon.core.state import state
from minigluon.core.storage import Storage

_CONTAINERS = (list, tuple, dict, set, deque)
_UNSET = object()
_latest = [object()]  # a new one for each change to anything watched


class Watched:
    """Counts changes to its attributes, except those that a traced `forward` makes itself."""

    _revision = 0
    _last_change = ""

    def __setattr__(self, name: str, value: object) -> None:
        if state.trace is None and vars(self).get(name, _UNSET) is not value:
            self._touch(name)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._touch(name)

    def _touch(self, attribute: str = "") -> None:
        vars(self).update(_revision=self._revision + 1, _last_change=attribute)
        _latest[0] = object()

    def _report_use(self) -> None:
        """Tell the graph being traced that it depends on this object."""
        if state.trace is not None:
            state.trace.watch(self)

    def _user_attributes(self) -> dict[str, Any]:
        """The attributes that can change without being set, or hold arrays."""
        return {}


class Snapshot:
    """A guard on some objects: their state at one moment, to compare with later.

    It is checked on every call, by when a large model has pushed all of them out of the CPU's
    caches. So the usual case looks at as few as it can, and in loops that run in C.

    The graph itself puts new arrays into the `edited` attributes, so only their fingerprints count.
    Storing an array whose values no graph reads is no change, unless its shape is in `shapes_read`.
    """

    def __init__(
        self, watched: list[Watched], edited: list[tuple[Watched, str]], shapes_read: set[Storage]
    ) -> None:
        self._latest = _latest[0]
        self._revisions = [(each, each._revision) for each in watched]
        shapes_read = {storage for storage in shapes_read if not storage.captured}
        measured = [
            (each, name)
            for each in (watched if shapes_read else ())
            for name, value in each._user_attributes().items()
            if any(array._storage in shapes_read for array in tree.flatten(value)[0])
        ]
        self._fingerprints = [
            (each, name, summary, summary(vars(each)[name]))
            for summary, places in ((_fingerprint, edited), (_types, measured))
            for each, name in places
        ]
        named = [
            (f"{type(each).__name__}.{name}", container)
            for each in watched
            for name, value in each._user_attributes().items()
            if (each, name) not in edited
            for container in _mutable_parts(value)
        ]
        self._named = [(name, container, [*container]) for name, container in named]
        self._containers = [container for _, container in named]
        self._lengths, self._items = [*map(len, self._containers)], [*chain(*self._containers)]

    def change(self) -> str:
        """Name something that has changed since the snapshot, or return an empty string."""
        if (latest := _latest[0]) is not self._latest:
            for each, revision in self._revisions:
                if each._revision != revision:
                    return f"{type(each).__name__}.{each._last_change}".rstrip(".")
            self._latest = latest
        for each, name, summary, fingerprint in self._fingerprints:
            if summary(vars(each)[name]) != fingerprint:
                return f"{type(each).__name__}.{name}"
        lengths, items = [*map(len, self._containers)], chain.from_iterable(self._containers)
        if lengths == self._lengths and all(map(operator.is_, items, self._items)):
            return ""
        changed = (
            name
            for name, now, then in self._named
            if len(now) != len(then) or not all(map(operator.is_, now, then))
        )
        return next(changed, "")


class _ByIdentity:  # noqa: PLW1641 (never hashed)
    """Equal to another if both hold the very same object, or equal numbers or strings."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: Any) -> bool:
        is_plain = type(self.held) is type(other.held) and isinstance(self.held, int | float | str)
        return self.held is other.held or (is_plain and self.held == other.held)


def _fingerprint(value: object) -> object:
    """Summarize what a value's containers hold. Arrays count only if some graph reads them."""
    arrays, structure = tree.flatten([[*part] for part in _mutable_parts(value)], _ByIdentity)
    return structure, [_ByIdentity(x) if x._storage.captured else None for x in arrays]


def _types(value: object) -> object:
    return [array.type for array in tree.flatten(value)[0]]


def _mutable_parts(value: object) -> Iterator[Collection[object]]:
    """The containers in a value whose items can change. A dict is its keys and its values."""
    if isinstance(value, _CONTAINERS):
        parts = (value.keys(), value.values()) if isinstance(value, dict) else (value,)
        yield from () if isinstance(value, tuple) else parts
        for item in parts[-1]:
            if isinstance(item, _CONTAINERS):
                yield from _mutable_parts(item)
