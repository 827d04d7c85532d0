"""Cells whose states are feature maps, and whose affine maps are convolutions."""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Shape
from minigluon.nn.layers.windows import checked_layout, per_axis
from minigluon.nn.parameter import UNKNOWN
from minigluon.nn.rnn.base import StateInfo
from minigluon.nn.rnn.cells import WeightedCell
from minigluon.ops.cells import ELMAN, GRU, LSTM, Function
from minigluon.ops.window import CHANNELS_LAST

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _ConvCell(WeightedCell):
    _rank: ClassVar[int]

    def __init__(
        self,
        input_shape: Any,
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: str | Function = "tanh",
    ) -> None:
        layout = checked_layout(conv_layout, self._rank)
        last = layout in CHANNELS_LAST

        def in_layout(channels: int, sizes: Any) -> Shape:
            return (*sizes, channels) if last else (channels, *sizes)

        i2h, i2h_reach = self._window("i2h", i2h_kernel, i2h_dilate)
        h2h, h2h_reach = self._window("h2h", h2h_kernel, h2h_dilate)
        if not all(size % 2 for size in h2h["kernel"]):
            raise ArgumentError(
                f"h2h_kernel is {h2h_kernel}; only odd sizes keep the state's shape"
            )
        i2h["pad"] = per_axis("i2h_pad", i2h_pad, self._rank, 0)
        h2h["pad"] = tuple(reach // 2 for reach in h2h_reach)
        area = list(per_axis("input_shape", input_shape, self._rank + 1, UNKNOWN))
        channels = area.pop(-1 if last else 0)  # which the first input may settle
        area = [n + 2 * p - reach for n, p, reach in zip(area, i2h["pad"], i2h_reach, strict=True)]
        if min(area) < 1:
            raise ArgumentError(f"i2h_kernel {i2h_kernel} does not fit input_shape {input_shape}")

        rows = in_layout(channels, i2h["kernel"]), in_layout(hidden_channels, h2h["kernel"])
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = *weights, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_channels, *rows, initializers, activation)
        self._i2h, self._h2h, self._conv_layout = i2h, h2h, layout
        self._channel_axis = layout.index("C")
        self._state_shape = in_layout(self._hidden_size, area)

    def _window(self, name: str, kernel: Any, dilate: Any) -> tuple[dict[str, Shape], list[int]]:
        """A convolution's options, and by how much it shortens each axis without padding."""
        kernel = per_axis(f"{name}_kernel", kernel, self._rank, 1)
        dilate = per_axis(f"{name}_dilate", dilate, self._rank, 1)
        reach = [step * (size - 1) for size, step in zip(kernel, dilate, strict=True)]
        return {"kernel": kernel, "dilate": dilate}, reach

    def infer_shape(self, *args: Any) -> None:
        if isinstance(args[0], int):
            self._infer_at_depth(*args)
        else:
            self._settle(args[0].shape[1:])

    def _infer_at_depth(self, i: int, x: ndarray, is_bidirect: bool = False) -> None:
        if i == 0:
            self._settle(x.shape[-1 - self._rank :])

    def _settle(self, input_shape: Shape) -> None:
        shape = list(self.i2h_weight.shape or ())
        shape[self._channel_axis] = input_shape[self._channel_axis - 1]
        self.i2h_weight.shape = shape

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._kind.states)]

    def _terms(self, x: ndarray, h: ndarray) -> tuple[ndarray, ndarray]:
        both: Any = {
            "num_filter": self._kind.gates * self._hidden_size,
            "layout": self._conv_layout,
        }
        return (
            npx.convolution(x, self.i2h_weight.data(), self.i2h_bias.data(), **both | self._i2h),
            npx.convolution(h, self.h2h_weight.data(), self.h2h_bias.data(), **both | self._h2h),
        )

    def _describe(self) -> str:
        shape = self.i2h_weight.shape or ()
        sizes = f"{shape[self._channel_axis]} -> {shape[0]}"
        return f"{sizes}, {self._activation}, {self._conv_layout}"


class Conv1DRNNCell(_ConvCell):
    """As `Conv2DRNNCell`, over (batch, channels, width)."""

    _kind, _rank = ELMAN, 1


class Conv2DRNNCell(_ConvCell):
    """An `RNNCell` over (batch, channels, height, width), or with `conv_layout="NHWC"`.

    `input_shape` is that of one step of one sample. The states have `hidden_channels`, and the size
    that the input's convolution gives; theirs is padded to keep it, so its kernel must be odd.
    """

    _kind, _rank = ELMAN, 2


class Conv3DRNNCell(_ConvCell):
    """As `Conv2DRNNCell`, over (batch, channels, depth, height, width)."""

    _kind, _rank = ELMAN, 3


class Conv1DLSTMCell(_ConvCell):
    """An `LSTMCell` over (batch, channels, width); see `Conv2DRNNCell`."""

    _kind, _rank = LSTM, 1


class Conv2DLSTMCell(_ConvCell):
    """An `LSTMCell` over (batch, channels, height, width); see `Conv2DRNNCell`."""

    _kind, _rank = LSTM, 2


class Conv3DLSTMCell(_ConvCell):
    """An `LSTMCell` over (batch, channels, depth, height, width); see `Conv2DRNNCell`."""

    _kind, _rank = LSTM, 3


class Conv1DGRUCell(_ConvCell):
    """A `GRUCell` over (batch, channels, width); see `Conv2DRNNCell`."""

    _kind, _rank = GRU, 1


class Conv2DGRUCell(_ConvCell):
    """A `GRUCell` over (batch, channels, height, width); see `Conv2DRNNCell`."""

    _kind, _rank = GRU, 2


class Conv3DGRUCell(_ConvCell):
    """A `GRUCell` over (batch, channels, depth, height, width); see `Conv2DRNNCell`."""

    _kind, _rank = GRU, 3
