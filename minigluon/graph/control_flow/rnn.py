"""The fused recurrent operator: a stack of cells, each a loop over the sequence."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Attrs, Op
from minigluon.core.types import Shape
from minigluon.graph.control_flow.loop import for_each
from minigluon.ops.activation import relu
from minigluon.ops.cells import GRU, LSTM, CellKind, StepOptions
from minigluon.ops.checks import expect_dtype, expect_dtype_of_weights, expect_shape
from minigluon.ops.creation import arange, full
from minigluon.ops.elementwise import select, tanh
from minigluon.ops.random import dropout
from minigluon.ops.recurrent import MODES, CellStack, affine, expect_sequence, memory_clip
from minigluon.ops.shape import concatenate, stack


def _run_cell(
    kind: CellKind,
    options: StepOptions,
    parts: dict[str, ndarray],
    sequences: list[ndarray],
    states: list[ndarray],
    reverse: bool,
) -> tuple[ndarray, list[ndarray]]:
    """Run one cell over all steps. `sequences` are its input and perhaps a mask.

    Backwards, the padding comes first, and the mask carries the first states across it.
    """
    bias, h2h = parts["i2h_bias"], [parts["h2h_weight"], parts["h2h_bias"]]
    if kind is not GRU:  # the others only add the two terms, so one bias serves both
        bias = bias + h2h.pop()

    def step(*arrays: ndarray) -> list[ndarray]:
        old, (i2h, *valid) = arrays[: kind.states], arrays[kind.states :]
        new = kind.step(i2h, affine(old[0], *h2h), old, options)
        if "h2r_weight" in parts:
            new[0] = affine(new[0], parts["h2r_weight"])
        if not valid:
            return [*new, new[0]]
        kept = [select(valid[0], after, before) for after, before in zip(new, old, strict=True)]
        return [*kept, select(valid[0], new[0], 0)]

    # The inputs' terms do not depend on the state, so one large matmul serves all steps.
    x, *valid = sequences
    rows = [affine(x, parts["i2h_weight"], bias), *valid]
    last, (y,) = for_each(step, states, rows, reverse=reverse)
    return y, last


def _run_stack(
    cells: CellStack,
    options: StepOptions,
    p: float,
    parts: dict[str, ndarray],
    sequences: list[ndarray],
    states: list[ndarray],
) -> list[ndarray]:
    """Run all layers. Return the last one's outputs, then the final states."""
    (x, *valid), finals = sequences, list[list[ndarray]]()
    for layer in range(cells.num_layers):
        x = dropout(x, p=p) if p and layer else x
        outputs = []
        for direction in cells.directions:
            cell = f"{direction}{layer}_"
            own = {name.removeprefix(cell): parts[name] for name in parts if name.startswith(cell)}
            first = [state[len(finals)] for state in states]
            y, last = _run_cell(cells.kind, options, own, [x, *valid], first, direction == "r")
            outputs.append(y)
            finals.append(last)
        x = concatenate(*outputs, dim=2) if cells.bidirectional else outputs[0]
    return [x, *(stack(*of_cells, axis=0) for of_cells in zip(*finals, strict=True))]


def _cell_stack(attrs: Attrs) -> CellStack:
    return CellStack(**{name: attrs[name] for name in CellStack.__dataclass_fields__})


def _input_shapes(shape: Shape, **attrs: Any) -> list[Shape]:
    cells, (_, batch, features) = _cell_stack(attrs), expect_sequence(shape)
    lengths = [(batch,)] if attrs["use_sequence_length"] else []
    return [(cells.vector_size(features),), *cells.state_shapes(batch), *lengths]


def _rnn(x: ndarray, vector: ndarray, *others: ndarray, **attrs: Any) -> Arrays:
    cells, (length, batch, features) = _cell_stack(attrs), expect_sequence(x.shape)
    clip = memory_clip(*(attrs[f"lstm_state_clip_{name}"] for name in ("min", "max", "nan")))
    if clip and cells.kind is not LSTM:
        raise ArgumentError(f"clipping the state is for mode 'lstm', not {cells.mode!r}")
    shapes = cells.state_shapes(batch)
    if len(others) != len(shapes) + attrs["use_sequence_length"]:
        raise ArgumentError(
            f"got {len(others)} arrays after the parameters; mode {cells.mode!r} takes "
            f"{len(shapes)} states, and then the lengths if use_sequence_length is set"
        )
    expect_dtype_of_weights(x.type, vector.type)
    states = []
    for index, (state, shape) in enumerate(zip(others, shapes, strict=False)):
        # MXNet 1.x writes a first state as zeros with a batch size of 0, which means unknown.
        unsized = state.shape == (shape[0], 0, shape[2])
        states.append(full(shape=shape, value=0, dtype=state.dtype.name) if unsized else state)
        expect_shape(f"state {index}", states[-1].type, shape)
        expect_dtype(f"state {index}", state.type, x.dtype)
    sequences = [x]
    if attrs["use_sequence_length"]:
        expect_shape("sequence_length", others[-1].type, (batch,))
        valid = arange(stop=length, dtype="int64").reshape(-1, 1, 1) < others[-1].reshape(-1, 1)
        sequences = [select(valid, x, 0), valid]  # a NaN in the padding must reach no gradient
    options = StepOptions(relu if cells.mode == "rnn_relu" else tanh, clip=clip)
    results = _run_stack(
        cells, options, attrs["p"], cells.split(vector, features), sequences, states
    )
    return tuple(results[: _count_results(**attrs)])


def _count_results(mode: str, state_outputs: bool, **_: object) -> int:
    check_choice("mode", mode, *MODES)
    return 1 + MODES[mode].states if state_outputs else 1


# Takes (time, batch, features), the flat parameters, the states, and perhaps the lengths.
rnn = Op[Arrays](
    "rnn",
    attrs={
        "mode": REQUIRED,
        "state_size": REQUIRED,
        "num_layers": REQUIRED,
        "bidirectional": False,
        "p": 0.0,
        "state_outputs": False,
        "projection_size": None,
        "lstm_state_clip_min": None,
        "lstm_state_clip_max": None,
        "lstm_state_clip_nan": False,
        "use_sequence_length": False,
    },
    formula=_rnn,
    weights=_input_shapes,
    outputs=_count_results,
    mxnet="RNN",
)
