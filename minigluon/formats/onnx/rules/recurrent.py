"""The fused recurrent operator as ONNX's RNN, LSTM and GRU, a node for each layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.types import INT32, ArrayType, Data
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.table import writes
from minigluon.ops.recurrent import CellStack

# For each mode: ONNX's operator, our gates in its order, and its attributes for one direction.
_MODES: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
    "rnn_tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
}


def _fits(x: ArrayType, *others: ArrayType, **attrs: Any) -> bool:
    """ONNX has neither a projection nor this kind of clipping."""
    plain = attrs["projection_size"] is None and attrs["lstm_state_clip_min"] is None
    return plain and x.dtype.itemsize <= 4


def _parts(cells: CellStack, features: int, vector: Data) -> dict[str, Data]:
    """The parts of the flat parameters, with their gates in ONNX's order."""
    shapes, order = cells.part_shapes(features), _MODES[cells.mode][1]
    pieces = onp.split(vector, onp.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    return {
        name: piece.reshape(len(order), -1)[order].reshape(shape)
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }


def _weights(g: Builder, cells: CellStack, vector: Tensor) -> list[list[Tensor]]:
    """W, R and B of each layer. Unless they are constants, the model gathers them."""
    size = vector.fixed(0)
    source = onp.arange(size) if vector.data is None else vector.data
    parts = _parts(cells, cells.input_size(size) or 0, source)

    def joined(layer: int, names: Sequence[str]) -> Tensor:
        rows = [[parts[f"{side}{layer}_{name}"] for name in names] for side in cells.directions]
        data = g.derived(onp.stack(list(map(onp.concatenate, rows))), g.prefix + names[0])
        return g("Gather", vector, data) if vector.data is None else data

    groups = ["i2h_weight"], ["h2h_weight"], ["i2h_bias", "h2h_bias"]
    return [[joined(layer, names) for names in groups] for layer in range(cells.num_layers)]


@writes("rnn", fits=_fits)
def _rnn(g: Builder, y: Layout, x: Tensor, vector: Tensor, *others: Tensor, **attrs: Any) -> Any:
    cells = CellStack(**{name: attrs[name] for name in CellStack.__dataclass_fields__})
    operator, _, options = _MODES[cells.mode]
    sides, (length, batch, _) = len(cells.directions), x.shape
    options = {
        name: value * sides if name == "activations" else value for name, value in options.items()
    }
    # A state without samples stands for zeros.
    states = [
        g.full([cells.num_layers * sides, batch, cells.state_size], 0, y.dtype)
        if state.sizes[1] == 0
        else state
        for state in others[: cells.kind.states]
    ]
    lengths = None
    if attrs["use_sequence_length"]:
        given = others[-1].cast(float)
        lengths = g("Clip", g("Ceil", given), given.like(0), given.like(length)).cast(INT32)
    finals = []
    for layer, weights in enumerate(_weights(g, cells, vector)):
        first = [g("Slice", state, [layer * sides], [(layer + 1) * sides]) for state in states]
        x, *last = g.several(
            operator,
            [y.dtype] * (1 + len(first)),
            *(x, *weights, lengths, *first),
            hidden_size=cells.state_size,
            direction="bidirectional" if cells.bidirectional else "forward",
            **options,
        )
        if lengths is not None:  # an empty sequence keeps its state, where ONNX gives zeros
            last = list(map((lengths > 0).unsqueeze(1).where, last, first))
        finals.append(last)
        x = g("Reshape", x.transpose([0, 2, 1, 3]), [0, 0, -1]) if sides > 1 else x.squeeze(1)
    stacked = [g("Concat", *of_layers, axis=0) for of_layers in zip(*finals, strict=True)]
    return [x, *stacked] if attrs["state_outputs"] else [x]
