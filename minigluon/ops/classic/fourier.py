"""The classic Fourier transforms, along the last axis. Each is the other's transpose.

A spectrum of n frequencies is 2n numbers: each real part, followed by its imaginary part.
"""

from __future__ import annotations

import numpy as onp

from minigluon.core.errors import ShapeError
from minigluon.core.op import ANY_VALUE, Op, Spelling
from minigluon.core.types import ArrayType, Data
from minigluon.ops.checks import expect_float

_TUNING = {"compute_size": ANY_VALUE}


def _transformed_type(x: ArrayType, given: int, made: int) -> ArrayType:
    """Each `given` numbers of the last axis become `made` numbers."""
    if not x.ndim or not x.shape[-1] or x.shape[-1] % given:
        expected = "a positive size" if given == 1 else "pairs of real and imaginary parts"
        raise ShapeError(f"the input has shape {x.shape}; expected a last axis with {expected}")
    return expect_float("the input", x).with_shape((*x.shape[:-1], x.shape[-1] // given * made))


def _fft(x: Data) -> Data:
    spectrum = onp.fft.fft(x)
    return onp.stack([spectrum.real, spectrum.imag], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])


fft: Op = Op(
    "classic_contrib_fft",
    infer=lambda x: _transformed_type(x, 1, 2),
    compute=_fft,
    grad=[lambda dy, y, x: ifft(dy)],
    mxnet=Spelling("_contrib_fft", {}, _TUNING),
)
ifft: Op = Op(
    "classic_contrib_ifft",
    infer=lambda x: _transformed_type(x, 2, 1),
    compute=lambda x: onp.fft.ifft(x[..., ::2] + 1j * x[..., 1::2], norm="forward").real.copy(),
    grad=[lambda dy, y, x: fft(dy)],
    mxnet=Spelling("_contrib_ifft", {}, _TUNING),
)
