"""Records the edits that `forward` makes to outer lists and dicts, to replay them on each call."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from minigluon.core.tree import Fields, is_record

Container: TypeAlias = "list[Any] | deque[Any] | dict[Any, Any] | Fields"
Edits: TypeAlias = "dict[int, Container]"  # new contents, by the container's number


class _Kept(NamedTuple):
    """Stands for an item that a container had before, so that the caller keeps its own object."""

    position: int


class InPlace(NamedTuple):
    """Stands for the new value of an attribute that is still the same object, with these edits."""

    edits: Edits


class Containers:
    """The lists, deques and dicts in some value, and what they held when this was made.

    With `records`, dataclasses count as dicts.
    """

    def __init__(self, value: object, *, records: bool = False) -> None:
        self._all = [(each, each.copy()) for each in _walk(value, records)]

    def __iter__(self) -> Iterator[Container]:
        return (each for each, _ in self._all)

    def edits(self) -> Edits:
        found: Edits = {}
        for index, (now, before) in enumerate(self._all):
            if _identities(now) != _identities(before):
                kept = {id(item): _Kept(position) for position, item in enumerate(_items(before))}
                found[index] = _like(now, [kept.get(id(item), item) for item in _items(now)])
        return found

    def apply(self, edits: Edits) -> None:
        for index, edit in edits.items():
            target, before = self._all[index]
            old = _items(before)
            items = [old[x.position] if isinstance(x, _Kept) else x for x in _items(edit)]
            _refill(target, _like(edit, items))

    def repeats_any(self, edits: Edits) -> bool:
        """Whether one of the edited containers is also in another place."""
        identities = [id(getattr(each, "record", each)) for each, _ in self._all]
        return any(identities.count(identities[index]) > 1 for index in edits)

    def restore(self) -> None:
        for now, before in self._all:
            if _identities(now) != _identities(before):
                _refill(now, before)


def _refill(target: Container, contents: Container) -> None:
    target.clear()
    (target.update if isinstance(target, dict | Fields) else target.extend)(contents)


def _walk(tree: object, records: bool) -> Iterator[Container]:
    if records and is_record(tree) and not isinstance(tree, dict):
        tree = Fields(tree)
    if isinstance(tree, list | deque | dict | Fields):
        yield tree
    if isinstance(tree, list | deque | dict | Fields | tuple):
        for item in _items(tree):
            yield from _walk(item, records)


def _items(container: Container | tuple[object, ...]) -> list[Any]:
    return list(container.values() if isinstance(container, dict | Fields) else container)


def _like(container: Container, items: list[Any]) -> Container:
    is_mapping = isinstance(container, dict | Fields)
    return dict(zip(container, items, strict=True)) if is_mapping else items


def _identities(container: Container) -> Container:
    return _like(container, list(map(id, _items(container))))
