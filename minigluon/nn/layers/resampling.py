"""Layers that bring their input to a given size."""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.types import as_tuple
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.npx.resampling import MODES, adaptive_pooling, interpolate

# fmt: off
__all__ = [
    "AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "Upsample",
]
# fmt: on


class Upsample(HybridBlock):
    """Resizes the axes after the channels, to a `size` or by a `scale_factor`.

    The arguments are those of `npx.interpolate`.
    """

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
    ) -> None:
        super().__init__()
        check_choice("mode", mode, *MODES)
        if (size is None) == (scale_factor is None):
            raise ArgumentError("Upsample needs either a size or a scale_factor")
        amount = {"size": size} if scale_factor is None else {"scale_factor": scale_factor}
        self._kwargs = {**amount, "mode": mode, "align_corners": align_corners}

    def forward(self, x: ndarray) -> ndarray:
        return interpolate(x, **self._kwargs)

    def _describe(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._kwargs.items())


class _AdaptivePool(HybridBlock):
    _rank: ClassVar[int]
    _type: ClassVar[str]

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self._size = as_tuple(as_attribute(output_size), self._rank)
        if len(self._size) != self._rank:
            raise ArgumentError(f"output_size is {output_size}; expected 1 or {self._rank} sizes")

    def forward(self, x: ndarray) -> ndarray:
        return adaptive_pooling(x, self._size, self._type)

    def _describe(self) -> str:
        return f"output_size={self._size}"


class AdaptiveAvgPool1D(_AdaptivePool):
    """The means of `output_size` cells of a sequence. See `npx.adaptive_pooling`."""

    _rank, _type = 1, "avg"


class AdaptiveAvgPool2D(_AdaptivePool):
    """The means of `output_size` cells of an image."""

    _rank, _type = 2, "avg"


class AdaptiveAvgPool3D(_AdaptivePool):
    """The means of `output_size` cells of a volume."""

    _rank, _type = 3, "avg"


class AdaptiveMaxPool1D(_AdaptivePool):
    """The largest values of `output_size` cells of a sequence."""

    _rank, _type = 1, "max"


class AdaptiveMaxPool2D(_AdaptivePool):
    """The largest values of `output_size` cells of an image."""

    _rank, _type = 2, "max"


class AdaptiveMaxPool3D(_AdaptivePool):
    """The largest values of `output_size` cells of a volume."""

    _rank, _type = 3, "max"
