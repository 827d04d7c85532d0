"""Fourier transforms of real signals. Arrays cannot be complex, so a `Spectrum` holds two.

`n` cuts the signal or pads it with zeros. `norm` says which direction divides by n: "backward",
"forward", or with "ortho" both by √n.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from minigluon.core.array import Key, as_array, as_attribute, call, ndarray
from minigluon.core.errors import ArgumentError, DTypeError, check_choice
from minigluon.core.tree import Record
from minigluon.core.types import ArrayLike, Data, Shape, floating
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import arange, full, full_like
from minigluon.ops.elementwise import select
from minigluon.ops.fourier import dft
from minigluon.ops.shape import join, move_axis, stack

__all__ = ["Spectrum", "fft", "fftfreq", "ifft", "irfft", "irfft2", "rfft", "rfft2", "rfftfreq"]


@dataclass(eq=False)
class Spectrum(Record):
    """Complex numbers as their `real` and `imag` parts.

    It takes subscripts, `abs`, `+`, `-` and `*`, and `/` by real numbers.
    """

    real: ndarray
    imag: ndarray

    @property
    def shape(self) -> Shape:
        """That of each part."""
        return self.real.shape

    def conj(self) -> Spectrum:
        """The complex conjugates."""
        return Spectrum(self.real, -self.imag)

    def angle(self) -> ndarray:
        """The phases, from -π to π."""
        return call("arctan2", self.imag, self.real)

    def asnumpy(self) -> Data:
        """A complex NumPy array."""
        return self.real.asnumpy() + 1j * self.imag.asnumpy()

    def __abs__(self) -> ndarray:
        """The magnitudes. One that is 0 has a gradient of 0, so silence gives no NaN."""
        sounds = (self.real != 0) | (self.imag != 0)
        return select(sounds, call("hypot", select(sounds, self.real, 1), self.imag), 0)

    def __getitem__(self, key: Key) -> Spectrum:
        return Spectrum(self.real[key], self.imag[key])

    def __add__(self, other: Any) -> Spectrum:
        other = _as_spectrum(other)
        return Spectrum(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Spectrum:
        return self + _as_spectrum(other) * -1

    def __mul__(self, other: Any) -> Spectrum:
        if not isinstance(other, Spectrum | complex):
            return Spectrum(self.real * other, self.imag * other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Spectrum(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: ArrayLike) -> Spectrum:
        return Spectrum(self.real / other, self.imag / other)

    __radd__, __rmul__ = __add__, __mul__

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise DTypeError(
            "a Spectrum is no array; use abs(s), s.angle(), s.real and s.imag, or s.asnumpy()"
        )


def _as_spectrum(a: Any) -> Spectrum:
    if isinstance(a, Spectrum):
        return a
    if isinstance(a, complex) or getattr(getattr(a, "dtype", None), "kind", "") == "c":
        return Spectrum(as_array(a.real), as_array(a.imag))
    real = as_array(a)
    real = real.astype(floating(real.dtype), copy=False)
    return Spectrum(real, full_like(real, fill_value=0))


def _pairs(a: Any, axis: int, n: int | None) -> ndarray:
    """Lay a signal out as `dft` takes it, with `n` elements."""
    a = _as_spectrum(a)
    pairs = stack(*(move_axis(part, axis, -1) for part in (a.real, a.imag)), axis=-1)
    if n is None:
        return pairs
    zeros = full(shape=(*pairs.shape[:-2], n, 2), value=0, dtype=pairs.dtype.name)
    return join([pairs, zeros], -2)[..., :n, :]  # one graph for shorter and longer signals


def _length(n: int | None) -> int | None:
    expect_at_least("n", 1 if n is None else as_attribute(n), 1)
    return None if n is None else as_attribute(n)


def _transformed(pairs: ndarray, norm: str | None, inverse: bool) -> ndarray:
    check_choice("norm", norm, None, "backward", "forward", "ortho")
    result, n = dft(pairs, inverse=inverse), pairs.shape[-2]
    if norm == "ortho":
        root: float = n**0.5
        return result / root
    return result / n if inverse != (norm == "forward") else result


def _spectrum(pairs: ndarray, axis: int) -> Spectrum:
    return Spectrum(move_axis(pairs[..., 0], -1, axis), move_axis(pairs[..., 1], -1, axis))


def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Spectrum:
    """Σ a[t] exp(-2πi k t / n) for each k, of a real array or a `Spectrum`."""
    return _spectrum(_transformed(_pairs(a, axis, _length(n)), norm, False), axis)


def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Spectrum:
    """The inverse of `fft`."""
    return _spectrum(_transformed(_pairs(a, axis, _length(n)), norm, True), axis)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Spectrum:
    """The first n // 2 + 1 elements of a real signal's `fft`. The others mirror them."""
    pairs = _transformed(_pairs(as_array(a), axis, _length(n)), norm, False)
    return _spectrum(pairs[..., : pairs.shape[-2] // 2 + 1, :], axis)


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> ndarray:
    """The real signal of length `n` whose `rfft` is `a`. By default its length is even."""
    a = _as_spectrum(a)
    count = _length(2 * (a.shape[axis] - 1) if n is None else n)
    assert count is not None
    half = _pairs(a, axis, count // 2 + 1)
    k = arange(stop=half.shape[-2], dtype="int64")[:, None]
    both = half * (1 + ((k > 0) & (2 * k < count)).astype(half.dtype))  # each with its mirror
    signal = _transformed(_pairs(_spectrum(both, -1), -1, count), norm, True)
    return move_axis(signal[..., 0], -1, axis)


def _two(s: Any, axes: Any) -> list[tuple[Any, int]]:
    lengths = (None, None) if s is None else s
    if not len(lengths) == len(axes) == 2:
        raise ArgumentError(f"s is {s} and axes is {axes}; expected two of each")
    return list(zip(lengths, axes, strict=True))


def rfft2(a: ArrayLike, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Spectrum:
    """`rfft` along the second of `axes`, then `fft` along the first. `s` holds each one's `n`."""
    first, second = _two(s, axes)
    return fft(rfft(a, *second, norm), *first, norm)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> ndarray:
    """The inverse of `rfft2`."""
    first, second = _two(s, axes)
    return irfft(ifft(a, *first, norm), *second, norm)


def rfftfreq(n: int, d: float = 1.0) -> ndarray:
    """The frequencies of `rfft`'s elements, for `n` samples that are `d` apart."""
    expect_at_least("n", as_attribute(n), 1)
    return arange(stop=as_attribute(n) // 2 + 1, dtype="float32") / (n * d)


def fftfreq(n: int, d: float = 1.0) -> ndarray:
    """The frequencies of `fft`'s elements, of which the later half are negative."""
    expect_at_least("n", as_attribute(n), 1)
    k = arange(stop=as_attribute(n), dtype="float32")
    return select(2 * k < n, k, k - n) / (n * d)
