"""The shortest ways through a hybridized call that is just like the one before it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from minigluon.compiler.executable import Pinned
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import Device
from minigluon.core.state import state
from minigluon.core.storage import latest_write
from minigluon.core.tape import follows_integers
from minigluon.core.types import memory_of

_form_of = operator.attrgetter("_data.shape", "_data.strides", "_data.dtype", "_storage.device")
_modes_of = operator.attrgetter("training", "recording", "reference", "amp", "amp_in_blocks")


class Shortcut:
    """Skips the search for the graph of distinct plain arrays. `change` is that graph's guard."""

    def __init__(
        self,
        run: Callable[[tuple[Any, ...]], Any],
        change: Callable[[], str],
        args: tuple[Any, ...],
    ) -> None:
        self._run, self._change = run, change
        self._kinds, self._key = [ndarray] * len(args), (_modes_of(state), *map(_form_of, args))

    def __call__(self, args: tuple[Any, ...]) -> Any:
        """Return the result, or None if the call has to go the long way."""
        if (
            [*map(type, args)] == self._kinds
            and (_modes_of(state), *map(_form_of, args)) == self._key
            and (len(args) < 2 or len({*map(id, args)}) == len(args))
            and not self._change()
        ):
            return self._run(args)
        return None


def predicting(pinned: Pinned, device: Device) -> Callable[[tuple[Any, ...]], ndarray | None]:
    """Run a program with one result directly, until a weight is written to."""
    program, prepared, last, stamp = pinned

    def run(args: tuple[Any, ...], kept_alive: object = prepared) -> ndarray | None:
        if stamp is latest_write[0] and (outputs := program([*map(memory_of, args)], last)):
            return wrap(outputs[0], Storage(device))
        return None

    return run


def in_full(call: Callable[[list[ndarray]], Any]) -> Callable[[tuple[Any, ...]], Any]:
    """Call a graph with all its effects. Its result must not be None."""
    return lambda args: None if follows_integers(args) else call([*args])
