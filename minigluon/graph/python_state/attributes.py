"""Which attributes of a module, a class or an object some code may use."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from types import (
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from minigluon.core.op import Op
from minigluon.graph.python_state.bytecode import Names, nested
from minigluon.graph.source import is_ours


def _special(*names: str) -> set[str]:
    return {f"__{name}__" for name in names}


_COMPARISONS = _special("eq", "ne", "lt", "le", "gt", "ge", "hash")
_OPERATORS = [x.strip("_") for x in operator.__all__] + ["divmod", "round"]
# Methods that run without being named.
_ENTRIES = {"forward", "hybrid_forward", "backward", "formula", "_clipped", "_decayed", "_move"}
_ENTRIES |= _special(*_OPERATORS, *(f"r{name}" for name in _OPERATORS)) - _COMPARISONS
_ENTRIES |= _special("call", "getattr", "getattribute", "get", "set", "missing", "post_init")
_ENTRIES |= _special("enter", "exit", "iter", "next", "reversed", "len", "array")
_ENTRIES |= _special("bool", "int", "float")
# What an instance cannot hide, and the methods of built-in classes.
_UNHIDDEN = (property, GetSetDescriptorType, MethodDescriptorType, WrapperDescriptorType)
_LOOKUPS = _special("getattr", "getitem")


def attributes_of(holder: object) -> Any:
    """Return an object's `__dict__`. Without one, its `__getattr__` may make up anything."""
    with suppress(Exception):
        if isinstance(own := vars(holder), dict | MappingProxyType):
            return own
    return {}


@functools.lru_cache(maxsize=1 << 14)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall("[a-z]+", text.lower()))


@functools.lru_cache(maxsize=1024)
def _named_by(cls: type) -> frozenset[str]:
    members = (
        getattr(x, "fget", x) for x in vars(cls).values() if isinstance(x, FunctionType | property)
    )
    codes = (x.__code__ for x in members if isinstance(x, FunctionType))
    ours = (each for code in codes if is_ours(code.co_filename) for each in nested(code))
    return frozenset(name for code in ours for name in code.co_names)


def is_used_by_library(cls: type, attribute: str) -> bool:
    """Whether minigluon's own code may use this attribute of the instances of a class."""
    return attribute.startswith("_") or any(attribute in x for x in map(_named_by, cls.__mro__))


def _compares(cls: type) -> bool:
    return any(isinstance(vars(cls).get(name), FunctionType) for name in _COMPARISONS)


class AttributeChoice:
    """Chooses attributes by the `names` in the code so far. `is_read` says whose code is read."""

    def __init__(self, names: Names, is_read: Callable[[Any], bool]) -> None:
        self._names, self._is_read = names, is_read
        self._containers: set[str] = set()  # packages whose objects hold the user's values

    def wanted(self, holder: Any, name: str, owner: object) -> set[str]:
        """Choose the attributes to guard, and the absent ones that would hide those of a class."""
        names, own = self._names, attributes_of(holder)
        own = own if owner is None else holder._user_attributes()
        named: set[str] = own.keys() & names.attributes
        named.update(filter(names.spells, own) if names.prefixes else ())
        if isinstance(holder, ModuleType | FunctionType):
            return named | names.optional | self._composed(own)
        named |= own.keys() & _ENTRIES
        if owner is not None:  # a block or a parameter, which notices any attribute that is set
            return named.union(own if names.computes_names else ())
        bases = holder.__mro__[1:-1] if isinstance(holder, type) else type(holder).__mro__[:-1]
        for base in bases:
            inherited = vars(base).keys() & names.attributes | vars(base).keys() & {"forward"}
            named |= {x for x in inherited if not isinstance(vars(base)[x], _UNHIDDEN)}
        named |= names.optional
        if isinstance(holder, type):
            return named | self._composed(own)
        is_whole = names.computes_names or (name in names.compared and any(map(_compares, bases)))
        if is_whole or self._is_opaque(bases):
            members = (item for base in bases for item in vars(base).items())
            slots = (x for x, value in members if isinstance(value, MemberDescriptorType))
            return named.union(own, slots)
        return named

    def _composed(self, own: Any) -> set[str]:
        """Guess at computed names: those that can be put together from the strings in reach."""
        if not self._names.computes_names:
            return set()
        words = frozenset[str]().union(*map(_words, self._names.strings))
        return {x for x in own if not x.startswith("__") and _words(x) <= words}

    def _is_opaque(self, bases: tuple[type, ...]) -> bool:
        """Whether code that is not read may run on an object, and so use any attribute."""
        for base in bases:
            package, own = str(base.__module__).partition(".")[0], vars(base)
            used = own.keys() & self._names.attributes | own.keys() & {"__call__", *_LOOKUPS}
            unread = {name for name in used if self._is_unread(base, own[name])}
            if package != "minigluon" and unread & _LOOKUPS:
                self._containers.add(package)
            if (unread and base is not Op) or package in self._containers:
                return True
        return False

    def _is_unread(self, cls: type, member: object) -> bool:
        function = member.fget if isinstance(member, property) else member
        return isinstance(function, FunctionType) and not all(map(self._is_read, (cls, function)))
