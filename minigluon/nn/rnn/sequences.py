"""The two forms of a sequence in `unroll`: one array with a time axis, or a list of steps."""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.ops.checks import expect_at_least
from minigluon.ops.recurrent import time_steps

Unrolled: TypeAlias = tuple[Any, list[ndarray]]  # the outputs and the final states


class Timeline:
    """The length and layout of the sequences in one call of `unroll`."""

    def __init__(self, length: int, layout: str, valid_length: ndarray | None) -> None:
        if layout[:2] not in ("NT", "TN"):
            raise ArgumentError(f"layout is {layout!r}; expected 'NTC' or 'TNC'")
        self.length, self.axis = operator.index(length), layout.index("T")
        self.layout, self.valid_length = layout, valid_length
        expect_at_least("length", self.length, 1)

    def unroll(self, cell: Any, inputs: Any, first: Any, merge: bool | None = None) -> Unrolled:
        """Unroll an inner cell over the same steps."""
        result: Unrolled = cell.unroll(
            self.length, inputs, first, self.layout, merge, self.valid_length
        )
        return result

    def _check(self, sequence: Any) -> None:
        if isinstance(sequence, ndarray):
            if sequence.ndim < 2 or sequence.shape[self.axis] != self.length:
                raise ShapeError(
                    f"the sequence has shape {sequence.type.shape}; "
                    f"expected {self.length} steps along axis {self.axis}"
                )
        elif len(sequence) != self.length:
            raise ShapeError(f"the sequence has {len(sequence)} steps; expected {self.length}")

    def steps(self, sequence: Any) -> list[ndarray]:
        self._check(sequence)
        if not isinstance(sequence, ndarray):
            return list(sequence)
        return time_steps(sequence.swapaxes(0, 1) if self.axis else sequence, self.length)

    def merged(self, sequence: Any) -> ndarray:
        self._check(sequence)
        return sequence if isinstance(sequence, ndarray) else np.stack(sequence, self.axis)

    def masked(self, sequence: Any) -> Any:
        """With zeros for the steps beyond each sample's valid length."""
        if self.valid_length is None:
            return sequence
        return npx.sequence_mask(self.merged(sequence), self.valid_length, True, axis=self.axis)

    def backwards(self, sequence: Any) -> Any:
        """Each sample's valid steps in reverse."""
        if self.valid_length is None:
            return self.steps(sequence)[::-1]
        return npx.sequence_reverse(self.merged(sequence), self.valid_length, True, axis=self.axis)

    def outputs(self, sequence: Any, merge: bool | None) -> Any:
        """Masked, then merged or in steps; None leaves it in the form that it has by then."""
        sequence = self.masked(sequence)
        if merge is None:
            return sequence
        return self.merged(sequence) if merge else self.steps(sequence)
