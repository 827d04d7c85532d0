"""Statistical tests of a `generator`, which is a function from a count to so many samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon.ops.special import scipy_module

__all__ = [
    "chi_square_check",
    "gen_buckets_probs_with_ppf",
    "mean_check",
    "var_check",
    "verify_generator",
]

Generator = Callable[[int], Any]


def mean_check(generator: Generator, mu: float, sigma: float, nsamples: int = 1_000_000) -> bool:
    """Whether the mean of the samples is within three standard errors of `mu`."""
    mean = onp.asarray(generator(nsamples), float).mean()
    return bool(abs(mean - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: Generator, sigma: float, nsamples: int = 1_000_000) -> bool:
    """Whether the variance of Gaussian samples is within three standard errors of sigma²."""
    variance = onp.asarray(generator(nsamples), float).var(ddof=1)
    return bool(abs(variance / sigma**2 - 1) < 3 * math.sqrt(2 / (nsamples - 1)))


def gen_buckets_probs_with_ppf(
    ppf: Callable[[float], float], nbuckets: int
) -> tuple[list[tuple[float, float]], list[float]]:
    """Equally likely intervals and their probabilities, from a quantile function."""
    edges = [ppf(edge / nbuckets) for edge in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def chi_square_check(
    generator: Generator, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1_000_000
) -> tuple[float, Any, Any]:
    """The p-value, and the observed and the expected count of each bucket.

    A bucket is one value, or an interval (low, high) without its upper end.
    """
    samples, ends = onp.asarray(generator(nsamples)).ravel()[:, None], onp.array(buckets)
    inside = samples == ends if ends.ndim == 1 else (samples >= ends[:, 0]) & (samples < ends[:, 1])
    observed, expected = inside.sum(0), nsamples * onp.array(probs, float)
    statistic = ((observed - expected) ** 2 / expected).sum()
    p = scipy_module("special", "chi_square_check").chdtrc(len(buckets) - 1, statistic)
    return float(p), observed, expected


def verify_generator(
    generator: Generator,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1_000_000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """The p-values of `nrepeat` checks. Raises unless a share `success_rate` exceeds `alpha`."""
    found = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(p > alpha for p in found) < nrepeat * success_rate:
        raise AssertionError(f"the samples do not have these probabilities: p is {found}")
    return found
