"""The search for the places that some code can reach."""

from __future__ import annotations

import array
import builtins
import ctypes
import functools
import gc
import importlib.util
import inspect
import io
import itertools
import logging
import operator
import os
import queue
import random
import sys
import sysconfig
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.sizes import Size
from minigluon.graph.python_state import places
from minigluon.graph.python_state.attributes import (
    AttributeChoice,
    attributes_of,
    is_used_by_library,
)
from minigluon.graph.python_state.bytecode import Names, names_in
from minigluon.graph.python_state.places import CONTAINERS, GENERATORS, Place
from minigluon.graph.source import is_ours, shown_line

_ENDS = (*places.PLAIN, Size, ndarray, io.IOBase, logging.Logger)
_MEMO = type(functools.lru_cache(int))
_BUFFERS = (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_LONGEST_NAME = 64
# What the functions of a module use in secret. Any other installed package may use both.
_HIDDEN = {"random": random.random, "numpy.random": onp.random.rand}
_KNOWN_PACKAGES = {*sys.stdlib_module_names, "numpy", "minigluon", "mxnet"}
_WRAPPED = "__self__", "__func__", "__wrapped__", "fget", "fset", "func", "args", "keywords"
_INSTALLED = tuple({sysconfig.get_path(x) + os.sep for x in ("stdlib", "purelib", "platlib")})


class _Packages:
    """Tells the user's code, which is read, from that of installed packages."""

    def __init__(self) -> None:
        self.with_blocks: set[str] = set()
        self.has_foreign = False  # one was met of which nothing is known

    def is_users(self, thing: Any) -> bool:
        """Whether the code of a module, class or function is to be read."""
        if isinstance(thing, FunctionType):
            module, file = thing.__globals__.get("__name__"), thing.__code__.co_filename
        else:
            module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
            file = getattr(sys.modules.get(module), "__file__", None) or "<none>"
        package = str(module).partition(".")[0]  # a Cython class may give a descriptor
        if package == "__main__":  # whose file is a tool's, in a script that cProfile or pdb runs
            return True
        if is_ours(file) or (package in sys.stdlib_module_names and file.startswith("<")):
            return False
        is_installed = file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file
        if not is_installed or package in self.with_blocks:
            return True
        self.has_foreign |= package not in _KNOWN_PACKAGES
        return False


class PythonState:
    """Finds the state that the code at some roots can reach, and keeps its values.

    It reads all code but that of installed packages, unless they define one of the blocks. An
    attribute counts if any of that code names it. Unless it `is_thorough`, the search enters only
    the blocks that the code names one by one.

    Attributes:
        blocks: The blocks and parameters that were found.
        tables: The places of dicts of which only some keys count, each as a place of its own.
        names: Those in all the code that was read.
        exact_types: The classes with which that code compares the `type()` of its variables.
    """

    def __init__(self, roots: Iterable[object], *, is_thorough: bool = True) -> None:
        self.places: list[Place] = []
        self.tables: list[Place] = []
        self.blocks: list[Any] = []
        self.names, self.exact_types = Names(), set[type]()
        self._is_thorough = is_thorough
        self._packages = _Packages()
        self._choice = AttributeChoice(self.names, self._packages.is_users)
        self._seen: dict[object, object] = {}  # by id; the objects are kept so that ids stay theirs
        self._iterators: list[str] = []
        self._classes: list[tuple[type, str]] = []  # of which the code may yet make instances
        # Objects with attributes, each with its name, its owner and the attributes already seen.
        self._holders: list[tuple[Any, str, object, set[str]]] = []
        self._pending: list[tuple[Any, str, object]] = []
        self._looked_up, self._extent = 0, self.names.extent()  # so many holders, for these names
        self.extend(roots)

    def extend(self, roots: Iterable[object]) -> None:
        """Search on from more roots, before their code runs."""
        self._follow(roots, "self")
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            extent = self.names.extent()
            due = self._holders[self._looked_up if extent == self._extent else 0 :]
            self._looked_up, self._extent = len(self._holders), extent
            for holder in due:
                self._look_up(*holder)
            self._follow_constructors()
            self._follow_tables()
            if self._packages.has_foreign and self._is_new("generators"):
                self._follow(_HIDDEN.values(), "random")
        advances = "next" in self.names.globals or {"__next__", "send"} & self.names.attributes
        used = [name for name in self._iterators if advances or name in self.names.read]
        self.places += map(places.Stream, [*used, *self._unseeded()])
        self._iterators = [name for name in self._iterators if name not in used]

    def _unseeded(self) -> Iterator[str]:
        for generator, seed in self.names.seeds:
            is_none = not seed or any(x.name == seed and x.before is None for x in self.places)
            if is_none and self._is_new(("generator", generator)):
                yield generator

    def extend_to_memos(self) -> None:
        """Search on from what the code has left in an `lru_cache`."""
        for memo in [place for place in self.places if isinstance(place, places.Memo)]:
            self.extend(memo.results())

    def has_seen(self, value: object) -> bool:
        return id(value) in self._seen

    def line_of(self, name: str) -> str:
        """Say where the code writes to a name, or else uses it."""
        return shown_line(*self.names.lines[name]) if name in self.names.lines else "forward"

    def tallies(self) -> list[Place]:
        """List the counters and logs that have grown, and on which no result depends."""
        return [x for x in self.places if self.names.is_tally(x.name) and x.has_changed()]

    def guarded(self) -> Iterator[Place]:
        tallies = {*self.tallies()}
        return (x for x in self.places if x.is_guarded and x not in tallies)

    def changes(self) -> list[Place]:
        """List the places that have changed. An object counts if a change is not a tally's."""
        changed = [place for place in self.places if place.has_changed()]
        return [x for x in changed if not (type(x) is places.Attributes and self._has_tallied(x))]

    def _has_tallied(self, place: places.Attributes) -> bool:
        old, new = ({*each.keys()} for each in (place.before, place.container))
        changed = (x for x in old if place.before[x] is not place.container.get(x))
        return old == new and all(map(self.names.is_tally, changed))

    # Objects

    def _is_new(self, key: object, kept: object = None) -> bool:
        is_new = key not in self._seen
        self._seen.setdefault(key, kept)
        return is_new

    def _follow(self, values: Iterable[object], name: str, owner: object = None) -> None:
        self._pending += [(value, name, owner) for value in values]

    def _add(self, place: Place) -> None:
        self.places.append(place)
        is_known = place.owner is not None and is_used_by_library(type(place.owner), place.name)
        if type(place.before) is dict and not is_known:
            self.tables.append(place)
        else:
            self._follow([place.before], place.name, place.owner)

    def _follow_tables(self) -> None:
        """Follow the keys that the code spells out, or else the whole dict."""
        tables, self.tables = self.tables, []
        for table in tables:
            if not (keys := self.names.keys_of(table.name)):
                self._follow([table.before], table.name, table.owner)
                continue
            self.tables.append(table)
            for key in sorted(keys):
                if self._is_new((id(table.before), key)):
                    self.places.append(entry := places.entry_place(key, None, table.before))
                    entry.name = table.name
                    self._follow([entry.before], table.name)

    def _visit(self, value: Any, name: str, owner: object) -> None:
        kind = type(value)
        if kind is str and len(value) <= _LONGEST_NAME:
            self.names.strings.add(value)
        elif issubclass(kind, type):
            self._classes.append((value, name))
        if issubclass(kind, _ENDS) or not self._is_new(id(value), value):
            return
        if issubclass(kind, GENERATORS):
            is_opaque = issubclass(kind, random.SystemRandom)
            self.places.append(places.Stream(name) if is_opaque else places.Draws(name, value))
        elif issubclass(kind, onp.ndarray):
            self._add(places.array_place(name, value))
        elif issubclass(kind, _BUFFERS):
            self.places.append(places.buffer_place(name, value))
        elif kind is ContextVar:
            self._add(places.context_place(name, value))
        elif issubclass(kind, _VIEWS):
            self._follow(gc.get_referents(value), name, owner)
        elif kind is weakref.ref:
            self._follow([value()], name)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.names.computes_names = True
            self._follow([value.__reduce__()], name)
        elif kind is FunctionType:
            self._visit_function(value, name)
        elif issubclass(kind, ModuleType):
            self._follow([_HIDDEN.get(value.__name__)], "random")
            self._holders.append((value, name, None, set()))
        elif issubclass(kind, type):
            self._visit_class(value)
            self._visit_class(kind)
        elif kind is queue.SimpleQueue:
            self.places.append(Place(name, None, value.qsize))
        elif hasattr(kind, "_user_attributes"):
            self._visit_block(value, name)
        else:
            self._visit_object(value, name, owner)

    def _visit_block(self, block: Any, name: str) -> None:
        """Visit a block or a parameter."""
        if self._is_new((type(block), "block")):
            modules = (base.__module__ for base in type(block).__mro__[:-1])
            self._packages.with_blocks.update(each.partition(".")[0] for each in modules)
            self._visit_class(type(block))
        self.blocks.append(block)
        self._holders.append((block, name, block, set()))
        if not _is_block(block):
            return
        if self._is_thorough:
            self._follow(block._children.values(), name)
        if not self._packages.is_users(type(block)):  # it may call a function that it was given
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
                self._follow(self._entered(itertools.chain(*places.parts(value))), name, owner)
        elif hasattr(kind, "__next__"):
            self._iterators.append(name)
        elif callable(value) or hasattr(kind, "__get__"):
            if kind is _MEMO:
                self.places.append(memo := places.Memo(name, value))
                self._follow(memo.results(), name)
            for attribute in _WRAPPED:
                with suppress(AttributeError):  # without the object's own `__getattr__`
                    self._follow([object.__getattribute__(value, attribute)], name, owner)
        if kind not in (*CONTAINERS, tuple):
            self._visit_class(kind)
            self._holders.append((value, name, None, set()))
            if self._packages.is_users(kind) or kind.__name__.endswith("Namespace"):
                own = attributes_of(value)  # whose length shows an attribute that was absent
                self.places += places.Attributes(name, None, own), Place(name, None, own.__len__)

    def _follow_constructors(self) -> None:
        only_tested, classes = self.names.tested - self.names.read, self._classes
        self._classes = [(cls, name) for cls, name in classes if name in only_tested]
        for cls, name in classes:
            if name not in only_tested:
                made = itertools.product(cls.__mro__[:-1], ("__new__", "__init__"))
                self._follow((vars(base).get(method) for base, method in made), name)

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if self._is_new((base, "attributes")) and self._packages.is_users(base):
                self._holders.append((base, base.__name__, None, set()))

    def _visit_function(self, function: FunctionType, name: str) -> None:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._packages.is_users(function):  # it may wrap one that is
            self._follow(filter(callable, map(places.content_of, cells.values())), name)
            self._follow([vars(function).get("registry")], name)  # of `singledispatch`
            self._follow([os.environ] * (function is os.getenv), name)
            return
        names = names_in(code, code.co_filename)
        self.names.update(names)
        self.places.append(places.slot_place(function.__name__, function, "__code__"))  # reloading
        found = (_resolved(dotted, scope) for dotted in names.exact_types)
        self.exact_types.update(each for each in found if type(each) is type)
        if {"globals", "eval"} & names.globals:
            self._follow([sys.modules.get(scope.get("__name__", ""))], name)
        self._holders += [(function, name, None, set())] if vars(function) else []
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            strict=False,
        )
        for argument, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._follow([value], argument)
        for module, taken in names.imports:
            with suppress(ImportError):  # as the function itself will find
                whole = importlib.util.resolve_name(module, scope.get("__package__"))
                self._add_import(whole, taken)
        for each in names.globals:
            if each in scope or not hasattr(builtins, each):
                self._add_entry(each, None, scope)
            elif not callable(getattr(builtins, each)):  # a program has put it there
                self._add_entry(each, None, vars(builtins))
        for each, cell in cells.items():
            if each != "__class__" and self._is_new((id(cell), each), cell):
                self._add(places.cell_place(each, cell))

    def _add_import(self, name: str, taken: str) -> None:
        """Follow a module. If a trace is the first to import it, that trace has changed state."""
        module = sys.modules.get(name)
        self._follow([module, sys.modules.get(name.partition(".")[0])], name)
        if module is None or (taken and taken not in vars(module)):
            name = name if module is None else f"{name}.{taken}"
            self._add(Place(name, None, functools.partial(sys.modules.get, name)))

    # Attributes

    def _add_entry(self, name: str, owner: object, entries: Any, cls: type | None = None) -> None:
        if self._is_new((id(cls or entries), name), entries):
            self._add(places.entry_place(name, owner, entries, cls))

    def _look_up(self, holder: Any, name: str, owner: object, done: set[str]) -> None:
        """Follow those of an object's attributes that the code has come to name."""
        own = attributes_of(holder)
        if isinstance(holder, ModuleType) and not self._packages.is_users(holder):
            found = {x: own[x] for x in own.keys() & self.names.attributes - done}
            done.update(found)
            self._pending += [(x, name, None) for name, x in found.items() if _has_state(x)]
            return
        wanted = self._choice.wanted(holder, name, owner) - done
        done |= wanted
        cls = holder if isinstance(holder, type) else None
        for each in sorted(wanted):
            if isinstance(getattr(type(holder), each, None), MemberDescriptorType) and not cls:
                self._add(places.slot_place(each, holder, each))
            else:
                self._add_entry(each, owner, own, cls)


def _is_block(value: object) -> bool:
    return hasattr(type(value), "_walk_blocks")


def _resolved(dotted: str, scope: dict[str, Any]) -> object:
    first, *rest = dotted.split(".")
    found = scope.get(first, vars(builtins).get(first))
    return functools.reduce(lambda x, name: inspect.getattr_static(x, name, None), rest, found)


def _has_state(value: object) -> bool:
    """Whether an attribute of an installed module leads to state that can be compared."""
    draws = callable(value) and isinstance(getattr(value, "__self__", None), GENERATORS)
    return draws or isinstance(value, ModuleType) or value is os.environ or value is os.getenv
