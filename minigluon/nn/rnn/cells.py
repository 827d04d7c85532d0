"""The cells that own weights. Their equations are in `ops/cells.py`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.errors import check_choice
from minigluon.core.types import Shape
from minigluon.nn.parameter import deferred
from minigluon.nn.rnn.base import HybridRecurrentCell, StateInfo, Step, expect_states
from minigluon.npx.activations import ACTIVATIONS
from minigluon.ops.cells import ELMAN, GRU, LSTM, CellKind, Function, StepOptions
from minigluon.ops.checks import expect_at_least, expect_shape
from minigluon.ops.recurrent import affine

__all__ = ["GRUCell", "LSTMCell", "LSTMPCell", "RNNCell"]


def _as_function(activation: str | Function) -> Function:
    if isinstance(activation, str):
        return functools.partial(npx.activation, act_type=activation)
    return activation


class WeightedCell(HybridRecurrentCell):
    """A cell whose gates come from one affine map of the input, and one of its last output."""

    _kind: ClassVar[CellKind]
    _channel_axis = -1

    def __init__(
        self,
        hidden_size: int,
        i2h_row: Shape,
        h2h_row: Shape,
        initializers: Sequence[Any],
        activation: str | Function,
        recurrent_activation: str | Function = "sigmoid",
    ) -> None:
        super().__init__()
        expect_at_least("the hidden size", int(hidden_size), 1)
        for function in (activation, recurrent_activation):
            if not callable(function):
                check_choice("the activation", function, *ACTIVATIONS)
        self._hidden_size = int(hidden_size)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        rows = self._kind.gates * self._hidden_size
        i2h_weight, h2h_weight, i2h_bias, h2h_bias = initializers
        self.i2h_weight = deferred("i2h_weight", (rows, *i2h_row), i2h_weight)
        self.h2h_weight = deferred("h2h_weight", (rows, *h2h_row), h2h_weight)
        self.i2h_bias = deferred("i2h_bias", rows, i2h_bias)
        self.h2h_bias = deferred("h2h_bias", rows, h2h_bias)

    def _terms(self, x: ndarray, h: ndarray) -> tuple[ndarray, ndarray]:
        """The affine maps of the input and of the last output, with a part for each gate."""
        raise NotImplementedError

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        expect_states(states, self._kind.states)
        terms = self._terms(inputs, states[0])
        for index, info in enumerate(self.state_info(inputs.type.shape[0])):
            expect_shape(f"state {index}", states[index].type, info["shape"])
        functions = _as_function(self._activation), _as_function(self._recurrent_activation)
        new = self._kind.step(*terms, states, StepOptions(*functions, self._channel_axis))
        return new[0], new


class _DenseCell(WeightedCell):
    def state_info(self, batch_size: int = 0) -> StateInfo:
        sizes = [(self.h2h_weight.shape or ())[1], self._hidden_size][: self._kind.states]
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in sizes]

    def infer_shape(self, *args: Any) -> None:
        if isinstance(args[0], int):
            self._infer_at_depth(*args)
        else:
            self._settle(math.prod(args[0].shape[1:]))

    def _infer_at_depth(self, i: int, x: ndarray, is_bidirect: bool = False) -> None:
        if i == 0:
            self._settle(x.shape[-1])

    def _settle(self, input_size: int) -> None:
        self.i2h_weight.shape = (self._kind.gates * self._hidden_size, input_size)

    def _terms(self, x: ndarray, h: ndarray) -> tuple[ndarray, ndarray]:
        return (
            affine(x, self.i2h_weight.data(), self.i2h_bias.data(), flatten=True),
            affine(h, self.h2h_weight.data(), self.h2h_bias.data()),
        )

    def _describe(self) -> str:
        rows, columns = self.i2h_weight.shape or ()
        return f"{columns} -> {rows}"


class RNNCell(_DenseCell):
    """Elman's cell: h' = activation(W x + b + U h + b'). The activation is a name or a block."""

    _kind = ELMAN

    def __init__(
        self,
        hidden_size: int,
        activation: str | Function = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = *weights, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, (input_size,), (hidden_size,), initializers, activation)

    def _describe(self) -> str:
        return f"{super()._describe()}, {self._activation}"


class _GatedCell(_DenseCell):
    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        activation: str | Function = "tanh",
        recurrent_activation: str | Function = "sigmoid",
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = *weights, i2h_bias_initializer, h2h_bias_initializer
        functions = activation, recurrent_activation
        super().__init__(hidden_size, (input_size,), (hidden_size,), initializers, *functions)


class LSTMCell(_GatedCell):
    """Long short-term memory, with states [h, c].

    (i, f, g, o) = W x + b + U h + b';  c' = σ(f) c + σ(i) tanh(g);  h' = σ(o) tanh(c').
    `activation` replaces tanh, and `recurrent_activation` σ.
    """

    _kind = LSTM


class GRUCell(_GatedCell):
    """The gated recurrent unit. The weights' rows are those of r, z and n, in that order.

    r and z are σ(W x + b + U h + b');  n = tanh(W x + b + r (U h + b'));  h' = (1 - z) n + z h.
    `activation` replaces tanh, and `recurrent_activation` σ.
    """

    _kind = GRU


class LSTMPCell(_DenseCell):
    """An `LSTMCell` whose h is mapped to `projection_size` values before it is used or fed back."""

    _kind = LSTM

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
    ) -> None:
        expect_at_least("projection_size", int(projection_size), 1)
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = *weights, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, (input_size,), (projection_size,), initializers, "tanh")
        shape = (projection_size, hidden_size)
        self.h2r_weight = deferred("h2r_weight", shape, h2r_weight_initializer)

    def forward(self, inputs: ndarray, states: Sequence[ndarray]) -> Step:
        _, (h, c) = super().forward(inputs, states)
        projected = affine(h, self.h2r_weight.data())
        return projected, [projected, c]

    def _describe(self) -> str:
        return f"{super()._describe()} -> {(self.h2r_weight.shape or ())[0]}"
