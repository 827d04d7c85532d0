"""Classic samplers. As in MXNet, no gradient reaches a distribution's parameters.

Each distribution is three operators: `_random_NAME` has numbers as parameters, `_random_NAME_like`
also takes its shape from an array, and `_sample_NAME` draws `shape` samples for each element of
arrays of parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.core.array import call, ndarray
from minigluon.core.op import REQUIRED, Attrs, Op, Rule, Spelling
from minigluon.core.types import FLOAT32, Shape, as_dtype, as_tuple, broadcast_shapes, promote
from minigluon.ops import distributions, random
from minigluon.ops.classic.define import also_spelled, classic
from minigluon.ops.creation import ON_ANY_DEVICE, full
from minigluon.ops.elementwise import stop_gradient
from minigluon.ops.random import random_key


def _not_negative(name: str, x: ndarray) -> Any:
    return distributions.checked(x, ~(x < 0), message=f"{name} must not be negative")


def _uniform(shape: Shape, dtype: str, low: ndarray, high: ndarray) -> Any:
    return random.standard_uniform(random_key(), shape=shape, dtype=dtype) * (high - low) + low


def _normal(shape: Shape, dtype: str, loc: ndarray, scale: ndarray) -> Any:
    noise = random.standard_normal(random_key(), shape=shape, dtype=loc.dtype.name)
    return noise * _not_negative("the scale", scale) + loc


def _gamma(shape: Shape, dtype: str, alpha: ndarray, scale: ndarray) -> Any:
    noise = distributions.standard_gamma(random_key(), alpha, shape=shape)
    return noise * _not_negative("the scale", scale)


def _exponential(shape: Shape, dtype: str, rate: ndarray) -> Any:
    noise = random.standard_uniform(random_key(), shape=shape, dtype=rate.dtype.name)
    return -call("log1p", -noise) / _not_negative("the rate", rate)


def _poisson(shape: Shape, dtype: str, rate: ndarray) -> Any:
    return distributions.poisson(random_key(), rate, shape=shape)


def _binomial(shape: Shape, dtype: str, n: ndarray, p: ndarray) -> Any:
    return distributions.binomial(random_key(), n, p, shape=shape)


def _negative_binomial(shape: Shape, dtype: str, k: ndarray, p: ndarray) -> Any:
    """The failures before the k-th success, as a Poisson count with a random rate."""
    return _poisson(shape, dtype, _gamma(shape, dtype, k, (1 - p) / p))


def _overdispersed(shape: Shape, dtype: str, mu: ndarray, alpha: ndarray) -> Any:
    """Counts with the mean mu and the variance mu + alpha × mu²."""
    alpha = _not_negative("alpha", alpha).clip(1e-12)
    return _poisson(shape, dtype, _gamma(shape, dtype, 1 / alpha, mu * alpha))


class Distribution(NamedTuple):
    draw: Callable[..., ndarray]  # from the shape, the result's dtype and float parameters
    defaults: Attrs
    inputs: str = ""  # the names of the parameters as arrays, where those differ


DISTRIBUTIONS = {
    "uniform": Distribution(_uniform, {"low": 0, "high": 1}),
    "normal": Distribution(_normal, {"loc": 0, "scale": 1}, "mu sigma"),
    "gamma": Distribution(_gamma, {"alpha": 1, "beta": 1}),
    "exponential": Distribution(_exponential, {"lam": 1}),
    "poisson": Distribution(_poisson, {"lam": 1}),
    "binomial": Distribution(_binomial, {"n": 1, "p": 0.5}),
    "negative_binomial": Distribution(_negative_binomial, {"k": 1, "p": 1}),
    "generalized_negative_binomial": Distribution(_overdispersed, {"mu": 1, "alpha": 1}),
}


def _sampler(name: str, formula: Rule, outputs: Rule | None = None, **attrs: Any) -> Op:
    op = classic(Spelling(name, {}, ON_ANY_DEVICE), formula, outputs, **attrs)
    op.pure = False
    return op


def _define(name: str, distribution: Distribution) -> None:
    def of_arrays(*parameters: ndarray, shape: Shape, dtype: str | None) -> ndarray:
        dtype, each = dtype or "float32", as_tuple(shape)
        wide = promote(FLOAT32, as_dtype(dtype))
        spread = [stop_gradient(x).astype(wide)[(..., *[None] * len(each))] for x in parameters]
        batch = broadcast_shapes(*(x.shape for x in parameters))
        return distribution.draw(batch + each, dtype, *spread).astype(dtype, copy=False)

    def of_numbers(shape: Shape, dtype: str, **numbers: float) -> ndarray:
        arrays = [full(shape=(), value=numbers[n], dtype="float64") for n in distribution.defaults]
        return of_arrays(*arrays, shape=shape, dtype=dtype)

    def like(x: ndarray, **numbers: float) -> ndarray:
        return of_numbers(x.shape, x.dtype.name, **numbers)

    _sampler(f"_sample_{name}", of_arrays, shape=(), dtype=None)
    _sampler(f"_random_{name}", of_numbers, **distribution.defaults, shape=(1,), dtype="float32")
    _sampler(f"_random_{name}_like", like, **distribution.defaults)


for _name, _distribution in DISTRIBUTIONS.items():
    _define(_name, _distribution)
_categorical = _sampler(
    "_sample_multinomial",
    distributions.draw_positions,
    lambda get_prob, **_: 1 + bool(get_prob),
    shape=(),
    get_prob=False,
    dtype="int32",
)
also_spelled(_categorical, Spelling("_sample_categorical", {}, ON_ANY_DEVICE))  # its name in 2.0
_sampler(
    "_random_randint",
    lambda shape, **attrs: random.random_integers(random_key(), shape=as_tuple(shape), **attrs),
    low=REQUIRED,
    high=REQUIRED,
    shape=(1,),
    dtype="int32",
)
_sampler("_shuffle", lambda x: random.shuffled(random_key(), stop_gradient(x)))
