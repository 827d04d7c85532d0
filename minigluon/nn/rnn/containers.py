"""Cells made of several others. Their states are those of their parts, in one flat list."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.nn.rnn.base import HybridRecurrentCell, RecurrentCell, StateInfo, Step, expect_states
from minigluon.nn.rnn.sequences import Timeline, Unrolled

__all__ = ["BidirectionalCell", "HybridSequentialRNNCell", "SequentialRNNCell"]


def expect_cell(cell: Any) -> RecurrentCell:
    if not isinstance(cell, RecurrentCell):
        raise TypeError(f"expected a recurrent cell, such as LSTMCell; got {type(cell).__name__}")
    return cell


class CellGroup(RecurrentCell):
    """A cell without states of its own."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., ndarray] = np.zeros, **kwargs: Any
    ) -> list[ndarray]:
        options = {"batch_size": batch_size, "func": func, **kwargs}
        return [state for cell in self._cells() for state in cell.begin_state(**options)]

    def _share_out(self, states: Sequence[ndarray] | None) -> Iterator[tuple[RecurrentCell, Any]]:
        """Each cell with its own states, or with None."""
        if states is not None:
            expect_states(states, len(self.state_info()))
        start = 0
        for cell in self._cells():
            stop = start + len(cell.state_info())
            yield cell, None if states is None else list(states[start:stop])
            start = stop


class _Stack(CellGroup):
    def add(self, cell: RecurrentCell) -> None:
        """Put a cell on top."""
        self.register_child(expect_cell(cell))

    def __getitem__(self, i: int) -> RecurrentCell:
        return self._cells()[i]

    def __len__(self) -> int:
        return len(self._cells())

    def _infer_at_depth(self, i: int, x: ndarray, is_bidirect: bool = False) -> None:
        for depth, cell in enumerate(self._cells(), i):
            cell.infer_shape(depth, x, is_bidirect)

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        new: list[ndarray] = []
        for cell, own in self._share_out(states):
            inputs, last = cell(inputs, own)
            new += last
        return inputs, new

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        """Unroll one cell after the other, so that they may be bidirectional."""
        states: list[ndarray] = []
        for depth, (cell, own) in enumerate(self._share_out(first), 1):
            inputs, last = timeline.unroll(cell, inputs, own, merge if depth == len(self) else None)
            states += last
        return inputs, states


class SequentialRNNCell(_Stack):
    """A stack of cells, in which each gets the output of the one before."""


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A `SequentialRNNCell` whose step hybridizes into one graph."""


class BidirectionalCell(CellGroup, HybridRecurrentCell):
    """Runs `l_cell` from the first step and `r_cell` from the last, and joins their features."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell) -> None:
        super().__init__()
        self.l_cell, self.r_cell = expect_cell(l_cell), expect_cell(r_cell)

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> NoReturn:
        raise UnsupportedError("it needs the whole sequence, so it cannot take a step; use unroll")

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        (_, l_first), (_, r_first) = self._share_out(first)
        left, l_last = timeline.unroll(self.l_cell, inputs, l_first)
        right, r_last = timeline.unroll(self.r_cell, timeline.backwards(inputs), r_first)
        pairs = zip(timeline.steps(left), timeline.steps(timeline.backwards(right)), strict=True)
        return [np.concatenate(pair, 1) for pair in pairs], [*l_last, *r_last]
