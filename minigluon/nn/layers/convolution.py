"""Convolution layers."""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.dispatch import check_arrays
from minigluon.core.errors import ArgumentError
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.activations import Activation
from minigluon.nn.layers.weights import deferred
from minigluon.nn.layers.windows import checked_layout, per_axis
from minigluon.ops.checks import expect_at_least
from minigluon.ops.convolution import convolution
from minigluon.ops.window import CHANNELS_LAST

__all__ = ["Conv1D", "Conv2D", "Conv3D"]


class _Conv(HybridBlock):
    _rank: ClassVar[int]

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
    ) -> None:
        super().__init__()
        channels, groups = int(channels), int(groups)
        expect_at_least("channels", channels, 1)
        expect_at_least("groups", groups, 1)
        if channels % groups or max(in_channels, 0) % groups:
            raise ArgumentError(f"{groups} groups must divide both channels and in_channels")
        self._kwargs: dict[str, Any] = {
            "kernel": per_axis("kernel_size", kernel_size, self._rank, 1),
            "stride": per_axis("strides", strides, self._rank, 1),
            "pad": per_axis("padding", padding, self._rank, 0),
            "dilate": per_axis("dilation", dilation, self._rank, 1),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": checked_layout(layout, self._rank),
        }
        shape = self._in_layout((channels, in_channels // groups, *self._kwargs["kernel"]))
        self.weight = deferred("weight", shape, weight_initializer)
        self.bias = deferred("bias", channels, bias_initializer) if use_bias else None
        self.act = Activation(activation) if activation else None

    def _in_layout(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        last = self._kwargs["layout"] in CHANNELS_LAST
        return (shape[0], *shape[2:], shape[1]) if last else shape

    def _channels_first(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        last = self._kwargs["layout"] in CHANNELS_LAST
        return (*shape[:1], *shape[1:][-1:], *shape[1:-1]) if last else shape

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        assert convolution.weights is not None
        check_arrays(convolution, [x])
        shapes = convolution.weights(self._channels_first(x.type.shape), **self._kwargs)
        self.weight.shape = self._in_layout(shapes[0])

    def forward(self, x: ndarray) -> ndarray:
        y = npx.convolution(
            x, self.weight.data(), self.bias.data() if self.bias else None, **self._kwargs
        )
        return self.act(y) if self.act else y

    def __repr__(self) -> str:
        filters, channels, *_ = self._channels_first(self.weight.shape or ())
        options = self._kwargs
        parts = [f"{max(channels * options['num_group'], -1)} -> {filters}"]
        parts += [f"kernel_size={options['kernel']}", f"stride={options['stride']}"]
        parts += [f"padding={options['pad']}"] * any(options["pad"])
        parts += [f"dilation={options['dilate']}"] * (max(options["dilate"]) > 1)
        parts += [f"groups={options['num_group']}"] * (options["num_group"] > 1)
        parts += ["bias=False"] * options["no_bias"] + [repr(self.act)] * bool(self.act)
        return f"{type(self).__name__}({', '.join(parts)})"


class Conv1D(_Conv):
    """As `Conv2D`, over (batch, channels, width)."""

    _rank = 1


class Conv2D(_Conv):
    """y = activation(x ⋆ W + b), over (batch, channels, height, width), or with `layout="NHWC"`.

    W is (channels, in_channels / groups, *kernel_size). Each size of the output is
    ⌊(size + 2 padding - dilation (kernel_size - 1) - 1) / strides⌋ + 1.
    """

    _rank = 2


class Conv3D(_Conv):
    """As `Conv2D`, over (batch, channels, depth, height, width)."""

    _rank = 3
