"""Layers that move pixels around."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.windows import checked_layout, per_axis
from minigluon.ops.checks import expect_at_least

__all__ = ["PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D", "ReflectionPad2D"]


class ReflectionPad2D(HybridBlock):
    """Extends an image by `padding` on each side, mirrored about its outermost pixels.

    `padding` may also be the eight widths that `npx.pad` takes.
    """

    def __init__(self, padding: Any = 0) -> None:
        super().__init__()
        widths = as_attribute(padding)
        self._padding = widths if isinstance(widths, tuple) else (0,) * 4 + (widths,) * 4
        expect_at_least("padding", widths, 0)
        if len(self._padding) != 8:
            raise ArgumentError(f"padding is {padding}; expected one number or 8")

    def forward(self, x: ndarray) -> ndarray:
        return npx.pad(x, "reflect", self._padding)


class _PixelShuffle(HybridBlock):
    _rank: ClassVar[int]

    def __init__(self, factor: Any) -> None:
        super().__init__()
        self._factors = per_axis("factor", factor, self._rank, 1)

    def forward(self, x: ndarray) -> ndarray:
        rank, block = self._rank, math.prod(self._factors)
        if x.ndim != rank + 2 or x.type.shape[1] % block:
            raise ShapeError(
                f"the input has shape {x.type.shape}; expected {checked_layout(None, rank)} with a "
                f"multiple of {block} channels"
            )
        batch, channels, *sizes = x.shape
        blocks = x.reshape(batch, channels // block, *self._factors, *sizes)
        pairs = [axis for fine in range(2, 2 + rank) for axis in (fine + rank, fine)]
        grown = [size * factor for size, factor in zip(sizes, self._factors, strict=True)]
        return blocks.transpose(0, 1, *pairs).reshape(batch, channels // block, *grown)

    def _describe(self) -> str:
        return str(self._factors if self._rank > 1 else self._factors[0])


class PixelShuffle1D(_PixelShuffle):
    """As `PixelShuffle2D`: (N, C f, W) becomes (N, C, W f)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Spreads channels out into blocks of pixels: (N, C f₁ f₂, H, W) becomes (N, C, H f₁, W f₂)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """As `PixelShuffle2D`: (N, C f₁ f₂ f₃, D, H, W) becomes (N, C, D f₁, H f₂, W f₃)."""

    _rank = 3
