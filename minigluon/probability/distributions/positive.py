"""Distributions on a half-line."""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

import math
from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.types import Shape
from minigluon.np import noise
from minigluon.ops import distributions
from minigluon.probability.distributions import constraint
from minigluon.probability.distributions.constraint import NonNegative, Positive
from minigluon.probability.distributions.distribution import Distribution, ExponentialFamily
from minigluon.probability.distributions.real import Cauchy, Normal
from minigluon.probability.distributions.utils import EULER, log_beta, moment, xlogy

# fmt: off
__all__ = [
    "Chi2", "Exponential", "FisherSnedecor", "Gamma", "HalfCauchy", "HalfNormal", "Pareto",
    "Poisson", "Weibull",
]
# fmt: on


class _Positive(Distribution):
    has_grad = True
    support = Positive()


class _Scaled(_Positive):
    scale: ndarray
    arg_constraints = {"scale": Positive()}

    def __init__(self, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, scale=scale)


class Exponential(_Scaled, ExponentialFamily):
    """p(x) = exp(-x / scale) / scale"""

    @property
    def rate(self) -> ndarray:
        """1 / scale"""
        return 1 / self.scale

    def _log_prob(self, x: ndarray) -> ndarray:
        return -np.log(self.scale) - x / self.scale

    def _cdf(self, x: ndarray) -> ndarray:
        return -np.expm1(-x / self.scale)

    def _icdf(self, u: ndarray) -> ndarray:
        return -np.log1p(-u) * self.scale

    def _sample(self, shape: Shape) -> ndarray:
        return noise.exponential(shape, self.scale.dtype) * self.scale

    @property
    def mean(self) -> ndarray:
        return self.scale

    @property
    def variance(self) -> ndarray:
        return np.square(self.scale)

    def entropy(self) -> ndarray:
        return 1 + np.log(self.scale)


class _Folded(_Scaled):
    """|x|, for an x that is symmetric around 0."""

    _whole: type[Normal | Cauchy]
    _standard_mean: float
    _standard_variance: float
    loc = 0

    def _log_prob(self, x: ndarray) -> ndarray:
        return self._unfolded()._log_prob(x) + math.log(2)

    def _unfolded(self) -> Distribution:
        return self._whole(0, self.scale, validate_args=False)

    def _cdf(self, x: ndarray) -> ndarray:
        return 2 * self._unfolded()._cdf(x) - 1

    def _icdf(self, u: ndarray) -> ndarray:
        return self._unfolded()._icdf((u + 1) / 2)

    def _sample(self, shape: Shape) -> ndarray:
        return abs(self._unfolded()._sample(shape))

    @property
    def mean(self) -> ndarray:
        return self.scale * self._standard_mean

    @property
    def variance(self) -> ndarray:
        return np.square(self.scale) * self._standard_variance

    def entropy(self) -> ndarray:
        return self._unfolded().entropy() - math.log(2)


class HalfNormal(_Folded):
    """|x|, for x from Normal(0, scale)."""

    _whole = Normal
    _standard_mean, _standard_variance = math.sqrt(2 / math.pi), 1 - 2 / math.pi


class HalfCauchy(_Folded):
    """|x|, for x from Cauchy(0, scale)."""

    _whole = Cauchy
    _standard_mean = _standard_variance = math.inf


class Gamma(_Positive, ExponentialFamily):
    """p(x) = x^(shape - 1) exp(-x / scale) / (Γ(shape) scale^shape)"""

    shape: ndarray
    scale: ndarray
    arg_constraints = {"shape": Positive(), "scale": Positive()}

    def __init__(self, shape: Any, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, shape=shape, scale=scale)

    def _log_normalizer(self) -> ndarray:
        return npx.gammaln(self.shape) + self.shape * np.log(self.scale)

    def _log_prob(self, x: ndarray) -> ndarray:
        return xlogy(self.shape - 1, x) - x / self.scale - self._log_normalizer()

    def _sample(self, shape: Shape) -> ndarray:
        x = noise.gamma(shape, self.shape) * self.scale
        return np.maximum(x, float(np.finfo(x.dtype).tiny))  # 0 is outside the support

    @property
    def mean(self) -> ndarray:
        return self.shape * self.scale

    @property
    def variance(self) -> ndarray:
        return self.shape * np.square(self.scale)

    def entropy(self) -> ndarray:
        k = self.shape
        return k + np.log(self.scale) + npx.gammaln(k) + (1 - k) * npx.digamma(k)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal values: Gamma(df / 2, 2)."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(noise.as_floats(df)[0] / 2, 2, validate_args)

    @property
    def df(self) -> ndarray:
        """The degrees of freedom."""
        return self.shape * 2


class FisherSnedecor(_Positive):
    """The F distribution: (Chi2(df1) / df1) / (Chi2(df2) / df2)."""

    df1: ndarray
    df2: ndarray
    arg_constraints = {"df1": Positive(), "df2": Positive()}

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, df1=df1, df2=df2)

    def _log_prob(self, x: ndarray) -> ndarray:
        a, b = self.df1 / 2, self.df2 / 2
        return a * np.log(a / b) + xlogy(a - 1, x) - (a + b) * np.log1p(a / b * x) - log_beta(a, b)

    def _sample(self, shape: Shape) -> ndarray:
        return noise.variance_ratio(shape, self.df1, self.df2)

    @property
    def mean(self) -> ndarray:
        return moment(self.df2, self.df2 - 2)

    @property
    def variance(self) -> ndarray:
        m, n = self.df1, self.df2
        return moment(2 * n * n * (m + n - 2), m * np.square(n - 2) * (n - 4))


class Weibull(_Positive):
    """The distribution function is 1 - exp(-(x / scale)^concentration)."""

    concentration: ndarray
    scale: ndarray
    arg_constraints = {"concentration": Positive(), "scale": Positive()}

    def __init__(
        self, concentration: Any, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        super().__init__(0, validate_args, concentration=concentration, scale=scale)

    def _log_prob(self, x: ndarray) -> ndarray:
        k, z = self.concentration, x / self.scale
        return np.log(k / self.scale) + xlogy(k - 1, z) - z**k

    def _cdf(self, x: ndarray) -> ndarray:
        return -np.expm1(-((x / self.scale) ** self.concentration))

    def _icdf(self, u: ndarray) -> ndarray:
        return self.scale * (-np.log1p(-u)) ** (1 / self.concentration)

    def _sample(self, shape: Shape) -> ndarray:
        return self._icdf(noise.open_uniform(shape, self.scale.dtype))

    @property
    def mean(self) -> ndarray:
        return self.scale * npx.gamma(1 + 1 / self.concentration)

    @property
    def variance(self) -> ndarray:
        return np.square(self.scale) * npx.gamma(1 + 2 / self.concentration) - np.square(self.mean)

    def entropy(self) -> ndarray:
        return EULER * (1 - 1 / self.concentration) + np.log(self.scale / self.concentration) + 1


class Pareto(_Positive):
    """The distribution function is 1 - (scale / x)^alpha, for x ≥ scale."""

    alpha: ndarray
    scale: ndarray
    arg_constraints = {"alpha": Positive(), "scale": Positive()}
    support = constraint.dependent_property(lambda self: constraint.GreaterThanEq(self.scale))

    def __init__(self, alpha: Any, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, alpha=alpha, scale=scale)

    def _log_prob(self, x: ndarray) -> ndarray:
        return np.log(self.alpha / x) + self.alpha * np.log(self.scale / x)

    def _cdf(self, x: ndarray) -> ndarray:
        return -np.expm1(self.alpha * np.log(self.scale / x))

    def _icdf(self, u: ndarray) -> ndarray:
        return self.scale * np.exp(-np.log1p(-u) / self.alpha)

    def _sample(self, shape: Shape) -> ndarray:
        return self._icdf(noise.uniform(shape, self.scale.dtype))

    @property
    def mean(self) -> ndarray:
        return moment(self.alpha * self.scale, self.alpha - 1)

    @property
    def variance(self) -> ndarray:
        a = self.alpha
        return moment(a * np.square(self.scale), np.square(a - 1) * (a - 2))

    def entropy(self) -> ndarray:
        return np.log(self.scale / self.alpha) + 1 / self.alpha + 1


class Poisson(ExponentialFamily):
    """P(k) = rateᵏ exp(-rate) / k!"""

    rate: ndarray
    support = constraint.NonNegativeInteger()
    arg_constraints = {"rate": NonNegative()}

    def __init__(self, rate: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, rate=rate)

    def _log_prob(self, x: ndarray) -> ndarray:
        return xlogy(x, self.rate) - self.rate - npx.gammaln(x + 1)

    def _sample(self, shape: Shape) -> ndarray:
        return noise.draw(distributions.poisson, self.rate, shape=shape).astype(self.rate.dtype)

    @property
    def mean(self) -> ndarray:
        return self.rate

    variance = mean
