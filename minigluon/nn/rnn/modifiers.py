"""Cells that regularize a stack, or change what goes into and out of another cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.state import may_train, state
from minigluon.graph.tracer import TracedArray
from minigluon.nn.parameter import Parameter
from minigluon.nn.rnn.base import HybridRecurrentCell, RecurrentCell, StateInfo, Step
from minigluon.nn.rnn.containers import BidirectionalCell, CellGroup, expect_cell
from minigluon.nn.rnn.sequences import Timeline, Unrolled
from minigluon.ops.checks import expect_probability

__all__ = ["DropoutCell", "ModifierCell", "ResidualCell", "VariationalDropoutCell", "ZoneoutCell"]


def _drop(x: ndarray, rate: float, axes: Any = ()) -> ndarray:
    return npx.dropout(x, rate, axes=axes) if rate else x


class DropoutCell(HybridRecurrentCell):
    """`nn.Dropout` as a cell without states.

    `axes` are those of a step, or of the whole sequence if `unroll` is given it as one array.
    """

    def __init__(self, rate: float, axes: Any = ()) -> None:
        super().__init__()
        self._rate, self._axes = expect_probability("the dropout rate", rate), axes

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        return _drop(inputs, self._rate, self._axes), list(states)

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        if not (isinstance(inputs, ndarray) if merge is None else merge):
            return super()._unroll(timeline, inputs, first, merge)
        outputs, states = self(timeline.merged(inputs), first or [])
        return outputs, states

    def _describe(self) -> str:
        return f"rate={self._rate}, axes={self._axes}"


class ModifierCell(CellGroup, HybridRecurrentCell):
    """The base of cells that wrap `base_cell` and have its states. A subclass defines `forward`."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__()
        self.base_cell = expect_cell(base_cell)

    def _cells(self) -> list[RecurrentCell]:
        return [self.base_cell]

    @property
    def params(self) -> dict[str, Parameter]:
        """Those of the wrapped cell."""
        return self.base_cell.params


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        output, new = self.base_cell(inputs, states)
        return output + inputs, new

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        outputs, states = timeline.unroll(self.base_cell, inputs, first, merge)
        if isinstance(outputs, ndarray):
            return outputs + timeline.merged(inputs), states
        return [y + x for y, x in zip(outputs, timeline.steps(inputs), strict=True)], states


class _RememberingCell(ModifierCell):
    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(base_cell)
        self._kept: dict[str, ndarray] | None = None

    def reset(self) -> None:
        super().reset()
        self._kept = None

    def _keep(self, name: str, array: ndarray) -> None:
        self._kept = {**(self._kept or {}), name: array}

    def _recall(self, name: str) -> ndarray | None:
        kept = (self._kept or {}).get(name)
        # An exported graph starts afresh on each call.
        return kept if state.training or isinstance(kept, TracedArray) else None

    def _remembers(self) -> bool:
        return True


class ZoneoutCell(_RememberingCell):
    """In training, each value of the output and of the states keeps its last value at these rates.

    The last output starts at zero; `reset` before a new sequence.
    """

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise ArgumentError("zoneout works step by step; wrap each of the two cells instead")
        super().__init__(base_cell)
        self.zoneout_outputs = expect_probability("zoneout_outputs", zoneout_outputs)
        self.zoneout_states = expect_probability("zoneout_states", zoneout_states)

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        def zoned(rate: float, new: ndarray, old: ndarray) -> ndarray:
            return np.where(_drop(np.ones_like(new), rate) != 0, new, old)

        output, new = self.base_cell(inputs, states)
        if may_train() and self.zoneout_outputs:
            last = self._recall("output")
            last = np.zeros_like(output) if last is None else last
            output = zoned(self.zoneout_outputs, output, last)
            self._keep("output", output)
        if may_train() and self.zoneout_states:
            new = [zoned(self.zoneout_states, *pair) for pair in zip(new, states, strict=True)]
        return output, new


class VariationalDropoutCell(_RememberingCell):
    """Dropout of the inputs, the first state and the outputs, with one mask for all steps.

    The masks stay until `reset`, which `unroll` calls.
    """

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise ArgumentError(
                "drop_states works step by step; wrap each of the two cells instead"
            )
        super().__init__(base_cell)
        self.drop_inputs = expect_probability("drop_inputs", drop_inputs)
        self.drop_states = expect_probability("drop_states", drop_states)
        self.drop_outputs = expect_probability("drop_outputs", drop_outputs)

    def _masked(self, name: str, x: ndarray, rate: float) -> ndarray:
        if not (rate and may_train()):
            return x
        mask = self._recall(name)
        if mask is None:
            mask = _drop(np.ones_like(x), rate)
            self._keep(name, mask)
        return x * mask

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        states = [*(self._masked("states", h, self.drop_states) for h in states[:1]), *states[1:]]
        output, new = self.base_cell(self._masked("inputs", inputs, self.drop_inputs), states)
        return self._masked("outputs", output, self.drop_outputs), new

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        if self.drop_states:
            return super()._unroll(timeline, inputs, first, merge)
        # Masking whole sequences leaves the unrolling to the base cell, which may be bidirectional.
        inputs = _drop(timeline.merged(inputs), self.drop_inputs, (timeline.axis,))
        outputs, states = timeline.unroll(self.base_cell, inputs, first, merge=True)
        return _drop(outputs, self.drop_outputs, (timeline.axis,)), states
