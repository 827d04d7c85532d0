"""Distributions on the whole real line. Each is `loc + scale * z` for a standard z."""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

import math
from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.types import DType, Shape
from minigluon.np import noise
from minigluon.probability.distributions.constraint import Positive, Real
from minigluon.probability.distributions.distribution import Distribution, ExponentialFamily
from minigluon.probability.distributions.utils import EULER, LOG_ROOT_TAU, moment

__all__ = ["Cauchy", "Gumbel", "Laplace", "Normal", "StudentT"]


class _LocationScale(Distribution):
    """A subclass describes z, through the members whose names begin with `_standard`."""

    loc: ndarray
    scale: ndarray
    has_grad = True
    support = Real()
    arg_constraints = {"loc": Real(), "scale": Positive()}
    _standard_mean: ndarray | float = 0
    _standard_variance: ndarray | float
    _standard_entropy: ndarray | float

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, loc=loc, scale=scale)

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return super()._log_prob(z)

    def _standard_sample(self, shape: Shape, dtype: DType) -> ndarray:
        return self._standard_icdf(noise.open_uniform(shape, dtype))

    def _standard_cdf(self, z: ndarray) -> ndarray:
        return super()._cdf(z)

    def _standard_icdf(self, u: ndarray) -> ndarray:
        return super()._icdf(u)

    def _log_prob(self, x: ndarray) -> ndarray:
        return -np.log(self.scale) + self._standard_log_prob((x - self.loc) / self.scale)

    def _cdf(self, x: ndarray) -> ndarray:
        return self._standard_cdf((x - self.loc) / self.scale)

    def _icdf(self, u: ndarray) -> ndarray:
        return self.loc + self.scale * self._standard_icdf(u)

    def _sample(self, shape: Shape) -> ndarray:
        return self.loc + self.scale * self._standard_sample(shape, self.loc.dtype)

    @property
    def mean(self) -> ndarray:
        return self.loc + self.scale * self._standard_mean

    @property
    def variance(self) -> ndarray:
        return np.square(self.scale) * self._standard_variance

    def entropy(self) -> ndarray:
        return np.log(self.scale) + self._standard_entropy


class Normal(_LocationScale, ExponentialFamily):
    """p(z) = exp(-z² / 2) / √(2π), for z = (x - loc) / scale."""

    _standard_variance = 1
    _standard_entropy = 0.5 + LOG_ROOT_TAU

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return -0.5 * np.square(z) - LOG_ROOT_TAU

    def _standard_cdf(self, z: ndarray) -> ndarray:
        return 0.5 + 0.5 * npx.erf(z * math.sqrt(0.5))

    def _standard_icdf(self, u: ndarray) -> ndarray:
        return math.sqrt(2) * npx.erfinv(2 * u - 1)

    def _standard_sample(self, shape: Shape, dtype: DType) -> ndarray:
        return noise.normal(shape, dtype)


class Laplace(_LocationScale):
    """p(z) = exp(-|z|) / 2, for z = (x - loc) / scale."""

    _standard_variance = 2
    _standard_entropy = 1 + math.log(2)

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return -abs(z) - math.log(2)

    def _standard_cdf(self, z: ndarray) -> ndarray:
        tail = 0.5 * np.exp(np.where(z < 0, z, -z))  # abs would give z = 0 no slope
        return np.where(z < 0, tail, 1 - tail)

    def _standard_icdf(self, u: ndarray) -> ndarray:
        tail = np.log(2 * np.minimum(u, 1 - u))
        return np.where(u <= 0.5, tail, -tail)


class Cauchy(_LocationScale):
    """p(z) = 1 / (π (1 + z²)), for z = (x - loc) / scale."""

    _standard_mean = _standard_variance = math.nan
    _standard_entropy = math.log(4 * math.pi)

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return -np.log1p(np.square(z)) - math.log(math.pi)

    def _standard_cdf(self, z: ndarray) -> ndarray:
        return np.arctan(z) / math.pi + 0.5

    def _standard_icdf(self, u: ndarray) -> ndarray:
        return np.tan(math.pi * (u - 0.5))


class Gumbel(_LocationScale):
    """p(z) = exp(-z - exp(-z)), for z = (x - loc) / scale."""

    _standard_mean = EULER
    _standard_variance = math.pi**2 / 6
    _standard_entropy = 1 + EULER

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return -z - np.exp(-z)

    def _standard_cdf(self, z: ndarray) -> ndarray:
        return np.exp(-np.exp(-z))

    def _standard_icdf(self, u: ndarray) -> ndarray:
        return -np.log(-np.log(u))


class StudentT(_LocationScale):
    """p(z) ∝ (1 + z² / df)^(-(df + 1) / 2), for z = (x - loc) / scale."""

    df: ndarray
    arg_constraints = {"df": Positive(), **_LocationScale.arg_constraints}

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        Distribution.__init__(self, 0, validate_args, df=df, loc=loc, scale=scale)

    def _log_normalizer(self) -> ndarray:
        half = self.df / 2
        return np.log(math.pi * self.df) / 2 + npx.gammaln(half) - npx.gammaln(half + 0.5)

    def _standard_log_prob(self, z: ndarray) -> ndarray:
        return -(self.df + 1) / 2 * np.log1p(np.square(z) / self.df) - self._log_normalizer()

    def _standard_sample(self, shape: Shape, dtype: DType) -> ndarray:
        half = self.df / 2
        spread = np.exp((np.log(half) - noise.log_gamma(shape, half)) / 2)
        return noise.normal(shape, dtype) * spread

    @property
    def _standard_mean(self) -> ndarray:  # type: ignore[override]
        return np.where(self.df > 1, np.zeros_like(self.df), math.nan)

    @property
    def _standard_variance(self) -> ndarray:  # type: ignore[override]
        return moment(self.df, self.df - 2, self._standard_mean + math.inf)

    @property
    def _standard_entropy(self) -> ndarray:  # type: ignore[override]
        half = self.df / 2
        return (half + 0.5) * (npx.digamma(half + 0.5) - npx.digamma(half)) + self._log_normalizer()
