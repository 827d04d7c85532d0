"""The discrete Fourier transform."""

from __future__ import annotations

from minigluon.core.types import FLOAT64
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.table import writes


@writes("dft")
def _dft(g: Builder, y: Layout, x: Tensor, inverse: bool) -> Tensor:
    """ONNX's inverse divides by the length. ONNX Runtime's float32 loses digits."""
    length = x.shape[-2]
    rows = g("DFT", x.cast(FLOAT64).reshape([-1, length, 2]), axis=1, inverse=int(inverse))
    return (rows * length if inverse else rows).reshape(x.shape)
