"""Random arrays. In a hybridized block they are drawn afresh on every call.

Parameters may be arrays. They broadcast to `size`, which is by default their own common shape, and
continuous samples pass gradients back to them. The result is float32 unless `dtype` says otherwise.
`ctx` is another name for `device`, which is by default that of the parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.array import as_array, as_attribute, call, deliver, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, check_choice
from minigluon.core.types import FLOAT32, INT64, Shape, as_dtype
from minigluon.graph.source import warn
from minigluon.np import noise
from minigluon.ops import distributions, random as ops
from minigluon.random import seed

# fmt: off
__all__ = [
    "beta", "chisquare", "choice", "exponential", "f", "gamma", "gumbel", "laplace", "logistic",
    "lognormal", "multinomial", "multivariate_normal", "normal", "pareto", "power", "rand",
    "randint", "randn", "rayleigh", "seed", "shuffle", "uniform", "weibull",
]
# fmt: on


def _positive(name: str, value: Any, *, or_zero: bool = False) -> Any:
    """The parameter, checked now if it is a number, and otherwise whenever it is used."""
    is_number = isinstance(value, int | float)
    value = value if is_number else as_array(value)
    wrong = value < 0 if or_zero else value <= 0
    rule = f"{name} must {'not be negative' if or_zero else 'be positive'}"
    if not is_number:
        return distributions.checked(value, ~wrong, message=rule)
    if wrong:
        raise ArgumentError(f"{rule}, but is {value}")
    return value


def _scale(value: Any) -> Any:
    return _positive("the scale", value, or_zero=True)


def _sample(
    formula: Callable[..., ndarray],
    parameters: tuple[Any, ...],
    size: Any,
    dtype: Any,
    device: Device | None,
    out: ndarray | None = None,
) -> ndarray:
    """`formula(shape, *parameters)`, with float arrays for parameters."""
    dtype = as_dtype(dtype)
    if dtype.kind != "f":
        raise DTypeError(f"dtype is {dtype}; a continuous distribution needs a float dtype")
    with noise.device_for(device, *parameters) as place:
        arrays = noise.as_floats(*parameters, at_least=onp.promote_types(dtype, FLOAT32))
        result = formula(noise.sample_shape(size, *arrays), *arrays)
    return deliver(result.astype(dtype, copy=False).to_device(place), out)


def _shifted(standard: Callable[..., ndarray]) -> Callable[..., ndarray]:
    return lambda shape, loc, scale: standard(shape, loc.dtype) * scale + loc


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples spread evenly from `low` up to `high`. An integer dtype cuts off their fractions."""
    if as_dtype(dtype).kind in "iu":
        return deliver(uniform(low, high, size, "float64", device or ctx).astype(dtype), out)

    def formula(shape: Shape, low: ndarray, high: ndarray) -> ndarray:
        # The noise has the result's dtype, since wider noise could be rounded up to 1.
        return noise.uniform(shape, as_dtype(dtype)) * (high - low) + low

    return _sample(formula, (low, high), size, dtype, device or ctx, out)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Gaussian samples with mean `loc` and standard deviation `scale`."""
    return _sample(_shifted(noise.normal), (loc, _scale(scale)), size, dtype, device or ctx, out)


def rand(*size: int, **options: Any) -> ndarray:
    """Samples spread evenly from 0 up to 1. The options are those of `uniform`."""
    return uniform(size=size, **options)


def randn(*size: int, **options: Any) -> ndarray:
    """Standard Gaussian samples. The options are those of `normal`."""
    return normal(size=size, **options)


def lognormal(
    mean: Any = 0.0,
    sigma: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples whose logarithm is Gaussian with this mean and standard deviation."""
    return deliver(call("exp", normal(mean, sigma, size, dtype, device or ctx)), out)


def laplace(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with a density proportional to exp(-|x - loc| / scale)."""
    return _sample(_shifted(noise.laplace), (loc, _scale(scale)), size, dtype, device or ctx, out)


def logistic(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the distribution function sigmoid((x - loc) / scale)."""
    return _sample(_shifted(noise.logistic), (loc, _scale(scale)), size, None, device or ctx, out)


def gumbel(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the distribution function exp(-exp(-(x - loc) / scale))."""
    return _sample(_shifted(noise.gumbel), (loc, _scale(scale)), size, None, device or ctx, out)


def _from_exponential(
    transform: Callable[[ndarray, ndarray], ndarray], parameter: Any, size: Any, *where: Any
) -> ndarray:
    """`transform` of standard exponential noise and the parameter."""

    def formula(shape: Shape, array: ndarray) -> ndarray:
        return transform(noise.exponential(shape, array.dtype), array)

    return _sample(formula, (parameter,), size, None, *where)


def exponential(
    scale: Any = 1.0,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the density exp(-x / scale) / scale, for x ≥ 0."""
    return _from_exponential(lambda e, scale: e * scale, _scale(scale), size, device or ctx, out)


def rayleigh(
    scale: Any = 1.0,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """The lengths of Gaussian vectors in the plane whose standard deviations are `scale`."""
    return _from_exponential(
        lambda e, scale: call("sqrt", 2 * e) * scale, _scale(scale), size, device or ctx, out
    )


def weibull(
    a: Any,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the distribution function 1 - exp(-xᵃ), for x ≥ 0."""
    a = _positive("a", a)
    return _from_exponential(lambda e, a: e ** (1 / a), a, size, device or ctx, out)


def pareto(
    a: Any,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the distribution function 1 - (1 + x)⁻ᵃ, for x ≥ 0."""
    a = _positive("a", a)
    return _from_exponential(lambda e, a: call("expm1", e / a), a, size, device or ctx, out)


def power(
    a: Any,
    size: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with the distribution function xᵃ, from 0 to 1."""
    a = _positive("a", a)
    return _from_exponential(lambda e, a: call("exp", -e / a), a, size, device or ctx, out)


def gamma(
    shape: Any,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with a density proportional to x^(shape - 1) exp(-x / scale), for x ≥ 0."""

    def formula(size: Shape, alpha: ndarray, scale: ndarray) -> ndarray:
        return noise.gamma(size, alpha) * scale

    return _sample(formula, (shape, _scale(scale)), size, dtype, device or ctx, out)


def chisquare(
    df: Any,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Sums of the squares of `df` standard Gaussian samples."""
    return gamma(_positive("df", df) / 2, 2, size, dtype, device or ctx)


def beta(
    a: Any,
    b: Any,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples with a density proportional to x^(a - 1) (1 - x)^(b - 1), from 0 to 1."""
    return _sample(noise.beta, (_positive("a", a), _positive("b", b)), size, dtype, device or ctx)


def f(
    dfnum: Any,
    dfden: Any,
    size: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Ratios of two chi-square samples, each divided by its degrees of freedom."""
    parameters = _positive("dfnum", dfnum), _positive("dfden", dfden)
    return _sample(noise.variance_ratio, parameters, size, None, device or ctx)


def multivariate_normal(
    mean: Any, cov: Any, size: Any = None, check_valid: str | None = None, tol: float | None = None
) -> ndarray:
    """Gaussian vectors. The shape is `size`, then the parameters' batch, then one vector's.

    `cov` must be positive definite, whatever `check_valid` says, and only its lower triangle is
    read. With "warn" or "raise" it is also tested for symmetry, within `tol`; "warn" is eager-only.
    """
    check_choice("check_valid", check_valid, None, "ignore", "warn", "raise")
    mean, cov = noise.as_floats(mean, cov)
    noise.expect_square_for(mean, cov)
    if check_valid in ("warn", "raise"):
        symmetric = abs(cov - cov.mT) <= (1e-6 if tol is None else tol) * (1 + abs(cov))
        if check_valid == "raise":
            cov = distributions.checked(cov, symmetric, message="cov is not symmetric")
        elif not symmetric.all():
            warn("cov is not symmetric", RuntimeWarning)
    batch = noise.joint_shape(mean, cov, event_dims=(1, 2))
    return noise.correlated((*noise.as_shape(size), *batch), mean, call("cholesky", cov))


def randint(
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Integers from `low` up to `high`, or from 0 up to the only bound given; int64 by default."""
    low, high = as_attribute((0, low) if high is None else (low, high))
    shape, dtype = noise.as_shape(size), as_dtype(dtype, INT64).name
    with resolve_device(device, ctx):
        result = noise.draw(ops.random_integers, low=low, high=high, shape=shape, dtype=dtype)
    return deliver(result, out)


def _probabilities(name: str, values: Any, *, complete: bool) -> ndarray:
    """A vector that sums to 1. Unless it is `complete`, its last entry becomes what is missing."""
    (p,) = noise.as_floats(values)
    if p.ndim != 1:
        raise ShapeError(f"{name} has shape {p.type.shape}; expected one axis")
    slack = float(onp.finfo(p.dtype).eps) ** 0.5
    if complete:
        return call("checked", p, abs(p.sum() - 1) <= slack, message=f"{name} must sum to 1")
    rest = 1 - p[:-1].sum(keepdims=True)
    rest = distributions.checked(rest, rest >= -slack, message=f"{name} sums to more than 1")
    return call("concatenate", p[:-1], rest.clip(0, 1), dim=0)


def choice(
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Items of a vector, or integers below `a`: all equally likely, or with probabilities `p`."""
    items = None if isinstance(a, int | onp.integer) else as_array(a)
    if items is not None and items.ndim != 1:
        raise ShapeError(f"a has shape {items.type.shape}; expected an integer or one axis")
    count, shape = as_attribute(a) if items is None else items.shape[0], noise.as_shape(size)
    weights = [] if p is None else [_probabilities("p", p, complete=True)]
    if weights and weights[0].shape[0] != count:
        raise ShapeError(f"p has {weights[0].type.size} entries; expected {count}")
    with noise.device_for(device or ctx, a, p) as place:
        if not replace:
            chosen = noise.draw(distributions.distinct_integers, *weights, count=count, shape=shape)
        elif weights:
            chosen = noise.draw(distributions.categorical, *weights, shape=shape)
        else:
            chosen = randint(count, size=shape)
    return deliver(chosen if items is None else items[chosen].to_device(place), out)


def multinomial(
    n: Any, pvals: Any, size: Any = None, *, device: Device | None = None, ctx: Device | None = None
) -> ndarray:
    """How often each outcome occurs in `n` trials. The last one has what probability is left."""
    with noise.device_for(device or ctx, pvals):
        if as_array(pvals).shape == (0,):
            shape = (*noise.sample_shape(size, noise.as_counts(n)), 0)
            return call("full", shape=shape, value=0, dtype="int64")
        trials, p = noise.as_counts(n), _probabilities("pvals", pvals, complete=False)
        return noise.draw(
            distributions.multinomial, trials, p, shape=noise.sample_shape(size, trials)
        )


def shuffle(x: ndarray) -> None:
    """Put the first axis in a random order, in place."""
    if not as_array(x).ndim:
        raise ShapeError("an array of zero dimensions cannot be shuffled")
    deliver(noise.draw(ops.shuffled, x), x)
