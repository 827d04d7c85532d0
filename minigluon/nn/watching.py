"""Noticing that something which a cached graph was traced from has changed."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from minigluon.core.state import state

_CONTAINERS = (list, tuple, dict, set)
_UNSET = object()


class Watched:
    """Counts changes to its attributes, except those that a traced `forward` makes itself."""

    _revision = 0

    def __setattr__(self, name: str, value: Any) -> None:
        if state.trace is None and vars(self).get(name, _UNSET) is not value:
            self._touch()
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._touch()

    def _touch(self) -> None:
        vars(self)["_revision"] = self._revision + 1

    def _report_use(self) -> None:
        """Tell the graph being traced that it depends on this object."""
        if state.trace is not None:
            state.trace.watch(self)

    def _user_attributes(self) -> dict[str, Any]:
        """The attributes that can change without being set, or hold arrays."""
        return {}


class Snapshot:
    """The state of some objects at one moment."""

    def __init__(self, watched: list[Watched]) -> None:
        self._watched = watched
        self._revisions = [each._revision for each in watched]
        values = [value for each in watched for value in each._user_attributes().values()]
        self._containers = [value for value in values if _is_mutable(value)]
        self._contents = list(_contents(self._containers))

    def is_current(self) -> bool:
        if [each._revision for each in self._watched] != self._revisions:
            return False
        contents = list(_contents(self._containers)) if self._containers else []
        return len(contents) == len(self._contents) and all(
            map(operator.is_, contents, self._contents)
        )


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, _CONTAINERS)


def _contents(container: Any) -> Iterator[Any]:
    for item in (*container, *container.values()) if isinstance(container, dict) else container:
        yield item
        if isinstance(item, _CONTAINERS):
            yield from _contents(item)
            yield _UNSET  # marks the end, so that moving an item between lists is a change
