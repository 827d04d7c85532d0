"""Statistics of each channel of a tensor, gathered batch by batch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as onp

from minigluon.core.types import Data, Shape
from minigluon.graph.ir import Node
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import as_rows
from minigluon.quantization.collectors import Range

_FEWEST_VALUES = 32


@dataclass(frozen=True)
class Channels:
    """What each channel of a tensor has held. For a dense layer, channels are features."""

    count: int  # of the values of each
    low: Data
    high: Data
    mean: Data
    variance: Data
    shape: Shape  # with which one value for each broadcasts against the tensor; () if none does

    @staticmethod
    def of(layer: Node, x: Data) -> Channels:
        """Those of a layer's input, or of a convolution's result."""
        if layer.op is convolution:
            axes, shape = (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2))
        else:
            rows = as_rows(x, layer.attrs["flatten"])
            x, axes, shape = (
                rows,
                (0,),
                x.shape[-1:] * (x.ndim > 1 and x.shape[-1] == rows.shape[1]),
            )
        with onp.errstate(all="ignore"):
            found = x.min(axes), x.max(axes), x.mean(axes, float), x.var(axes)
        low, high, mean, variance = (each.astype(float) for each in found)
        return Channels(x.size // x.shape[1], low, high, mean, variance, shape)

    def joined(self, other: Channels | None) -> Channels:
        if other is None:
            return self
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        return Channels(
            count,
            onp.minimum(self.low, other.low),
            onp.maximum(self.high, other.high),
            self.mean + share * gap,
            (1 - share) * (self.variance + share * gap**2) + share * other.variance,
            self.shape if self.shape == other.shape else (),
        )

    @property
    def range(self) -> Range:
        return float(self.low.min()), float(self.high.max())

    @property
    def is_ample(self) -> bool:
        """Whether there were enough values, and different ones, to tell how the channels differ."""
        varies = self.variance.max() > 1e-8 * onp.square(self.mean).max()
        return self.count >= _FEWEST_VALUES and bool(varies)
