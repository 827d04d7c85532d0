"""What all recurrent cells have in common: their first states, and unrolling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.state import state
from minigluon.graph.faces import call_plainly
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.rnn.sequences import Timeline, Unrolled
from minigluon.ops.elementwise import select

StateInfo: TypeAlias = list[dict[str, Any]]
Step: TypeAlias = tuple[ndarray, list[ndarray]]


class Stateful(Block):
    """A block that passes states from one call to the next."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The "shape" and "__layout__" of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., ndarray] = np.zeros, **kwargs: Any
    ) -> list[ndarray]:
        """States to start from, each made by `func(shape=..., dtype=..., **kwargs)`.

        Their dtype is that of the parameters, unless one is given.
        """
        dtype = next((param.dtype.name for param in self._reg_params.values()), "float32")
        return [
            func(**{"shape": info["shape"], "dtype": info.get("dtype", dtype), **kwargs})
            for info in self.state_info(batch_size)
        ]


def expect_states(states: Any, count: int) -> None:
    if not isinstance(states, list | tuple) or len(states) != count:
        found = len(states) if isinstance(states, list | tuple) else type(states).__name__
        raise ArgumentError(f"expected a list of {count} states, as from begin_state; got {found}")


class RecurrentCell(Stateful):
    """One step of a recurrent network: `output, states = cell(inputs, states)`.

    A subclass defines `state_info` and `forward`.
    """

    def _cells(self) -> list[RecurrentCell]:
        return [child for child in self._children.values() if isinstance(child, RecurrentCell)]

    def reset(self) -> None:
        """Forget what belongs to the last sequence, such as dropout masks. `unroll` does so too."""
        for cell in self._cells():
            cell.reset()

    def _remembers(self) -> bool:
        """Whether, in training, it keeps arrays between steps besides its states."""
        return any(cell._remembers() for cell in self._cells())

    def infer_shape(self, *args: Any) -> None:
        """Settle the shapes of the parameters, as the first call does by itself.

        MXNet's form, `infer_shape(i, x, is_bidirect)`, settles those of the cells that get `x`,
        if `i` is 0. Deeper cells still wait for their input, so `is_bidirect` has no effect.
        """
        if args and isinstance(args[0], int):
            self._infer_at_depth(*args)
        else:
            super().infer_shape(*args)

    def _infer_at_depth(self, i: int, x: ndarray, is_bidirect: bool = False) -> None:
        for cell in self._cells():
            cell.infer_shape(i, x, is_bidirect)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[ndarray] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: ndarray | None = None,
    ) -> Unrolled:
        """Run the cell for `length` steps, and return the outputs and the final states.

        A graph of this holds only for that length; the fused layers serve any.

        Args:
            inputs: One array in `layout` ("NTC" or "TNC": batch, time, features), or a list.
            begin_state: By default, zeros.
            merge_outputs: Whether the outputs are one array or a list. None is whichever is less
                work: for most cells a list, unless there is a `valid_length`.
            valid_length: Each sample's number of steps. Beyond them its outputs are zero and its
                states stand still.
        """
        self.reset()
        timeline = Timeline(length, layout, valid_length)
        outputs, states = self._unroll(timeline, inputs, begin_state, merge_outputs)
        return timeline.outputs(outputs, merge_outputs), list(states)

    def _unroll(self, timeline: Timeline, inputs: Any, first: Any, merge: bool | None) -> Unrolled:
        """The outputs, in either form and perhaps unmasked, and the final states."""
        steps, outputs = timeline.steps(timeline.masked(inputs)), []
        if first is None:
            dtype: Any = {"dtype": steps[0].dtype.name} if steps[0].dtype.kind == "f" else {}
            with steps[0].device:
                first = self.begin_state(batch_size=steps[0].shape[0], **dtype)
        states, lengths = first, timeline.valid_length
        for time, step in enumerate(steps):
            output, new = self(step, states)
            outputs.append(output)
            states = new if lengths is None else _advanced(lengths > time, new, states)
        return outputs, states


def _advanced(valid: ndarray, new: Sequence[ndarray], old: Sequence[ndarray]) -> list[ndarray]:
    """The new states of the samples that are `valid`, and the old ones of the rest."""
    return [
        select(valid.reshape(-1, *[1] * (after.ndim - 1)), after, before)
        for after, before in zip(new, old, strict=True)
    ]


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: ndarray,
    begin_state: Sequence[ndarray],
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: ndarray | None = None,
) -> Unrolled:
    """`cell.unroll` as one `npx.foreach`, so that a graph serves any length.

    The two dropouts use one mask for all steps. The outputs are one array.
    """
    check_choice("the start of layout", layout[:2], "NT", "TN")
    axis = layout.index("T")

    def run(arrays: tuple[Any, ...], _: object) -> Unrolled:
        sequence, first, lengths = arrays
        sequence = npx.dropout(sequence, drop_inputs, axes=(axis,)).swapaxes(0, axis)

        def step(data: Sequence[ndarray], states: Sequence[ndarray]) -> Any:
            output, new = cell(data[0], states)
            return output, list(new) if lengths is None else _advanced(
                lengths > data[1], new, states
            )

        times = npx.arange_like(sequence.astype("float32"), axis=0)
        outputs, states = npx.foreach(step, [sequence, times], list(first))
        outputs = npx.dropout(outputs.swapaxes(0, axis), drop_outputs, axes=(axis,))
        if lengths is not None:
            outputs = npx.sequence_mask(outputs, lengths, True, axis=axis)
        return outputs, states

    result: Unrolled = call_plainly(run, (inputs, begin_state, valid_length), {})
    return result


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell whose step can be hybridized."""

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Such a step would be traced anew for each kept array, so only its parts run as graphs.
        if state.training and self._remembers():
            return self._settle_and_forward(args, kwargs)
        return super()._dispatch_call(args, kwargs)
