"""The fused recurrent layers: `npx.rnn` with its parameters, which lie in one flat vector."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from minigluon import npx
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.dispatch import check_arrays
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.graph.control_flow.rnn import rnn
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.initializer import RNNFused
from minigluon.nn.parameter import deferred
from minigluon.nn.rnn.base import Stateful, StateInfo, expect_states
from minigluon.ops.checks import expect_probability, expect_shape
from minigluon.ops.recurrent import CellStack, expect_sequence, memory_clip

__all__ = ["GRU", "LSTM", "RNN", "split_rnn_params"]


def _cell_stack(
    mode: str, num_layers: int, hidden_size: int, bidirectional: bool, projection_size: Any = None
) -> CellStack:
    layers, size, projected = as_attribute((num_layers, hidden_size, projection_size or None))
    return CellStack(mode, layers, size, bool(bidirectional), projected)


def split_rnn_params(
    param: ndarray,
    mode: str,
    num_layers: int,
    input_size: int,
    hidden_size: int,
    bidirectional: bool = False,
    projection_size: int | None = None,
) -> dict[str, ndarray]:
    """Copies of the weights and biases in a layer's `rnn_param`, in their order there.

    Their names are like `l0_i2h_weight`: l for forwards or r for backwards, the number of the
    layer, and the name of that parameter in a cell.
    """
    cells = _cell_stack(mode, num_layers, hidden_size, bidirectional, projection_size)
    return cells.split(param, as_attribute(input_size))


class _FusedLayer(Stateful, HybridBlock):
    def __init__(
        self,
        cells: CellStack,
        layout: str,
        dropout: float,
        input_size: int,
        initializers: tuple[Any, ...],
        dtype: Any,
        **options: Any,
    ) -> None:
        super().__init__()
        check_choice("layout", layout, "TNC", "NTC")
        self._stack, self._layout = cells, layout
        self._options = {**asdict(cells), "p": expect_probability("dropout", dropout), **options}
        size = cells.vector_size(input_size) if input_size > 0 else -1
        fill = RNNFused(*asdict(cells).values(), *initializers)
        self.rnn_param = deferred("rnn_param", size, fill, dtype=dtype)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        common = {"__layout__": "LNC", "dtype": self.rnn_param.dtype.name}
        return [{"shape": shape, **common} for shape in self._stack.state_shapes(batch_size)]

    def infer_shape(self, inputs: ndarray, *args: Any) -> None:
        check_arrays(rnn, [inputs])
        self.rnn_param.shape = (self._stack.vector_size(expect_sequence(inputs.type.shape)[2]),)

    def forward(
        self, inputs: ndarray, states: Any = None, sequence_length: ndarray | None = None
    ) -> Any:
        """The outputs; or, if `states` are given, the outputs and a list of the final states."""
        if (sequence_length is not None) != self._options["use_sequence_length"]:
            raise ArgumentError(
                "a layer made with use_sequence_length=True needs a sequence_length, "
                "and no other takes one"
            )
        check_arrays(rnn, [inputs])
        expect_sequence(inputs.type.shape)
        x = inputs.swapaxes(0, 1) if self._layout == "NTC" else inputs
        first = self.begin_state(x.shape[1]) if states is None else self._checked(states, x)
        options = {"sequence_length": sequence_length, "state_outputs": True, **self._options}
        y, *last = npx.rnn(x, self.rnn_param.data(), *first, **options)
        y = y.swapaxes(0, 1) if self._layout == "NTC" else y
        return y if states is None else (y, last)

    def _checked(self, given: Any, x: ndarray) -> Any:
        states = [given] if isinstance(given, ndarray) else given
        shapes = self._stack.state_shapes(x.type.shape[1])
        expect_states(states, len(shapes))
        check_arrays(rnn, states)
        for index, shape in enumerate(shapes):
            expect_shape(f"state {index}", states[index].type, shape)
        return states

    def _describe(self) -> str:
        cells, dropout = self._stack, self._options["p"]
        features = cells.input_size((self.rnn_param.shape or ())[0])
        parts = [f"{features} -> {cells.state_size}", self._layout]
        parts += [f"num_layers={cells.num_layers}"] * (cells.num_layers > 1)
        parts += [f"dropout={dropout}"] * bool(dropout) + ["bidirectional"] * cells.bidirectional
        return ", ".join(parts)


class RNN(_FusedLayer):
    """Layers of `RNNCell` with the activation "relu" or "tanh". Otherwise like `LSTM`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        check_choice("activation", activation, "relu", "tanh")
        weights = i2h_weight_initializer, h2h_weight_initializer
        super().__init__(
            _cell_stack(f"rnn_{activation}", num_layers, hidden_size, bidirectional),
            *(layout, dropout, input_size),
            (*weights, i2h_bias_initializer, h2h_bias_initializer),
            dtype,
            use_sequence_length=bool(use_sequence_length),
        )


class LSTM(_FusedLayer):
    """Layers of `LSTMCell`, run over a whole sequence of any length.

    `layer(x)` gives the last layer's outputs, and `layer(x, [h, c])` the final states as well. A
    state has shape (layers × directions, batch, size) in either layout.

    Args:
        layout: "TNC" or "NTC", the order of time, batch and features in inputs and outputs.
        dropout: Its rate between the layers.
        bidirectional: Each layer also runs backwards, and joins the features of both directions.
        projection_size: Makes the cells `LSTMPCell`s.
        state_clip_min: With `state_clip_max`, bounds on c.
        state_clip_nan: If there are bounds, a NaN in c becomes the lower one.
        use_sequence_length: Calls take each sample's `sequence_length`. Beyond it, the sample's
            outputs are zero and its states stand still.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        memory_clip(state_clip_min, state_clip_max, state_clip_nan)  # raises if they make no sense
        weights = i2h_weight_initializer, h2h_weight_initializer
        super().__init__(
            _cell_stack("lstm", num_layers, hidden_size, bidirectional, projection_size),
            *(layout, dropout, input_size),
            (*weights, i2h_bias_initializer, h2h_bias_initializer, h2r_weight_initializer),
            dtype,
            lstm_state_clip_min=state_clip_min,
            lstm_state_clip_max=state_clip_max,
            lstm_state_clip_nan=state_clip_nan,
            use_sequence_length=bool(use_sequence_length),
        )


class GRU(_FusedLayer):
    """Layers of `GRUCell`, with the one state h. Otherwise like `LSTM`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        super().__init__(
            _cell_stack("gru", num_layers, hidden_size, bidirectional),
            *(layout, dropout, input_size),
            (*weights, i2h_bias_initializer, h2h_bias_initializer),
            dtype,
            use_sequence_length=bool(use_sequence_length),
        )
