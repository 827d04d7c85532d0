"""The discrete Fourier transform."""

from __future__ import annotations

import numpy as onp

from minigluon.core.errors import ShapeError
from minigluon.core.op import Op
from minigluon.core.types import ArrayType, Data
from minigluon.ops.checks import expect_float


def _dft_type(x: ArrayType, inverse: bool) -> ArrayType:
    if x.ndim < 2 or x.shape[-1] != 2 or not x.shape[-2]:
        raise ShapeError(f"the input has shape {x.shape}; expected (..., length > 0, 2)")
    return expect_float("the input", x)


def _dft(x: Data, inverse: bool) -> Data:
    numbers = x[..., 0] + 1j * x[..., 1]
    result = onp.fft.ifft(numbers, norm="forward") if inverse else onp.fft.fft(numbers)
    return onp.stack([result.real, result.imag], -1)


# Along the last axis but one; the last holds real and imaginary parts. Neither direction divides
# by the length, so each is the other's transpose.
dft: Op = Op(
    "dft",
    attrs={"inverse": False},
    infer=_dft_type,
    compute=_dft,
    grad=[lambda dy, y, x, inverse: dft(dy, inverse=not inverse)],
)
