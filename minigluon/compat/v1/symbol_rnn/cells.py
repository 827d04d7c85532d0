"""The cells on symbols that own weights."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from minigluon import sym
from minigluon.compat.v1.symbol_rnn.base import BaseRNNCell, RNNParams, Unrolled
from minigluon.compat.v1.symbol_rnn.steps import Step
from minigluon.core.errors import ArgumentError
from minigluon.nn.initializer import LSTMBias
from minigluon.sym import Symbol

# fmt: off
__all__ = [
    "BaseConvRNNCell", "ConvGRUCell", "ConvLSTMCell", "ConvRNNCell", "GRUCell", "LSTMCell",
    "RNNCell",
]
# fmt: on

GATES = {"rnn": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}
_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


class _WeightedCell(BaseRNNCell):
    _layout = "NC"

    def __init__(
        self, num_hidden: int, activation: Any, prefix: str, params: RNNParams | None, **inits: Any
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden, self._activation = num_hidden, activation
        self._shape: tuple[int, ...] = (0, num_hidden)
        self._iW, self._iB, self._hW, self._hB = (
            self.params.get(name, init=inits.get(name))
            for name in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")
        )

    @property
    def state_info(self) -> list[dict[str, Any]]:
        count = 2 if self._gate_names == GATES["lstm"] else 1
        return [{"shape": self._shape, "__layout__": self._layout} for _ in range(count)]

    def _term(self, role: str, *inputs: Symbol, name: str) -> Any:
        rows = self._num_hidden * len(self._gate_names)
        return sym.FullyConnected(*inputs, num_hidden=rows, name=name + role)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        self._counter += 1
        name = f"{self._prefix}t{self._counter}_"
        i2h = self._term("i2h", inputs, self._iW, self._iB, name=name)
        h2h = self._term("h2h", states[0], self._hW, self._hB, name=name)
        step = Step(name, self._activation, axis=self._layout.index("C"))
        new = step.with_gates(len(self._gate_names))(i2h, h2h, states)
        return new[0], new


class RNNCell(_WeightedCell):
    """As `gluon.rnn.RNNCell`."""

    _gate_names = GATES["rnn"]

    def __init__(
        self,
        num_hidden: int,
        activation: Any = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(num_hidden, activation, prefix, params)


class LSTMCell(_WeightedCell):
    """As `gluon.rnn.LSTMCell`. The forget gate's bias starts at `forget_bias`."""

    _gate_names = GATES["lstm"]

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params, i2h_bias=LSTMBias(forget_bias))


class GRUCell(_WeightedCell):
    """As `gluon.rnn.GRUCell`."""

    _gate_names = GATES["gru"]

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params)


class BaseConvRNNCell(_WeightedCell):
    """A cell with convolutions for its two terms. `input_shape` is that of a batch of one step."""

    _default_prefix = ""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        if not all(size % 2 for size in h2h_kernel):
            raise ArgumentError(
                f"h2h_kernel is {h2h_kernel}; only odd sizes keep the state's shape"
            )
        super().__init__(
            *(num_hidden, activation, self._default_prefix if prefix is None else prefix, params),
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        same = [step * (size - 1) // 2 for size, step in zip(h2h_kernel, h2h_dilate, strict=True)]
        self._layout = conv_layout
        self._windows = {
            "i2h": {
                "kernel": i2h_kernel,
                "stride": i2h_stride,
                "pad": i2h_pad,
                "dilate": i2h_dilate,
            },
            "h2h": {"kernel": h2h_kernel, "pad": same, "dilate": h2h_dilate},
        }
        shape = [*self._term("i2h", sym.var("x"), name="").infer_shape(x=input_shape)[1][0]]
        shape[0], shape[conv_layout.index("C")] = 0, num_hidden
        self._shape = tuple(shape)

    def _term(self, role: str, *inputs: Symbol, name: str) -> Any:
        both = {"num_filter": self._num_hidden * len(self._gate_names), "layout": self._layout}
        return sym.Convolution(*inputs, **both, **self._windows[role], name=name + role)


class ConvRNNCell(BaseConvRNNCell):
    """`RNNCell` with convolutions."""

    _gate_names, _default_prefix = GATES["rnn"], "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell):
    """`LSTMCell` with convolutions."""

    _gate_names, _default_prefix = GATES["lstm"], "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell):
    """`GRUCell` with convolutions."""

    _gate_names, _default_prefix = GATES["gru"], "ConvGRU_"
