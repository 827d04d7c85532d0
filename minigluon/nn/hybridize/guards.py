"""Guards for cached graphs: they notice when something that a trace read has changed."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from minigluon.core import tree
from minigluon.core.state import state
from minigluon.core.storage import Storage
from minigluon.graph.python_state.places import CONTAINERS, StateGuard, parts
from minigluon.graph.python_state.search import PythonState

_UNSET = object()
_latest = [object()]  # a new one for each change to anything watched


class Watched:
    """Counts changes to its attributes, except those that a traced `forward` makes itself."""

    _revision = 0
    _last_change = ""

    def __setattr__(self, name: str, value: object) -> None:
        if state.trace is not None:
            state.trace.note_write(self)
        elif vars(self).get(name, _UNSET) is not value:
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
    """A guard on some objects and on the `python` state: as they were at one moment.

    It is checked on every call, by when a large model has pushed all of them out of the CPU's
    caches. So the usual case looks at as few as it can, and in loops that run in C. It keeps no
    block alive, since a block holds its graphs.

    The graph itself puts new arrays into the `edited` attributes, so only their fingerprints count.
    Storing an array whose values no graph reads is no change, unless its shape is in `shapes_read`.
    """

    def __init__(
        self,
        watched: Sequence[Watched],
        edited: Sequence[tuple[Watched, str]],
        shapes_read: set[Storage],
        python: PythonState,
    ) -> None:
        self._latest = _latest[0]
        self._revisions = [(weakref.ref(each), each._revision) for each in watched]
        shapes_read = {storage for storage in shapes_read if not storage.captured}
        measured = [
            (each, name)
            for each in (watched if shapes_read else ())
            for name, value in each._user_attributes().items()
            if any(array._storage in shapes_read for array in tree.flatten(value)[0])
        ]
        self._fingerprints = [
            (weakref.ref(each), name, summary, summary(vars(each)[name]))
            for summary, places in ((_fingerprint, edited), (_types, measured))
            for each, name in places
        ]
        containers = [
            (f"{type(each).__name__}.{name}", container)
            for each in watched
            for name, value in each._user_attributes().items()
            if (each, name) not in edited and not python.is_tally(name)
            for container in _containers(value)
        ]
        owners = {*map(id, watched)}
        outside = [place for place in python.guarded() if id(place.owner) not in owners]
        self._state = StateGuard(outside, containers) if outside or containers else None

    def change(self) -> str:
        """Name something that has changed since the snapshot, or return an empty string."""
        if (latest := _latest[0]) is not self._latest:
            for reference, revision in self._revisions:
                if (each := reference()) is None:
                    return "a block or parameter"
                if each._revision != revision:
                    return f"{type(each).__name__}.{each._last_change}".rstrip(".")
            self._latest = latest
        for reference, name, summary, fingerprint in self._fingerprints:
            if (each := reference()) is None or summary(vars(each)[name]) != fingerprint:
                return f"{type(each).__name__}.{name}"
        return self._state.change() if self._state else ""


class _ByIdentity:  # noqa: PLW1641 (never hashed)
    """Equal to another if both hold the very same object, or equal numbers or strings."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: Any) -> bool:
        is_plain = type(self.held) is type(other.held) and isinstance(self.held, int | float | str)
        return self.held is other.held or (is_plain and self.held == other.held)


def _fingerprint(value: object) -> object:
    """Summarize what a value's containers hold. Arrays count only if some graph reads them."""
    items = [[*part] for each in _containers(value) for part in parts(each)]
    arrays, structure = tree.flatten(items, _ByIdentity)
    return structure, [_ByIdentity(x) if x._storage.captured else None for x in arrays]


def _types(value: object) -> object:
    return [array.type for array in tree.flatten(value)[0]]


def _containers(value: object) -> Iterator[Any]:
    """The containers in a value whose items can change."""
    if isinstance(value, CONTAINERS):
        yield value
    if isinstance(value, (*CONTAINERS, tuple)):
        for item in parts(value)[-1]:
            yield from _containers(item)
