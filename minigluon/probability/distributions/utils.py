"""Arithmetic that distributions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from minigluon import np, npx
from minigluon.core.array import call, ndarray
from minigluon.np.noise import as_floats

__all__ = ["cached_property", "logit2prob", "prob2logit", "sum_right_most"]

EULER = 0.5772156649015329
LOG_ROOT_TAU = math.log(math.tau) / 2


class derived:
    """A parameter that is worked out from the others, unless the distribution was given it.

    It is not cached: a distribution may outlive the trace or the recording that first asks.
    """

    def __init__(self, function: Callable[[Any], ndarray]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, owner: type) -> ndarray:
        return self if instance is None else self._function(instance)  # type: ignore[return-value]


def inside_unit(prob: ndarray) -> ndarray:
    """Probabilities moved off 0 and 1, by the dtype's epsilon."""
    eps = float(np.finfo(prob.dtype).eps)
    return prob.clip(eps, 1 - eps)


def prob2logit(prob: Any, binary: bool = True) -> ndarray:
    """log(p / (1 - p)), or if not `binary`, log p. The result is finite even at 0 and 1."""
    p = inside_unit(*as_floats(prob))
    return np.log(p) - np.log1p(-p) if binary else np.log(p)


def logit2prob(logit: Any, binary: bool = True) -> ndarray:
    """The sigmoid, or if not `binary`, the softmax along the last axis."""
    return call("sigmoid" if binary else "softmax", *as_floats(logit))


def sum_right_most(x: ndarray, ndim: int) -> ndarray:
    """The sum over the last `ndim` axes."""
    return x.sum(tuple(range(-ndim, 0))) if ndim else x


def softplus(x: ndarray) -> ndarray:
    return call("softrelu", x)


def log_beta(a: ndarray, b: ndarray) -> ndarray:
    return npx.gammaln(a) + npx.gammaln(b) - npx.gammaln(a + b)


def safe_log(x: ndarray, *, plus_one: bool = False) -> ndarray:
    """log(x) or log(1 + x). Where that is -inf its gradient is 0, so it spoils no other."""
    edge = x == -int(plus_one)
    return np.where(edge, -math.inf, (np.log1p if plus_one else np.log)(x + edge))


def weighted(weight: ndarray | float, logarithm: ndarray) -> ndarray:
    """The product, in which 0 × -inf is 0: what never happens contributes nothing."""
    return np.where(np.logical_and(np.isinf(logarithm), weight == 0), 0, logarithm) * weight


def xlogy(x: ndarray, y: ndarray) -> ndarray:
    return weighted(x, safe_log(y))


def moment(numerator: ndarray, denominator: ndarray, otherwise: Any = math.inf) -> ndarray:
    """The ratio where the denominator is positive. Elsewhere the tail is too heavy for it."""
    exists = denominator > 0
    return np.where(exists, numerator / np.where(exists, denominator, 1), otherwise)


def off_the_edges(sample: ndarray) -> ndarray:
    """A sample from (0, 1) that was rounded to 0 or 1 moved back inside, where it has a density."""
    limits = np.finfo(sample.dtype)
    return sample.clip(float(limits.tiny), 1 - float(limits.epsneg))
