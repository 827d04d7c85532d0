"""Flattening and rebuilding arrays nested in lists, tuples and dicts, like JAX's pytrees."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from minigluon.core.array import ndarray

# ARRAY; (container type, dict keys or None, children); or (type, value) for anything else.
Structure: TypeAlias = Any
ARRAY = "array"


def flatten(
    tree: object, other: Callable[[Any], object] = lambda leaf: leaf
) -> tuple[list[ndarray], Structure]:
    """Split `tree` into its arrays and its structure. Other leaves are mapped by `other`."""
    arrays: list[ndarray] = []
    return arrays, _describe(tree, arrays, other)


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


def _describe(tree: object, arrays: list[ndarray], other: Callable[[Any], object]) -> Structure:
    if isinstance(tree, ndarray):
        arrays.append(tree)
        return ARRAY
    if isinstance(tree, list | tuple):
        return type(tree), None, tuple([_describe(item, arrays, other) for item in tree])
    if isinstance(tree, dict):
        children = tuple([_describe(item, arrays, other) for item in tree.values()])
        return type(tree), tuple(tree), children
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
        mapping = kind()
        mapping.update(zip(keys, items, strict=True))
        return mapping
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
