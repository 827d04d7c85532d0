"""Guards for cached graphs: they notice when something that a trace read has changed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.state import state
from minigluon.core.storage import Storage
from minigluon.graph.python_state.attributes import is_used_by_library
from minigluon.graph.python_state.bytecode import Names
from minigluon.graph.python_state.places import (
    ABSENT,
    CONTAINERS,
    PLAIN,
    Place,
    StateGuard,
    is_same,
    parts,
    slot_place,
)
from minigluon.graph.python_state.search import PythonState

_PART, _OTHER = object(), object()  # stand for a block or a parameter, and for any other object
_latest = [object()]  # a new one for each change to anything watched


class Watched:
    """Counts changes to its attributes, except those that a traced `forward` makes itself."""

    _revision = 0
    _changed_at: Mapping[str, int] = MappingProxyType({})  # each attribute's latest revision

    def __setattr__(self, name: str, value: object) -> None:
        if state.trace is not None:
            state.trace.note_write(self)
        elif vars(self).get(name, ABSENT) is not value:
            self._touch(name)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._touch(name)

    def _touch(self, attribute: str = "") -> None:
        revision = self._revision + 1
        vars(self).update(_changed_at={**self._changed_at, attribute: revision}, _revision=revision)
        _latest[0] = object()

    def _report_use(self) -> None:
        """Tell the graph being traced that it depends on this object."""
        if state.trace is not None:
            state.trace.watch(self)

    def _user_attributes(self) -> dict[str, Any]:
        """The attributes that can change without being set, or hold arrays."""
        return {}

    def _may_be_read(self, attribute: str, names: Names) -> bool:
        """Whether a trace of code with these names may depend on an attribute."""
        is_named = names.computes_names or names.spells(attribute)
        return is_named or is_used_by_library(type(self), attribute)


class Registry(dict[str, Any]):
    """A block's children or parameters. It counts changes, since programs also edit it directly."""

    revision = 0


def _counted(method: Callable[..., Any]) -> Callable[..., Any]:
    def edit(self: Registry, /, *args: Any, **kwargs: Any) -> Any:
        self.revision += 1
        _latest[0] = object()
        return method(self, *args, **kwargs)

    return edit


for _name in (
    "__setitem__",
    "__delitem__",
    "__ior__",
    "clear",
    "pop",
    "popitem",
    "setdefault",
    "update",
):
    setattr(Registry, _name, _counted(getattr(dict, _name)))


class _Revision:
    """A guard on the attributes of a block or a parameter, which looks at those that were set."""

    __slots__ = ("_values", "number", "reference")

    def __init__(self, watched: Watched) -> None:
        self.reference, self.number = weakref.ref(watched), watched._revision
        self._values = {name: _summary(value) for name, value in vars(watched).items()}

    def change(self, watched: Watched, names: Names) -> str:
        number, own = watched._revision, vars(watched)
        for name, revision in watched._changed_at.items():
            if revision <= self.number:
                continue
            was, now = self._values.get(name, ABSENT), _summary(own.get(name, ABSENT))
            if was is _PART or now is _PART or not name:
                return f"{type(watched).__name__}.{name}".rstrip(".")
            is_elsewhere = now is ABSENT and hasattr(type(watched), name)  # in a slot, say
            is_kept = now is not _OTHER and not is_elsewhere and is_same(was, now)
            is_count = type(was) is type(now) is int and names.is_tally(name) and name[0] != "_"
            if not (is_kept or is_count) and watched._may_be_read(name, names):
                return f"{type(watched).__name__}.{name}"
        self.number = number
        return ""


def _summary(value: object) -> object:
    """Return a plain value itself, and for any other a mark that keeps nothing alive."""
    if value is ABSENT or issubclass(type(value), PLAIN):
        return value
    return _PART if isinstance(value, Watched) else _OTHER


class Snapshot:
    """A guard on some objects and on the `python` state: as they were at one moment.

    It is checked on every call, by when a large model has pushed all of them out of the CPU's
    caches. So the usual case looks at as few as it can, and in loops that run in C. It keeps no
    block alive, since a block holds its graphs.

    The graph itself puts new arrays into the `edited` attributes, so only their fingerprints count.
    Storing an array whose values no graph reads is no change, unless its shape is in `shapes_read`.
    The `temporary` objects are those that `forward` makes anew in each call.
    """

    def __init__(
        self,
        watched: Sequence[Watched],
        edited: Sequence[tuple[Watched, str]],
        shapes_read: set[Storage],
        python: PythonState,
        temporary: Sequence[Watched],
    ) -> None:
        owners, dropped = {*map(id, watched)}, {*map(id, temporary)}
        watched = [each for each in watched if id(each) not in dropped]
        self._latest = _latest[0]
        self._revisions, self._names = [*map(_Revision, watched)], python.names
        self._registries = [
            (weakref.ref(value), value.revision, f"{type(each).__name__}.{name}")
            for each in watched
            for name, value in vars(each).items()
            if type(value) is Registry
        ]
        shapes_read = {storage for storage in shapes_read if not storage.captured}
        measured = [
            (each, name)
            for each in (watched if shapes_read else ())
            for name, value in each._user_attributes().items()
            if any(array._storage in shapes_read for array in tree.flatten(value)[0])
        ]
        self._fingerprints = [
            (weakref.ref(each), name, summary, summary(vars(each)[name]))
            for summary, attributes in ((_fingerprint, edited), (_types, measured))
            for each, name in attributes
        ]
        exempt = {(id(place.owner), place.name) for place in (*python.tallies(), *python.tables)}
        containers = [
            (f"{type(each).__name__}.{name}", container)
            for each in watched
            for name, value in each._user_attributes().items()
            if isinstance(value, (*CONTAINERS, tuple)) and each._may_be_read(name, python.names)
            if (each, name) not in edited and (id(each), name) not in exempt
            for container in _containers(value)
        ]
        guarded = [place for place in python.guarded() if id(place.owner) not in dropped]
        places = [place for place in guarded if id(place.owner) not in owners]
        places += [  # which `vars(block).update` would change unnoticed
            slot_place(x.name, weakref.proxy(x.owner), x.name)
            for x in guarded
            if type(x) is Place and id(x.owner) in owners and issubclass(type(x.before), PLAIN)
            if x.name in python.names.read and x.read() is x.before
        ]
        self._state = StateGuard(places, containers) if places or containers else None
        self.identified = [  # for each array that the code compares by `is`, a way to get it
            x.read if x.owner is None else slot_place(x.name, weakref.proxy(x.owner), x.name).read
            for x in guarded
            if x.name in python.names.identified and type(x) is Place
            if x.before is None or isinstance(x.before, ndarray)
        ]

    def holds_any(self, values: Iterable[object]) -> bool:
        """Whether the code reaches one of these containers, or `identified` arrays, by itself."""
        held = (
            *(read() for read in self.identified),
            *(self._state.containers if self._state else ()),
        )
        return not {*map(id, held)}.isdisjoint(map(id, values))

    def change(self) -> str:
        """Name something that has changed since the snapshot, or return an empty string."""
        if (latest := _latest[0]) is not self._latest:
            for revision in self._revisions:
                if (each := revision.reference()) is None:
                    return "a block or parameter"
                if each._revision != revision.number and (
                    name := revision.change(each, self._names)
                ):
                    return name
            for held, number, name in self._registries:
                if (registry := held()) is None or registry.revision != number:
                    return name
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
