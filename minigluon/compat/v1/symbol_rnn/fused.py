"""`FusedRNNCell`: a stack of cells as one `RNN` operator, with all weights in one vector."""

from __future__ import annotations

import math
from typing import Any

from minigluon import nd, sym
from minigluon.compat.v1.symbol_rnn import steps
from minigluon.compat.v1.symbol_rnn.base import Arrays, BaseRNNCell, RNNParams, Unrolled
from minigluon.compat.v1.symbol_rnn.cells import GATES, GRUCell, LSTMCell, RNNCell
from minigluon.compat.v1.symbol_rnn.containers import (
    BidirectionalCell,
    DropoutCell,
    SequentialRNNCell,
)
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.types import Shape
from minigluon.nn import initializer
from minigluon.ops.recurrent import CellStack
from minigluon.sym import Symbol


class FusedRNNCell(BaseRNNCell):
    """Layers of the `mode` "lstm", "gru", "rnn_relu" or "rnn_tanh", which can only be unrolled.

    `dropout` is the rate between the layers. `unroll` gives final states only with
    `get_next_state`.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._stack = CellStack(mode, num_layers, num_hidden, bool(bidirectional))
        self._dropout, self._get_next_state = dropout, get_next_state
        self._gate_names = GATES[mode.partition("_")[0]]
        fill = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=fill)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [{"shape": shape, "__layout__": "LNC"} for shape in self._stack.state_shapes(0)]

    def _parts(self, input_size: int) -> dict[str, Shape]:
        """The name and shape of each gate's weights and biases, in the vector's order."""
        return {
            f"{self._prefix}{stem}{gate}_{kind}": (self._stack.state_size, *shape[1:])
            for name, shape in self._stack.part_shapes(input_size).items()
            for stem, _, kind in [name.rpartition("_")]
            for gate in self._gate_names
        }

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        found = dict(args)
        vector, start = found.pop(str(self._parameter.name)), 0
        if (input_size := self._stack.input_size(vector.size)) is None:
            raise ShapeError(f"{vector.size} values fit no input size of {self._stack}")
        for name, shape in self._parts(input_size).items():
            found[name] = vector[start : (start := start + math.prod(shape))].reshape(shape).copy()
        return found

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        found = dict(args)
        parts = [found.pop(name).reshape(-1) for name in self._parts(0)]
        return found | {str(self._parameter.name): nd.concatenate(parts)}

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        axis, cells = layout.index("T"), self._stack
        inputs = steps.in_form(inputs, length, axis, True)
        outputs, *last = sym.RNN(
            *(inputs.swapaxes(0, 1) if axis else inputs, self._parameter, *states),
            state_size=cells.state_size,
            num_layers=cells.num_layers,
            bidirectional=cells.bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=cells.mode,
            name=f"{self._prefix}rnn",
        )
        return outputs.swapaxes(0, 1) if axis else outputs, last

    def unfuse(self) -> SequentialRNNCell:
        """The same stack in cells that take single steps. Unpacked weights are named alike."""
        cells, stack = self._stack, SequentialRNNCell()

        def cell(name: str) -> BaseRNNCell:
            if cells.mode.startswith("rnn_"):
                return RNNCell(cells.state_size, cells.mode[4:], prefix=self._prefix + name)
            kind = LSTMCell if cells.mode == "lstm" else GRUCell
            return kind(cells.state_size, prefix=self._prefix + name)

        for layer in range(cells.num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            left, *right = (cell(f"{direction}{layer}_") for direction in cells.directions)
            joined = f"{self._prefix}bi_l{layer}_"
            stack.add(BidirectionalCell(left, right[0], output_prefix=joined) if right else left)
        return stack


@initializer.register
class FusedRNN(initializer.Initializer):
    """Fills the vector of a `FusedRNNCell` gate by gate, with `init` or else the module's own."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode}
        super().__init__(init=init, **sizes, bidirectional=bidirectional, forget_bias=forget_bias)

    def _init_weight(self, name: str, arr: ndarray) -> None:
        options = dict(self._kwargs)
        fill = options.pop("init") or getattr(name, "global_init", None) or initializer.Uniform()
        cell = FusedRNNCell(**options, prefix="")
        parts = cell.unpack_weights({"parameters": arr.as_nd_ndarray()})
        for part, array in parts.items():
            if part.endswith("_f_bias"):
                array[...] = options["forget_bias"]
            else:
                initializer.create(fill)(initializer.InitDesc(part), array)
        arr[...] = cell.pack_weights(parts)["parameters"]
