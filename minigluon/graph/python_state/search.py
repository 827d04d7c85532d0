"""The search for the places that some code can reach."""

from __future__ import annotations

import builtins
import functools
import io
import os
import random
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.graph.python_state import places
from minigluon.graph.python_state.bytecode import names_in
from minigluon.graph.python_state.places import CONTAINERS, GENERATORS, Place
from minigluon.graph.source import is_ours, shown_line

_ENDS = (*places.PLAIN, ndarray, io.IOBase)
_MEMO = type(functools.lru_cache(int))
# What the functions of a module use in secret.
_HIDDEN = {"random": random.random, "numpy.random": onp.random.rand}
# Methods that run without being named.
_ENTRIES = {"forward", "hybrid_forward", "backward", "formula", "_clipped", "_decayed", "_move"}
_ENTRIES |= {f"__{x}__" for x in ("call", "getattr", "getitem", "iter", "next", "len", "bool")}
_ENTRIES |= {f"__{x}__" for x in ("enter", "exit", "contains", "setitem", "float", "post_init")}
_WRAPPED = "__self__", "__func__", "__wrapped__", "fget", "fset", "func", "args", "keywords"
_INSTALLED = tuple({sysconfig.get_path(x) + os.sep for x in ("stdlib", "purelib", "platlib")})


class PythonState:
    """Finds the state that the code at some roots can reach, and keeps its values.

    It reads all code but that of installed packages, unless they define one of the blocks. An
    attribute counts if any of that code names it. Unless it `is_thorough`, the search enters only
    the blocks that the code names one by one.
    """

    def __init__(self, roots: Iterable[object], *, is_thorough: bool = True) -> None:
        self.places: list[Place] = []
        self._is_thorough = is_thorough
        self._globals, self._attributes, self._read, self._added = (set[str]() for _ in range(4))
        self._optional: set[str] = set()
        self._computes_names = False
        self._lines: dict[str, tuple[str, int]] = {}
        self._packages: set[str] = set()
        self._seen: dict[object, object] = {}  # by id; the objects are kept so that ids stay theirs
        self._iterators: list[str] = []
        # Objects with attributes, each with its name, its owner and the attributes already seen.
        self._holders: list[tuple[Any, str, object, set[str]]] = []
        self._pending: list[tuple[Any, str, object]] = []
        self._looked_up, self._names = 0, (0, False)  # so many holders, for these names
        self.extend(roots)

    def extend(self, roots: Iterable[object]) -> None:
        """Search on from more roots, before their code runs."""
        self._follow(roots, "self")
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            names = len(self._attributes) + len(self._optional), self._computes_names
            due = self._holders[self._looked_up if names == self._names else 0 :]
            self._looked_up, self._names = len(self._holders), names
            for holder in due:
                self._look_up(*holder)
        if "next" in self._globals or {"__next__", "send"} & self._attributes:
            self.places += map(places.Stream, self._iterators)
            self._iterators.clear()

    def is_named(self, name: str) -> bool:
        return name in self._lines

    def is_read(self, name: str) -> bool:
        return name in self._read

    def is_tally(self, name: str) -> bool:
        """Whether the code only adds to this, as to a counter or a log. No result depends on it."""
        return name in self._added and name not in self._read

    def line_of(self, name: str) -> str:
        """Say where the code writes to a name, or else uses it."""
        return shown_line(*self._lines[name]) if name in self._lines else "forward"

    def guarded(self) -> Iterator[Place]:
        return (x for x in self.places if x.is_guarded and not self.is_tally(x.name))

    def changes(self) -> list[Place]:
        """List the places that have changed. An object counts if a change is not a tally's."""
        changed = [place for place in self.places if place.has_changed()]
        return [x for x in changed if not (type(x) is places.Attributes and self._has_tallied(x))]

    def _has_tallied(self, place: places.Attributes) -> bool:
        old, new = ({*each.keys()} for each in (place.before, place.container))
        changed = (x for x in old if place.before[x] is not place.container.get(x))
        return old == new and all(map(self.is_tally, changed))

    # Whose code it is

    def _is_users(self, thing: Any) -> bool:
        """Whether the code of a module, class or function is to be read."""
        if isinstance(thing, FunctionType):
            module, file = thing.__globals__.get("__name__"), thing.__code__.co_filename
        else:
            module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
            file = getattr(sys.modules.get(module), "__file__", None) or "<none>"
        package = (module or "").partition(".")[0]
        if package == "__main__":  # whose file is a tool's, in a script that cProfile or pdb runs
            return True
        if is_ours(file) or (package in sys.stdlib_module_names and file.startswith("<")):
            return False
        is_installed = file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file
        return not is_installed or package in self._packages

    # Objects

    def _is_new(self, key: object, kept: object = None) -> bool:
        is_new = key not in self._seen
        self._seen.setdefault(key, kept)
        return is_new

    def _follow(self, values: Iterable[object], name: str, owner: object = None) -> None:
        self._pending += [(value, name, owner) for value in values]

    def _add(self, place: Place) -> None:
        self._follow([place.before], place.name, place.owner)
        self.places.append(place)

    def _visit(self, value: Any, name: str, owner: object) -> None:
        kind = type(value)
        if issubclass(kind, _ENDS) or not self._is_new(id(value), value):
            return
        if issubclass(kind, GENERATORS):
            is_opaque = issubclass(kind, random.SystemRandom)
            self.places.append(places.Stream(name) if is_opaque else places.Draws(name, value))
        elif issubclass(kind, onp.ndarray):
            self.places += [] if value.dtype.hasobject else [places.array_place(name, value)]
        elif kind is FunctionType:
            self._visit_function(value, name)
        elif issubclass(kind, ModuleType):
            self._follow([_HIDDEN.get(value.__name__)], "random")
            self._holders.append((value, name, None, set()))
        elif issubclass(kind, type):
            self._visit_class(value)
            self._follow((vars(base).get("__init__") for base in value.__mro__), name)
        elif not hasattr(kind, "_user_attributes"):
            self._visit_object(value, name, owner)
        elif _is_block(value):  # and not a parameter
            self._visit_block(value, name)

    def _visit_block(self, block: Any, name: str) -> None:
        if self._is_new((type(block), "block")):
            self._packages.update(x.__module__.partition(".")[0] for x in type(block).__mro__[:-1])
            self._visit_class(type(block))
        self._holders.append((block, name, block, set()))
        if self._is_thorough:
            self._follow(block._children.values(), name)
        if not self._is_users(type(block)):  # it may call a function that it was given
            self._follow(self._entered(filter(callable, vars(block).values())), name, block)

    def _entered(self, values: Iterable[object]) -> Iterable[object]:
        return values if self._is_thorough else [x for x in values if not _is_block(x)]

    def _visit_object(self, value: Any, name: str, owner: object) -> None:
        kind = type(value)
        if value is os.environ:
            self.places.append(places.Items(name, None, vars(value)["_data"]))
            return
        if issubclass(kind, CONTAINERS):
            self.places.append(places.Items(name, owner, value))
        if issubclass(kind, (*CONTAINERS, tuple, frozenset)):
            if len(value) <= places.MOST_ITEMS:
                self._follow(self._entered(places.parts(value)[-1]), name, owner)
        elif hasattr(kind, "__next__"):
            self._iterators.append(name)
        elif callable(value) or hasattr(kind, "__get__"):
            self.places += [places.Memo(name, value)] if kind is _MEMO else []
            for attribute in _WRAPPED:
                with suppress(AttributeError):  # without the object's own `__getattr__`
                    self._follow([object.__getattribute__(value, attribute)], name, owner)
        if kind not in (*CONTAINERS, tuple):
            self._visit_class(kind)
            self._holders.append((value, name, None, set()))
            if self._is_users(kind) or kind.__name__.endswith("Namespace"):
                self.places += [places.Attributes(name, None, _attributes_of(value))]

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if self._is_new((base, "attributes")) and self._is_users(base):
                self._holders.append((base, base.__name__, None, set()))

    def _visit_function(self, function: FunctionType, name: str) -> None:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._is_users(function):  # it may wrap one that is
            self._follow(filter(callable, map(places.content_of, cells.values())), name)
            self._follow([os.environ] * (function is os.getenv), name)
            return
        names = names_in(code, code.co_filename)
        self._globals |= names.globals
        self._attributes |= names.attributes
        self._optional |= names.optional
        self._read |= names.read
        self._added |= names.added
        self._computes_names |= names.computes_names
        self._lines |= {
            x: line for x, line in names.lines.items() if x in names.written or x not in self._lines
        }
        self._holders += [(function, name, None, set())] if vars(function) else []
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            strict=False,
        )
        for argument, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._follow([value], argument)
        self._follow(map(sys.modules.get, names.imports), name)
        for each in names.globals:
            if each in scope or not hasattr(builtins, each):
                self._add_entry(each, None, scope)
        for each, cell in cells.items():
            if each != "__class__" and self._is_new((id(cell), each), cell):
                self._add(places.cell_place(each, cell))

    # Attributes

    def _add_entry(self, name: str, owner: object, entries: Any, cls: type | None = None) -> None:
        if self._is_new((id(cls or entries), name), entries):
            self._add(places.entry_place(name, owner, entries, cls))

    def _look_up(self, holder: Any, name: str, owner: object, done: set[str]) -> None:
        """Follow those of an object's attributes that the code has come to name."""
        own = _attributes_of(holder)
        if isinstance(holder, ModuleType) and not self._is_users(holder):
            found = {x: own[x] for x in own.keys() & self._attributes - done}
            done.update(found)
            self._pending += [(x, name, None) for name, x in found.items() if _has_state(x)]
            return
        wanted = self._wanted(holder, own, owner) - done
        done |= wanted
        cls = holder if isinstance(holder, type) else None
        for each in sorted(wanted):
            if isinstance(getattr(type(holder), each, None), MemberDescriptorType) and not cls:
                self._add(places.slot_place(each, holder))
            else:
                self._add_entry(each, owner, own, cls)

    def _wanted(self, holder: Any, own: Any, owner: object) -> set[str]:
        """Choose the attributes to guard, and the absent ones that would hide those of a class."""
        if isinstance(holder, ModuleType | FunctionType):
            return self._attributes & own.keys() | self._optional  # type: ignore[no-any-return]
        bases = holder.__mro__[1:-1] if isinstance(holder, type) else type(holder).__mro__[:-1]
        named: set[str] = own.keys() & self._attributes | own.keys() & _ENTRIES
        if owner is not None:  # a block, which notices any attribute that is set
            return named | (holder._user_attributes().keys() if self._computes_names else set())
        inherited = {
            x: vars(base)[x] for base in bases for x in vars(base).keys() & self._attributes
        }
        named |= {x for x, value in inherited.items() if _is_data(value)} | self._optional
        is_opaque = any(
            isinstance(value, FunctionType | property)
            and not self._is_users(getattr(value, "fget", value))
            for value in inherited.values()
        )
        if not isinstance(holder, type) and (is_opaque or self._computes_names):
            return named.union(own)
        return named


def _is_block(value: object) -> bool:
    return hasattr(type(value), "_walk_blocks")


def _is_data(value: object) -> bool:
    """Whether an attribute of a class is a value or a slot, and not a method or a property."""
    return isinstance(value, MemberDescriptorType) or not hasattr(type(value), "__get__")


def _has_state(value: object) -> bool:
    """Whether an attribute of an installed module leads to state that can be compared."""
    draws = callable(value) and isinstance(getattr(value, "__self__", None), GENERATORS)
    return draws or isinstance(value, ModuleType) or value is os.environ or value is os.getenv


def _attributes_of(holder: object) -> Any:
    try:
        return vars(holder)
    except TypeError:
        return {}
