"""The densities of the classic distributions, as `random_pdf_NAME`.

The last axis of the samples belongs to one element of each parameter.
"""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Rule
from minigluon.ops.classic.define import classic
from minigluon.ops.elementwise import exp, select
from minigluon.ops.special import gammaln


def _log(x: ndarray) -> ndarray:
    return call("log", x)


def _times_log(factor: ndarray, x: ndarray) -> Any:
    """factor × log(x), where 0 × log(0) is 0."""
    return factor * _log(select((factor == 0) & (x == 0), 1, x))


def _uniform(x: ndarray, low: ndarray, high: ndarray) -> Any:
    return select((x >= low) & (x <= high), -_log(high - low), -math.inf)


def _normal(x: ndarray, mu: ndarray, sigma: ndarray) -> Any:
    return -(((x - mu) / sigma) ** 2) / 2 - _log(sigma * math.sqrt(2 * math.pi))


def _gamma(x: ndarray, alpha: ndarray, rate: ndarray) -> Any:
    return alpha * _log(rate) + _times_log(alpha - 1, x) - rate * x - gammaln(alpha)


def _negative_binomial(x: ndarray, k: ndarray, p: ndarray) -> Any:
    return gammaln(x + k) - gammaln(x + 1) - gammaln(k) + k * _log(p) + _times_log(x, 1 - p)


def _dirichlet(x: ndarray, alpha: ndarray) -> Any:
    return (_times_log(alpha - 1, x) - gammaln(alpha)).sum(-1) + gammaln(alpha.sum(-1))


# The names of each distribution's parameters, and the logarithm of its density.
DENSITIES: dict[str, tuple[str, Rule]] = {
    "uniform": ("low high", _uniform),
    "normal": ("mu sigma", _normal),
    "gamma": ("alpha beta", _gamma),
    "exponential": ("lam", lambda x, rate: _log(rate) - rate * x),
    "poisson": ("lam", lambda x, mean: _times_log(x, mean) - mean - gammaln(x + 1)),
    "negative_binomial": ("k p", _negative_binomial),
    "generalized_negative_binomial": (
        "mu alpha",
        lambda x, mu, alpha: _negative_binomial(x, 1 / alpha, 1 / (1 + mu * alpha)),
    ),
    "dirichlet": ("alpha", _dirichlet),
}


def _define(name: str, log_density: Rule) -> None:
    def formula(x: ndarray, *parameters: ndarray, is_log: bool) -> Any:
        if x.ndim > parameters[0].ndim:
            axis = -2 if name == "dirichlet" else -1
            parameters = tuple(call("expand_dims", each, axis=axis) for each in parameters)
        if any(each.ndim != x.ndim for each in parameters):
            raise ShapeError(f"samples of shape {x.shape} need parameters with one axis less")
        logarithm = log_density(x, *parameters)
        return logarithm if is_log else exp(logarithm)

    classic(f"_random_pdf_{name}", formula, is_log=False)


for _name, (_, _log_density) in DENSITIES.items():
    _define(_name, _log_density)
