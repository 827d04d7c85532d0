"""The cells on symbols that are made of others, or regularize them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from minigluon import sym
from minigluon.compat.v1.symbol_rnn import steps
from minigluon.compat.v1.symbol_rnn.base import Arrays, BaseRNNCell, RNNParams, Unrolled
from minigluon.sym import Symbol

# fmt: off
__all__ = [
    "BidirectionalCell", "DropoutCell", "ModifierCell", "ResidualCell", "SequentialRNNCell",
    "ZoneoutCell",
]
# fmt: on


class _Group(BaseRNNCell):
    """A cell whose states and weights are those of its parts."""

    def __init__(self, cells: Sequence[BaseRNNCell], params: RNNParams | None = None) -> None:
        self._cells: list[BaseRNNCell] = []
        super().__init__("", params)
        for cell in cells:
            self._add(cell)

    def _add(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Symbol]:
        return [state for cell in self._cells for state in cell.begin_state(*args, **kwargs)]

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        return functools.reduce(lambda x, cell: cell.unpack_weights(x), self._cells, dict(args))

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        return functools.reduce(lambda x, cell: cell.pack_weights(x), self._cells, dict(args))

    def _share_out(self, states: Sequence[Symbol]) -> Iterator[tuple[BaseRNNCell, list[Symbol]]]:
        remaining = iter(states)
        return ((cell, [next(remaining) for _ in cell.state_info]) for cell in self._cells)


class SequentialRNNCell(_Group):
    """A stack of cells, in which each gets the output of the one before."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__([], params)

    def add(self, cell: BaseRNNCell) -> None:
        """Put a cell on top."""
        self._add(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        new: list[Symbol] = []
        for cell, own in self._share_out(states):
            inputs, last = cell(inputs, own)
            new += last
        return inputs, new

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        new: list[Symbol] = []
        for cell, own in self._share_out(states):
            form = merge if cell is self._cells[-1] else None
            inputs, last = cell.unroll(length, inputs, own, layout, form)
            new += last
        return inputs, new


class BidirectionalCell(_Group):
    """Runs `l_cell` from the first step and `r_cell` from the last, and joins their features."""

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__([l_cell, r_cell], params)
        self._output_prefix = output_prefix

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        inputs = steps.as_steps(inputs, length, layout.index("T"))
        (l_cell, l_first), (r_cell, r_first) = self._share_out(states)
        left, l_last = l_cell.unroll(length, inputs, l_first, layout, False)
        right, r_last = r_cell.unroll(length, inputs[::-1], r_first, layout, False)
        pairs = enumerate(zip(left, right[::-1], strict=True))
        outputs = [sym.Concat(*x, dim=1, name=f"{self._output_prefix}t{time}") for time, x in pairs]
        return outputs, [l_last, r_last]  # type: ignore[list-item]


class DropoutCell(BaseRNNCell):
    """Dropout as a cell without states."""

    def __init__(
        self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, list(states)

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        if isinstance(inputs, Symbol):
            return self(inputs, states)
        return super()._unroll(length, inputs, states, layout, merge)


class ModifierCell(_Group):
    """The base of cells that wrap `base_cell` and have its states. A subclass defines the call."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        self.base_cell = base_cell
        super().__init__([base_cell], base_cell.params)


class ZoneoutCell(ModifierCell):
    """As `gluon.rnn.ZoneoutCell`."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Symbol | None = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        def zoned(rate: float, new: Symbol, old: Symbol) -> Any:
            return sym.where(sym.Dropout(sym.ones_like(new), p=rate), new, old) if rate else new

        output, new = self.base_cell(inputs, states)
        last = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = zoned(self.zoneout_outputs, output, last)
        pairs = zip(new, states, strict=True)
        return self.prev_output, [zoned(self.zoneout_states, *pair) for pair in pairs]


def _plus_residual(output: Symbol, inputs: Symbol) -> Any:
    return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        output, new = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), new

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, merge)
        is_merged = isinstance(outputs, Symbol)
        inputs = steps.in_form(inputs, length, layout.index("T"), is_merged)
        added = (
            _plus_residual(outputs, inputs)
            if is_merged
            else [*map(_plus_residual, outputs, inputs)]
        )
        return added, states
