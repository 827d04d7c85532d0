"""Deformable convolution layers."""

from __future__ import annotations

import inspect
import math
from typing import Any, ClassVar

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import check_choice
from minigluon.nn.layers.convolution import Convolution
from minigluon.nn.layers.windows import refuse_uneven
from minigluon.nn.parameter import Parameter, data_of, deferred
from minigluon.ops.checks import expect_at_least

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(Convolution):
    _per_tap: ClassVar[int]  # the channels that the first convolution gives for each tap
    _op_name: ClassVar[str]

    def __init__(
        self,
        channels: int,
        kernel_size: Any = 1,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str | None = None,
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: None = None,
    ) -> None:
        check_choice("op_name", op_name, self._op_name, None)
        check_choice("adj", adj, None)
        expect_at_least("num_deformable_group", num_deformable_group, 1)
        geometry = kernel_size, strides, padding, dilation, groups, layout
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, in_channels)
        if self._is_uneven:
            refuse_uneven(self)
        self._groups = num_deformable_group
        self._taps = num_deformable_group * math.prod(self._kwargs["kernel"])
        count = self._per_tap * self._taps
        self._offset_kwargs: dict[str, Any] = self._kwargs | {
            "num_filter": count,
            "no_bias": not offset_use_bias,
        }
        shape = self._weight_shape(count, in_channels)
        self.offset_weight = deferred("offset_weight", shape, offset_weight_initializer)
        self.offset_bias = (
            deferred("offset_bias", count, offset_bias_initializer) if offset_use_bias else None
        )
        self.deformable_conv_weight, self.deformable_conv_bias = self.weight, self.bias
        del self.weight, self.bias  # MXNet's files know them by the longer names

    @classmethod
    def _default(cls, parameter: inspect.Parameter) -> Any:
        return cls._op_name if parameter.name == "op_name" else super()._default(parameter)

    def _main_weight(self) -> Parameter:
        return self.deformable_conv_weight

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        super().infer_shape(x)
        count = self._per_tap * self._taps
        self.offset_weight.shape = self._weight_shape(count, self._channels_of(x))

    def forward(self, x: ndarray) -> ndarray:
        moves = npx.convolution(
            x, self.offset_weight.data(), data_of(self.offset_bias), **self._offset_kwargs
        )
        weights = self.deformable_conv_weight.data(), data_of(self.deformable_conv_bias)
        y = self._convolve(x, moves, *weights, num_deformable_group=self._groups, **self._kwargs)
        return self.act(y) if self.act else y

    def _convolve(self, x: ndarray, moves: ndarray, *weights: Any, **options: Any) -> ndarray:
        return npx.deformable_convolution(x, moves, *weights, **options)


class DeformableConvolution(_Deformable):
    """`Conv2D` whose taps move by offsets that a second convolution of the input predicts.

    The input's channels form `num_deformable_group` groups, each with its own offsets. They start
    at zero, as a plain convolution. `op_name` and `adj` can only have their defaults.
    """

    _rank, _per_tap, _op_name = 2, 2, "DeformableConvolution"


class ModulatedDeformableConvolution(_Deformable):
    """`DeformableConvolution` that also predicts a factor of 2 sigmoid(m) for each tap."""

    _rank, _per_tap, _op_name = 2, 3, "ModulatedDeformableConvolution"

    def _convolve(self, x: ndarray, moves: ndarray, *weights: Any, **options: Any) -> ndarray:
        offset, gates = np.split(moves, [2 * self._taps], self._channel_axis)
        mask = 2 * npx.sigmoid(gates)
        return npx.modulated_deformable_convolution(x, offset, mask, *weights, **options)
