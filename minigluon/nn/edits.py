"""What `forward` does to the lists and dicts that it is passed, to be done again on each call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

Container: TypeAlias = "list[Any] | dict[Any, Any]"
Edits: TypeAlias = "dict[int, Container]"  # new contents, by the container's place in the arguments


class _Kept(NamedTuple):
    """Stands for an item that a container had before, so that the caller keeps its own object."""

    position: int


class Containers:
    """The lists and dicts in a call's arguments, and what they held at its start."""

    def __init__(self, arguments: Any) -> None:
        self._all = [(each, each.copy()) for each in _walk(arguments)]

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
            target.clear()
            (target.update if isinstance(target, dict) else target.extend)(_like(edit, items))


def _walk(tree: Any) -> Iterator[Container]:
    if isinstance(tree, list | dict):
        yield tree
    if isinstance(tree, list | dict | tuple):
        for item in _items(tree):
            yield from _walk(item)


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _like(container: Container, items: list[Any]) -> Container:
    return dict(zip(container, items, strict=True)) if isinstance(container, dict) else items


def _identities(container: Container) -> Container:
    return _like(container, list(map(id, _items(container))))
