"""Distributions on an interval."""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.types import Shape
from minigluon.np import noise
from minigluon.probability.distributions import constraint
from minigluon.probability.distributions.constraint import Positive, Real
from minigluon.probability.distributions.distribution import Distribution, ExponentialFamily
from minigluon.probability.distributions.utils import (
    log_beta,
    off_the_edges,
    safe_log,
    weighted,
    xlogy,
)

__all__ = ["Beta", "Uniform"]


class Uniform(Distribution):
    """p(x) = 1 / (high - low), from `low` to `high`. As in MXNet, `log_prob` is float64."""

    low: ndarray
    high: ndarray
    has_grad = True
    arg_constraints = {"low": Real(), "high": Real()}
    support = constraint.dependent_property(lambda self: constraint.Interval(self.low, self.high))

    def __init__(self, low: Any = 0.0, high: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, low=low, high=high)
        if self._validate_args:
            self.high = self._check("high", constraint.GreaterThan(self.low), self.high)

    def _log_prob(self, x: ndarray) -> ndarray:
        return np.where(np.isnan(x), x, -self.entropy()).astype("float64")

    def _cdf(self, x: ndarray) -> ndarray:
        return (x - self.low) / (self.high - self.low)

    def _icdf(self, u: ndarray) -> ndarray:
        return self.low + u * (self.high - self.low)

    def _sample(self, shape: Shape) -> ndarray:
        return self._icdf(noise.uniform(shape, self.low.dtype))

    @property
    def mean(self) -> ndarray:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> ndarray:
        return np.square(self.high - self.low) / 12

    def entropy(self) -> ndarray:
        return np.log(self.high - self.low)


class Beta(ExponentialFamily):
    """p(x) = x^(alpha - 1) (1 - x)^(beta - 1) / B(alpha, beta), from 0 to 1."""

    alpha: ndarray
    beta: ndarray
    has_grad = True
    support = constraint.UnitInterval()
    arg_constraints = {"alpha": Positive(), "beta": Positive()}

    def __init__(self, alpha: Any, beta: Any, validate_args: bool | None = None) -> None:
        super().__init__(0, validate_args, alpha=alpha, beta=beta)

    def _log_prob(self, x: ndarray) -> ndarray:
        a, b = self.alpha, self.beta
        return xlogy(a - 1, x) + weighted(b - 1, safe_log(-x, plus_one=True)) - log_beta(a, b)

    def _sample(self, shape: Shape) -> ndarray:
        return off_the_edges(noise.beta(shape, self.alpha, self.beta))

    @property
    def mean(self) -> ndarray:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> ndarray:
        total = self.alpha + self.beta
        return self.alpha * self.beta / (np.square(total) * (total + 1))

    def _cross_entropy(self, other: Beta) -> ndarray:
        """-E[log other(x)]"""
        a, b, both = other.alpha, other.beta, npx.digamma(self.alpha + self.beta)
        log_x, log_rest = npx.digamma(self.alpha) - both, npx.digamma(self.beta) - both
        return log_beta(a, b) - (a - 1) * log_x - (b - 1) * log_rest

    def entropy(self) -> ndarray:
        return self._cross_entropy(self)
