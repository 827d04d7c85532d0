"""Replays: the NumPy calls that a function of small arrays comes down to, kept to be made again.

A decomposition or a gradient rule is array code, and on small arrays nearly all its time goes to
Python. Once the same call has come often, it is traced, and then replayed. A replay makes the very
calls that the code would make, so no digit of a result changes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as onp

from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import HOST, Device
from minigluon.core.registry import BACKENDS, GPUS
from minigluon.core.state import state
from minigluon.core.types import Data, DType, memory_of, type_of

if TYPE_CHECKING:
    from minigluon.core.op import Attrs

Function: TypeAlias = Callable[..., Sequence[ndarray | None]]

OFTEN = 16  # calls, by when a trace would have paid for itself
_MOST_KEYS = 8192
_as_data, _is_on_tape = onp.asarray, ndarray._is_on_tape


class Replay(NamedTuple):
    """Values are numbered: the inputs, and then the result of each step.

    A step is a function of NumPy arrays, the numbers of its operands, and its result's dtype.
    """

    steps: list[tuple[Callable[..., Data], tuple[int, ...], DType]]
    outputs: list[int | None]

    def values(self, inputs: Sequence[Data]) -> list[Data]:
        values = [*inputs]
        take, add = values.__getitem__, values.append
        for compute, operands, dtype in self.steps:
            add(_as_data(compute(*map(take, operands)), dtype))
        return values

    def result(self, *inputs: Data, **attrs: object) -> Data:
        """Stand in for the `compute` of an operator, whose attributes are in the steps already."""
        assert self.outputs[0] is not None
        return self.values(inputs)[self.outputs[0]]

    def arrays(
        self, inputs: Sequence[Data], given: Sequence[ndarray | None], device: Device
    ) -> list[ndarray | None]:
        """Return the results. `given` are the arrays of the first inputs, which may be results."""
        values, results = self.values(inputs), list[ndarray | None]()
        for n in self.outputs:
            if n is None or n < len(given):
                results.append(None if n is None else given[n])
            else:
                data = values[n] if n >= len(inputs) else values[n].copy("K")
                results.append(wrap(data, Storage(device)))
        return results


class Replays(dict[Hashable, "int | Replay | None"]):
    """For each kind of call, how often it has come; then its replay, or None if it has none."""

    def count(self, key: Hashable, function: Function, inputs: Sequence[Data]) -> Replay | None:
        """Count a call, and return its replay, if any. The key must determine all but values."""
        found = self.get(key, 0)
        if not isinstance(found, int):
            return found
        if len(self) > _MOST_KEYS:
            self.clear()
        self[key] = found + 1 if found < OFTEN else BACKENDS[HOST].replay(function, inputs)
        return None


shared = Replays()


def replayed(
    key: Hashable, function: Function, arrays: Sequence[ndarray]
) -> Sequence[ndarray | None]:
    """Return `function(*arrays)`, which must depend on nothing but the arrays and the key.

    The results are on the first array's device.
    """
    if GPUS or state.trace or state.amp or (state.recording and any(map(_is_on_tape, arrays))):
        return function(*arrays)
    inputs = [*map(memory_of, arrays)]
    if (replay := shared.count((key, *map(type_of, inputs)), function, inputs)) is None:
        return function(*arrays)
    return replay.arrays(inputs, arrays, arrays[0]._storage.device)


def key_of(attrs: Attrs) -> Hashable:
    """Tell apart attributes that are equal but not the same, as 1 and 1.0, or 0.0 and -0.0."""
    return tuple([x if type(x) is not float else str(x) for x in attrs.values()])
