"""Special functions of each element. They need SciPy, which the extra `special` installs."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, deliver, ndarray
from minigluon.ops import special as ops

__all__ = ["digamma", "erfinv", "gamma", "gammaln"]


def gamma(data: Any, out: ndarray | None = None) -> ndarray:
    """Γ(x), which is (x - 1)! at the positive integers."""
    return deliver(ops.gamma(as_array(data)), out)


def gammaln(data: Any, out: ndarray | None = None) -> ndarray:
    """log |Γ(x)|, which stays finite long after Γ overflows."""
    return deliver(ops.gammaln(as_array(data)), out)


def digamma(data: Any, out: ndarray | None = None) -> ndarray:
    """ψ(x), the derivative of `gammaln`."""
    return deliver(ops.digamma(as_array(data)), out)


def erfinv(data: Any, out: ndarray | None = None) -> ndarray:
    """The inverse of `erf`: infinite at ±1, and NaN beyond."""
    return deliver(ops.erfinv(as_array(data)), out)
