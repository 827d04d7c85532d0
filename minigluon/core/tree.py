"""Flattening and rebuilding arrays nested in containers, like JAX's pytrees."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, TypeAlias

from minigluon.core.array import ndarray

# ARRAY; (container type, keys or None, children); or (type, value) for anything else.
Structure: TypeAlias = Any
ARRAY = "array"


class Fields(MutableMapping[str, Any]):
    """The attributes of an instance of a dataclass, even a frozen one, as a mapping."""

    def __init__(self, record: Any) -> None:
        self.record = record

    def __getitem__(self, name: str) -> Any:
        return getattr(self.record, name)

    def __setitem__(self, name: str, value: object) -> None:
        object.__setattr__(self.record, name, value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self.record, name)

    def __iter__(self) -> Iterator[str]:
        names = (
            *(x.name for x in dataclasses.fields(self.record)),
            *getattr(self.record, "__dict__", ()),
        )
        return (name for name in dict.fromkeys(names) if hasattr(self.record, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        for name in [*getattr(self.record, "__dict__", ())]:
            del self[name]

    def copy(self) -> dict[str, Any]:
        return dict(self)


class Record:
    """The base of our own dataclasses that hold a user's arrays, and are opened like the user's."""


def is_record(value: object) -> bool:
    """Whether this is a `Record`, or an instance of a dataclass of the user's."""
    kind = type(value)
    return hasattr(kind, "__dataclass_fields__") and (
        isinstance(value, Record) or not kind.__module__.startswith("minigluon.")
    )


def flatten(
    tree: object, other: Callable[[Any], object] = lambda leaf: leaf, *, records: bool = False
) -> tuple[list[ndarray], Structure]:
    """Split `tree` into its arrays and its structure. Other leaves are mapped by `other`.

    It opens lists, tuples and dicts, and with `records` also dataclasses and the attributes of
    containers.
    """
    arrays: list[ndarray] = []
    return arrays, _describe(tree, arrays, other, records)


def unflatten(structure: Structure, arrays: Iterable[object]) -> Any:
    """Rebuild a tree from its structure and its arrays."""
    return _build(structure, iter(arrays))


def map_integers(structure: Structure, function: Callable[[int], object]) -> Structure:
    """Replace each leaf of a structure that is an `int`, in order."""
    if structure == ARRAY:
        return structure
    if len(structure) == 2:
        return (int, function(structure[1])) if structure[0] is int else structure
    return *structure[:2], tuple([map_integers(child, function) for child in structure[2]])


def with_copies(structure: Structure, is_copied: Callable[[object], bool]) -> Structure:
    """Have `unflatten` give a new copy of some leaves each time."""
    if structure == ARRAY:
        return structure
    if len(structure) == 2:
        return (_copy_of, None, (structure,)) if is_copied(structure[1]) else structure
    return *structure[:2], tuple([with_copies(child, is_copied) for child in structure[2]])


def _copy_of(items: list[object]) -> object:
    return copy.deepcopy(items[0])


def _describe(
    tree: object, arrays: list[ndarray], other: Callable[[Any], object], records: bool
) -> Structure:
    if isinstance(tree, ndarray):
        arrays.append(tree)
        return ARRAY
    described = _describe_items(tree, arrays, other, records)
    if records and isinstance(tree, list | tuple | dict) and (extra := _attributes(tree)):
        return _with_attributes, None, (described, _describe(extra, arrays, other, records))
    return described


def _attributes(container: Any) -> dict[str, object]:
    """The public attributes of a subclass of a container, unless they repeat its items."""
    items = container if isinstance(container, dict) else {}
    own = getattr(container, "__dict__", {}).items()
    return {x: value for x, value in own if x not in items and not x.startswith("_")}


def _with_attributes(parts: list[Any]) -> object:
    container, attributes = parts
    vars(container).update(attributes)
    return container


def _describe_items(
    tree: object, arrays: list[ndarray], other: Callable[[Any], object], records: bool
) -> Structure:
    if isinstance(tree, list | tuple):
        return type(tree), None, tuple([_describe(item, arrays, other, records) for item in tree])
    if isinstance(tree, dict) or (records and is_record(tree)):
        items = tree if isinstance(tree, dict) else Fields(tree)
        children = tuple([_describe(item, arrays, other, records) for item in items.values()])
        return type(tree), tuple(items), children
    leaf = other(tree)
    return type(leaf), leaf


def _build(structure: Structure, arrays: Iterator[object]) -> Any:
    if structure == ARRAY:
        for array in arrays:
            return array
        raise ValueError("there are too few arrays for this structure")
    if len(structure) == 2:
        return structure[1]
    kind, keys, children = structure
    items = [_build(child, arrays) for child in children]
    if keys is not None:
        built = kind() if issubclass(kind, dict) else object.__new__(kind)
        entries = built if isinstance(built, dict) else Fields(built)
        for key, item in zip(keys, items, strict=True):  # a Counter's `update` would count them
            entries[key] = item
        return built
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
