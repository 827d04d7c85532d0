"""The shortest way through a hybridized call that predicts, and is just like the one before it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from minigluon.compiler.executable import Pinned
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import Device
from minigluon.core.state import state
from minigluon.core.storage import latest_write
from minigluon.core.types import memory_of

_form_of = operator.attrgetter("_data.shape", "_data.strides", "_data.dtype", "_storage.device")
_modes_of = operator.attrgetter("training", "recording", "reference", "amp", "amp_in_blocks")


class Shortcut:
    """For distinct plain arrays, and one result. `change` is the graph's guard."""

    def __init__(
        self, pinned: Pinned, change: Callable[[], str], args: tuple[Any, ...], device: Device
    ) -> None:
        self._pinned, self._change, self._device = pinned, change, device
        self._kinds, self._key = [ndarray] * len(args), (_modes_of(state), *map(_form_of, args))

    def __call__(self, args: tuple[Any, ...]) -> ndarray | None:
        """Return the result, or None if the call has to go the long way."""
        run, _, last, stamp = self._pinned
        if (
            stamp is latest_write[0]
            and [*map(type, args)] == self._kinds
            and (_modes_of(state), *map(_form_of, args)) == self._key
            and (len(args) < 2 or len({*map(id, args)}) == len(args))
            and not self._change()
            and (outputs := run([*map(memory_of, args)], last))
        ):
            return wrap(outputs[0], Storage(self._device))
        return None
