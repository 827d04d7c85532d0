"""Pieces of Python state, each with the value that it had, and guards on them."""

from __future__ import annotations

import array as typed
import functools
import gc
import itertools
import operator
import pickle
import random
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import CellType
from typing import Any

import numpy as onp
import numpy.random

ABSENT = object()
PLAIN = (int, float, complex, str, bytes, type(None), onp.generic)
CONTAINERS = (list, dict, set, deque)
GENERATORS = (random.Random, onp.random.RandomState, onp.random.Generator)
MOST_ITEMS = 1 << 12  # of a container that is compared item by item
_MOST_BYTES = 1 << 20  # of a NumPy array that is compared whole


def parts(container: Any) -> Sequence[Collection[object]]:
    return (container.keys(), container.values()) if isinstance(container, dict) else (container,)


def is_same(first: Any, second: Any, by_value: tuple[type, ...] = (tuple,)) -> bool:
    """Compare numbers, strings and the containers `by_value` by value, and the rest by identity."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, by_value):
        old, new = ([*itertools.chain(*parts(each))] for each in (first, second))
        return len(old) == len(new) and all(map(is_same, old, new, itertools.repeat(by_value)))
    return isinstance(first, PLAIN) and pickle.dumps(first) == pickle.dumps(second)


class Place:
    """A variable or an attribute, or else a summary of what an object holds.

    Attributes:
        name: That by which the code reaches it.
        owner: The block in whose attributes it lies, if any.
        before: What `read` gave when the place was found.
    """

    is_guarded = True  # a graph holds only while it stays the same

    def __init__(
        self,
        name: str,
        owner: object,
        read: Callable[[], Any],
        write: Callable[[Any], object] = lambda _: None,
    ) -> None:
        self.name, self.owner, self.read, self._write = name, owner, read, write
        self.before = read()

    def has_changed(self) -> bool:
        return not is_same(self.read(), self.before, (tuple, *CONTAINERS))

    def undo(self) -> None:
        self._write(self.before)

    def added(self) -> Iterable[object]:
        """Return the objects that a change has left here."""
        return [self.read()]


class Items(Place):
    """The items of a list, a dict, a set or a deque."""

    def __init__(self, name: str, owner: object, container: Any) -> None:
        self.container = container
        copy = dict if isinstance(container, dict) else list
        super().__init__(name, owner, functools.partial(copy, container), self._refill)

    def _refill(self, items: Any) -> None:
        self.container.clear()
        is_sequence = isinstance(self.container, list | deque)
        (self.container.extend if is_sequence else self.container.update)(items)

    def has_changed(self) -> bool:
        return not is_same(self.read(), self.before, (tuple, type(self.before)))

    def added(self) -> Iterable[object]:
        old = {*map(id, itertools.chain(*parts(self.before)))}
        return [x for x in itertools.chain(*parts(self.container)) if id(x) not in old]


class Attributes(Items):
    """All attributes of an object. Those that the code names have places of their own too."""

    is_guarded = False


class Draws(Place):
    """The position of a random generator, which other code may move between calls."""

    is_guarded = False

    def __init__(self, name: str, generator: Any) -> None:
        self.generator = generator
        get: Callable[[], Any]
        put: Callable[[Any], object]
        if isinstance(generator, onp.random.Generator):
            bits = generator.bit_generator
            get, put = lambda: bits.state, functools.partial(setattr, bits, "state")
        elif isinstance(generator, random.Random):
            get, put = generator.getstate, generator.setstate
        else:
            get, put = generator.get_state, generator.set_state
        super().__init__(name, None, lambda: pickle.dumps(get()), lambda x: put(pickle.loads(x)))


class Stream(Place):
    """An iterator, a clock or the like, which cannot be compared. It counts as used."""

    is_guarded = False

    def __init__(self, name: str) -> None:
        super().__init__(name, None, object)


class Memo(Place):
    """The results that an `lru_cache` keeps. Only traced values among them matter."""

    is_guarded = False

    def __init__(self, name: str, function: Any) -> None:
        self._function = function
        misses, clear = lambda: function.cache_info().misses, lambda _: function.cache_clear()
        super().__init__(name, None, misses, clear)

    def added(self) -> Iterable[object]:
        return [self._function]

    def results(self) -> list[object]:
        """List those that may be settings, which the program could change afterwards."""
        held = gc.get_referents(self._function)  # with a dict of them, if there is no limit
        found = (x for each in held for x in (each.values() if type(each) is dict else [each]))
        return [x for x in found if isinstance(x, dict | list) or hasattr(x, "__dict__")]


def array_place(name: str, array: Any) -> Place:
    """The values of a NumPy array; of a large one, an evenly spaced sample."""
    step = 1 if array.nbytes <= _MOST_BYTES else array.size // MOST_ITEMS | 1
    if array.dtype.hasobject:
        put = functools.partial(array.flat.__setitem__, slice(None, None, step))
        return Place(name, None, lambda: (*array.flat[::step],), put)

    def read() -> bytes:
        values: bytes = (array if step == 1 else array.flat[::step]).tobytes()
        return values

    def write(before: bytes) -> None:
        array.flat[::step] = onp.frombuffer(before, array.dtype)

    return Place(name, None, read, write)


def buffer_place(name: str, buffer: Any) -> Place:
    """The bytes of an `array.array`, or of a number that processes share."""

    def write(before: bytes) -> None:
        if isinstance(buffer, bytearray | typed.array):
            del buffer[:]
            (buffer.frombytes if isinstance(buffer, typed.array) else buffer.extend)(before)
        else:
            memoryview(buffer).cast("B")[:] = before

    return Place(name, None, functools.partial(bytes, buffer), write)


def context_place(name: str, variable: ContextVar[object]) -> Place:
    def read() -> object:
        with suppress(LookupError):
            return variable.get()
        return ABSENT

    return Place(name, None, read, variable.set)


def entry_place(name: str, owner: object, entries: Any, cls: type | None = None) -> Place:
    """A key of the dictionary of a module, an object or the class `cls`."""

    def write(value: object) -> None:
        if cls is not None:
            _set(cls, name, value)
        elif value is ABSENT:
            entries.pop(name, None)  # undoing all of the object's attributes may have done it
        else:
            entries[name] = value

    return Place(name, owner, functools.partial(entries.get, name, ABSENT), write)


def slot_place(name: str, holder: object, attribute: str) -> Place:
    read = functools.partial(getattr, holder, attribute, ABSENT)
    return Place(name, None, read, functools.partial(_set, holder, attribute))


def cell_place(name: str, cell: CellType) -> Place:
    write = functools.partial(_set, cell, "cell_contents")
    return Place(name, None, functools.partial(content_of, cell), write)


def content_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _set(holder: object, name: str, value: object) -> None:
    if value is ABSENT:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


class Contents:
    """A guard on the items of some containers, which is checked in loops that run in C."""

    def __init__(self, named: Iterable[tuple[str, Any]]) -> None:
        self._named = [(name, part, (*part,)) for name, each in named for part in parts(each)]
        self._parts = [part for _, part, _ in self._named]
        self._lengths, self._items = [*map(len, self._parts)], [*itertools.chain(*self._parts)]

    def change(self) -> str:
        """Name a container that has changed, or return an empty string."""
        lengths, items = [*map(len, self._parts)], itertools.chain.from_iterable(self._parts)
        if lengths == self._lengths and all(map(operator.is_, items, self._items)):
            return ""
        return next((name for name, now, then in self._named if not is_same((*now,), then)), "")


class StateGuard:
    """A guard that some places keep the values that they have now, and `containers` their items."""

    def __init__(self, places: Iterable[Place], containers: Iterable[tuple[str, Any]] = ()) -> None:
        named, self._values = [*containers], []
        for place in places:
            if not isinstance(place, Items):
                self._values.append((place.read, place.read(), place.name))
            elif len(place.container) <= MOST_ITEMS:
                named.append((place.name, place.container))
            else:
                self._values.append((place.container.__len__, len(place.container), place.name))
        self._contents = Contents(named) if named else None
        self.containers = [container for _, container in named]

    def change(self) -> str:
        """Name something that has changed, or return an empty string."""
        try:
            for read, value, name in self._values:
                if (now := read()) is not value and not is_same(now, value):
                    return name
        except ReferenceError:
            return name
        return self._contents.change() if self._contents else ""
