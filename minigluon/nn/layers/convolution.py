"""Convolution layers."""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.dispatch import check_arrays
from minigluon.core.errors import ArgumentError
from minigluon.core.op import AnyOp
from minigluon.core.types import Shape
from minigluon.nn.layers.activations import Activation
from minigluon.nn.layers.windows import Windowed, checked_layout, is_uneven, padding_for, per_axis
from minigluon.nn.parameter import Parameter, data_of, deferred
from minigluon.ops.checks import expect_at_least
from minigluon.ops.convolution import check_overhang, convolution, deconvolution
from minigluon.ops.window import CHANNELS_LAST

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class Convolution(Windowed):
    """The base of the plain, transposed and deformable convolution layers."""

    _op: ClassVar[AnyOp] = convolution
    _is_uneven = False  # its padding is "same", and more than the operator's `pad` can say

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
        kernel = per_axis("kernel_size", kernel_size, self._rank, 1)
        strides = per_axis("strides", strides, self._rank, 1)
        dilation = per_axis("dilation", dilation, self._rank, 1)
        self._spans = tuple(
            gap * (taps - 1) + 1 for gap, taps in zip(dilation, kernel, strict=True)
        )
        self._is_uneven = is_uneven(padding, self._spans, strides)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": strides,
            "pad": padding_for(0 if self._is_uneven else padding, self._spans),
            "dilate": dilation,
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": checked_layout(layout, self._rank),
        }
        shape = self._weight_shape(channels, in_channels)
        self.weight = deferred("weight", shape, weight_initializer)
        self.bias = deferred("bias", channels, bias_initializer) if use_bias else None
        self.act = Activation(activation) if activation else None

    def _weight_shape(self, channels: int, in_channels: int) -> Shape:
        """A transposed convolution's weight is that of the convolution that it undoes."""
        if self._op is deconvolution:
            channels, in_channels = in_channels, channels
        per_group, kernel = in_channels // self._kwargs["num_group"], self._kwargs["kernel"]
        if self._channel_axis < 0:
            return channels, *kernel, per_group
        return channels, per_group, *kernel

    def _main_weight(self) -> Parameter:
        return self.weight

    @property
    def _channel_axis(self) -> int:
        return -1 if self._kwargs["layout"] in CHANNELS_LAST else 1

    def _channels_of(self, x: ndarray) -> int:
        """The channels of an input, once the operator has accepted its shape."""
        assert self._op.weights is not None
        check_arrays(self._op, [x])
        shape = self._padded(x).type.shape
        if self._channel_axis < 0:
            # The operator has channels first. Slices let it be the one to refuse a wrong rank.
            shape = (*shape[:1], *shape[1:][-1:], *shape[1:-1])
        self._op.weights(shape, **self._kwargs)
        return shape[1]

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        shape = self._weight_shape(self._kwargs["num_filter"], self._channels_of(x))
        self._main_weight().shape = shape

    def _per_array_axis(self, values: list[Any], other: Any) -> list[Any]:
        """Put `other` in the places of the batch and the channels."""
        return [other, *values, other] if self._channel_axis < 0 else [other, other, *values]

    def _sizes(self, x: ndarray) -> Shape:
        return x.shape[1:-1] if self._channel_axis < 0 else x.shape[2:]

    def _padded(self, x: ndarray) -> ndarray:
        """Pad for ⌈size / stride⌉ windows, with an odd zero at the end."""
        if not self._is_uneven or x.ndim != self._rank + 2:
            return x
        widths = []
        for size, span, stride in zip(
            self._sizes(x), self._spans, self._kwargs["stride"], strict=True
        ):
            total = span - 1 - (size - 1) % stride
            total = total if span >= stride else max(total, 0)
            widths.append((total // 2, total - total // 2))
        return np.pad(x, self._per_array_axis(widths, (0, 0)))

    def _linear(self, x: ndarray) -> ndarray:
        check_arrays(self._op, [x])
        return npx.convolution(
            self._padded(x), self.weight.data(), data_of(self.bias), **self._kwargs
        )

    def forward(self, x: ndarray) -> ndarray:
        y = self._linear(x)
        return self.act(y) if self.act else y

    def __repr__(self) -> str:
        shape = self._main_weight().shape or ()
        options = self._kwargs
        grouped = max(shape[self._channel_axis] * options["num_group"], -1)
        parts = [f"{shape[0] if self._op is deconvolution else grouped} -> {options['num_filter']}"]
        parts += [f"kernel_size={options['kernel']}", f"stride={options['stride']}"]
        parts += ["padding=same"] if self._is_uneven else []
        parts += [f"padding={options['pad']}"] * any(options["pad"])
        parts += [f"output_padding={options.get('adj')}"] * any(options.get("adj", ()))
        parts += [f"dilation={options['dilate']}"] * (max(options["dilate"]) > 1)
        parts += [f"groups={options['num_group']}"] * (options["num_group"] > 1)
        parts += ["bias=False"] * options["no_bias"] + [repr(self.act)] * bool(self.act)
        return f"{type(self).__name__}({', '.join(parts)})"


class Conv1D(Convolution):
    """As `Conv2D`, over (batch, channels, width)."""

    _rank = 1


class Conv2D(Convolution):
    """y = activation(x ⋆ W + b), over (batch, channels, height, width), or with `layout="NHWC"`.

    W is (channels, in_channels / groups, *kernel_size). Each size of the output is
    ⌊(size + 2 padding - dilation (kernel_size - 1) - 1) / strides⌋ + 1. With `padding="same"` it is
    ⌈size / strides⌉, and an odd row or column of zeros goes at the end.
    """

    _rank = 2


class Conv3D(Convolution):
    """As `Conv2D`, over (batch, channels, depth, height, width)."""

    _rank = 3


class _Transposed(Convolution):
    _op = deconvolution

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
    ) -> None:
        geometry = kernel_size, strides, padding, dilation, groups, layout
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, in_channels)
        self._kwargs["adj"] = per_axis("output_padding", output_padding, self._rank, 0)
        if isinstance(padding, str) and padding == "same":
            if any(self._kwargs["adj"]):
                raise ArgumentError('padding="same" sets the size, so leave out output_padding')
            pairs = zip(self._spans, self._kwargs["stride"], strict=True)
            extra = [span - stride for span, stride in pairs]
            self._kwargs["pad"] = tuple(max(count, 0) // 2 for count in extra)
            self._kwargs["adj"] = tuple(max(-count, 0) for count in extra)
            self._is_uneven = any(count > 0 and count % 2 for count in extra)
        check_overhang("output_padding", self._kwargs["adj"], self._kwargs["stride"])

    def _padded(self, x: ndarray) -> ndarray:
        return x

    def _linear(self, x: ndarray) -> ndarray:
        y = npx.deconvolution(x, self.weight.data(), data_of(self.bias), **self._kwargs)
        if not self._is_uneven:
            return y
        pairs = zip(self._sizes(x), self._kwargs["stride"], strict=True)
        return y[tuple(self._per_array_axis([slice(n * step) for n, step in pairs], slice(None)))]


class Conv1DTranspose(_Transposed):
    """As `Conv2DTranspose`, over (batch, channels, width)."""

    _rank = 1


class Conv2DTranspose(_Transposed):
    """The transpose of `Conv2D`: each pixel adds a scaled copy of the kernel to the output.

    W is (in_channels, channels / groups, *kernel_size). Each size of the output is
    (size - 1) strides + dilation (kernel_size - 1) + 1 - 2 padding + output_padding, or with
    `padding="same"`, size × strides.
    """

    _rank = 2


class Conv3DTranspose(_Transposed):
    """As `Conv2DTranspose`, over (batch, channels, depth, height, width)."""

    _rank = 3
