"""Kullback-Leibler divergences. Most are the cross-entropy -Eₚ[log q] less the entropy of p."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from minigluon import np, npx
from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.probability.distributions.binary import Bernoulli, Binomial, Geometric, Trials
from minigluon.probability.distributions.bounded import Beta, Uniform
from minigluon.probability.distributions.categorical import Categorical, Choice, OneHotCategorical
from minigluon.probability.distributions.compound import Independent
from minigluon.probability.distributions.distribution import Distribution
from minigluon.probability.distributions.multivariate import Dirichlet, MultivariateNormal
from minigluon.probability.distributions.positive import (
    Exponential,
    Gamma,
    HalfNormal,
    Pareto,
    Poisson,
)
from minigluon.probability.distributions.real import Cauchy, Gumbel, Laplace, Normal
from minigluon.probability.distributions.utils import EULER, LOG_ROOT_TAU, xlogy

__all__ = ["empirical_kl", "kl_divergence", "register_kl"]

Formula = TypeVar("Formula", bound=Callable[..., Any])
_FORMULAS: dict[tuple[type, type], Callable[..., ndarray]] = {}


def register_kl(typeP: type, typeQ: type) -> Callable[[Formula], Formula]:
    """A decorator: use this function of `(p, q)` for these classes and their subclasses."""

    def register(formula: Formula) -> Formula:
        _FORMULAS[typeP, typeQ] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> ndarray:
    """Eₚ[log p - log q], by the formula registered for the nearest pair of classes."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            return _FORMULAS[pair](p, q)
    raise UnsupportedError(
        f"there is no formula for the KL divergence between {type(p).__name__} and "
        f"{type(q).__name__}; estimate it with empirical_kl, or add one with register_kl"
    )


def empirical_kl(p: Distribution, q: Distribution, n_samples: int = 1) -> ndarray:
    """The mean of log p - log q over samples from p."""
    if n_samples < 1:
        raise ArgumentError(f"n_samples is {n_samples}; expected at least 1")
    x = p.sample_n(n_samples)
    # q may have more batch axes than p, and they must not meet the axis of samples.
    missing = max(q.log_prob(x[0]).ndim + p.event_dim + 1 - x.ndim, 0)
    x = x[(slice(None), *[None] * missing)]
    return (p.log_prob(x) - q.log_prob(x)).mean(0)


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _normals(p: Normal, q: Normal) -> ndarray:
    ratio = p.scale / q.scale
    return (np.square(ratio) + np.square((p.loc - q.loc) / q.scale) - 1) / 2 - np.log(ratio)


@register_kl(Uniform, Normal)
@register_kl(Exponential, Normal)
def _to_normal(p: Distribution, q: Normal) -> ndarray:
    distance = (p.variance + np.square(p.mean - q.loc)) / q.variance
    return distance / 2 + np.log(q.scale) + LOG_ROOT_TAU - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> ndarray:
    gap, ratio = abs(p.loc - q.loc), p.scale / q.scale
    return gap / q.scale + ratio * np.exp(-gap / p.scale) - np.log(ratio) - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> ndarray:
    apart = np.square(p.scale - q.scale) + np.square(p.loc - q.loc)
    return np.log1p(apart / (4 * p.scale * q.scale))


def _to_gumbel(p: Distribution, q: Gumbel, tail: ndarray) -> ndarray:
    """`tail` is Eₚ[exp(-(x - q.loc) / q.scale)]."""
    return np.log(q.scale) + (p.mean - q.loc) / q.scale + tail - p.entropy()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> ndarray:
    return _to_gumbel(p, q, np.exp((q.loc - p.loc) / q.scale + npx.gammaln(1 + p.scale / q.scale)))


@register_kl(Exponential, Gumbel)
def _exponential_to_gumbel(p: Exponential, q: Gumbel) -> ndarray:
    return _to_gumbel(p, q, np.exp(q.loc / q.scale) / (1 + p.scale / q.scale))


@register_kl(Uniform, Gumbel)
def _uniform_to_gumbel(p: Uniform, q: Gumbel) -> ndarray:
    width = (p.high - p.low) / q.scale
    return _to_gumbel(p, q, np.exp((q.loc - p.low) / q.scale) * -np.expm1(-width) / width)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> ndarray:
    return np.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> ndarray:
    ratio = p.scale / q.scale
    return ratio - np.log(ratio) - 1


@register_kl(Gamma, Gamma)
@register_kl(Exponential, Gamma)
def _to_gamma(p: Gamma | Exponential, q: Gamma) -> ndarray:
    log_x = np.log(p.scale) + (npx.digamma(p.shape) if isinstance(p, Gamma) else -EULER)
    return q._log_normalizer() - (q.shape - 1) * log_x + p.mean / q.scale - p.entropy()


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> ndarray:
    ratio = q.alpha / p.alpha
    inside = q.alpha * np.log(p.scale / q.scale) + ratio - np.log(ratio) - 1
    return np.where(p.scale < q.scale, math.inf, inside)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> ndarray:
    return xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Beta, Beta)
@register_kl(Dirichlet, Dirichlet)
@register_kl(MultivariateNormal, MultivariateNormal)
def _by_cross_entropy(p: Beta, q: Beta) -> ndarray:
    return p._cross_entropy(q) - p.entropy()


def _of_trials(p: Trials, q: Trials, successes: ndarray | float, failures: ndarray) -> ndarray:
    """From the counts that are expected under p."""
    return p._log_sequence(successes, failures) - q._log_sequence(successes, failures)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Trials, q: Trials) -> ndarray:
    return _of_trials(p, q, p.prob, p._failure)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> ndarray:
    return _of_trials(p, q, 1, p.mean)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> ndarray:
    message = "the KL divergence to a Binomial with more trials has no formula; use empirical_kl"
    trials = call("checked", p.n, p.n >= q.n, message=message)
    return np.where(p.n > q.n, math.inf, trials * _bernoullis(p, q))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Choice, q: Choice) -> ndarray:
    return -q._log_sequence(p.prob) - p.entropy()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> ndarray:
    if p._absorbed != q._absorbed:
        raise ShapeError(f"p reinterprets {p._absorbed} axes, but q {q._absorbed}")
    return p._total(kl_divergence(p.base_dist, q.base_dist))
