"""Random operators whose distribution has arrays for parameters. Each is a function of a key."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Op, Rule
from minigluon.core.types import INT64, ArrayType, Data, Shape, as_tuple, broadcast_shapes
from minigluon.ops.checks import expect_at_least, expect_float
from minigluon.ops.creation import declared_type, full
from minigluon.ops.random import random_key
from minigluon.ops.special import scipy_special

SHAPED = {"shape": REQUIRED}


def _require(holds: Any, message: str) -> None:
    if not onp.all(holds):
        raise ArgumentError(message)


def _checked(x: Data, holds: Data, message: str) -> Data:
    _require(holds, message)
    return x.copy()


# `x`, provided that all of `holds` is true. A graph repeats the test on every call.
checked = Op(
    "checked",
    attrs={"message": REQUIRED},
    infer=lambda x, holds, message: x,
    compute=_checked,
    grad=[lambda dy, y, x, holds, message: dy],
)


def joint_batch(arrays: Sequence[ndarray], shape: Shape, event_dims: Shape) -> Shape:
    expect_at_least("shape", shape, 0)
    batches = [x.shape[: x.ndim - dims] for x, dims in zip(arrays, event_dims, strict=True)]
    return broadcast_shapes(shape, *batches)


def _extent(*arrays: ndarray, shape: Shape, event_dims: Shape) -> Any:
    return full(shape=joint_batch(arrays, shape, event_dims), value=0, dtype="bool")


# An array with the shape to which `shape` and the arrays, less their last `event_dims` axes,
# broadcast. Being a node, it lets an exported graph work that shape out anew for each input.
extent = Op("extent", attrs={"shape": (), "event_dims": REQUIRED}, formula=_extent)


def expect_fit(parameters: Shape, shape: Shape) -> None:
    """Each draw has its own parameters or shares them; no two parameters share a draw."""
    if broadcast_shapes(parameters, shape) != shape:
        raise ShapeError(f"parameters of shape {parameters} do not fit a sample of shape {shape}")


def _sample_type(shape: Shape, *batches: Shape) -> ArrayType:
    result = declared_type(shape, "int64")
    expect_fit(broadcast_shapes(*batches), result.shape)
    return result


def _rows(weights: ArrayType) -> Shape:
    if not weights.ndim or not weights.shape[-1]:
        raise ShapeError(f"the probabilities have shape {weights.shape}; expected a last axis")
    return weights.shape[:-1]


def _normalized(weights: Data) -> Any:
    totals = weights.sum(-1, "float64", keepdims=True)
    if weights.size and not (weights.min() >= 0 and 0 < totals.min() <= totals.max() < math.inf):
        raise ArgumentError("the probabilities must be finite, not negative, and not all zero")
    return weights / totals


def _whole(counts: Data) -> Data:
    _require(
        (counts >= 0) & (counts < math.inf) & (counts == onp.floor(counts)),
        "the number of trials must be a whole number, and not negative",
    )
    return counts.astype(INT64)


def _gamma(key: Data, alpha: Data, shape: Shape) -> Any:
    _require(~(alpha < 0), "the shape of a gamma distribution must not be negative")
    return random.generator(key).standard_gamma(alpha, shape)


def _gamma_slope(alpha: Data, x: Data) -> Any:
    """dx/dα at a fixed quantile: -(∂F/∂α) / (∂F/∂x), for the distribution function F(x; α).

    ∂F/∂α has no closed form. A central difference of the smaller tail keeps the most digits.
    """
    special = scipy_special("the gradient of a gamma sample")
    alpha, x = alpha.astype("float64"), x.astype("float64")
    step = 1e-5 * onp.minimum(alpha, onp.sqrt(alpha))
    lower = special.gammainc(alpha - step, x) - special.gammainc(alpha + step, x)
    upper = special.gammaincc(alpha + step, x) - special.gammaincc(alpha - step, x)
    with onp.errstate(all="ignore"):
        density = onp.exp((alpha - 1) * onp.log(x) - x - special.gammaln(alpha))
        return onp.where(x == 0, 0, onp.where(x < alpha, lower, upper) / (2 * step * density))


gamma_slope = Op("gamma_slope", infer=lambda alpha, x: x, compute=_gamma_slope, in_files=False)

standard_gamma = Op(
    "standard_gamma",
    attrs=SHAPED,
    infer=lambda key, alpha, shape: _sample_type(shape, alpha.shape).with_dtype(
        expect_float("the shape parameter", alpha).dtype
    ),
    compute=_gamma,
    grad=(None, lambda dy, y, key, alpha, shape: dy * gamma_slope(alpha, y)),
)


def _poisson(key: Data, rate: Data, shape: Shape) -> Any:
    rate = rate.astype("float64")
    _require((rate >= 0) & (rate < 2.0**62), "a Poisson rate must be from 0 up to 2**62")
    return random.generator(key).poisson(rate, shape)


def _binomial(key: Data, trials: Data, p: Data, shape: Shape) -> Any:
    _require((p >= 0) & (p <= 1), "a probability must be from 0 to 1")
    return random.generator(key).binomial(_whole(trials), p, shape)


def _multinomial_type(key: ArrayType, trials: ArrayType, p: ArrayType, shape: Shape) -> ArrayType:
    draws = _sample_type(shape, trials.shape, _rows(p))
    return draws.with_shape((*draws.shape, p.shape[-1]))


def _categorical(key: Data, weights: Data, shape: Shape) -> Any:
    """Row r's cumulative probabilities are moved to [r, r + 1], so one search serves all rows."""
    *batch, count = weights.shape
    edges, points = _normalized(weights).cumsum(-1), random.generator(key).random(shape)
    edges /= edges[..., -1:].copy()
    if weights.size == count:
        return edges.ravel().searchsorted(points, "right")
    rows = onp.arange(math.prod(batch)).reshape(batch)
    edges += rows[..., None]
    points = onp.minimum(points + rows, onp.nextafter(rows + 1, 0))
    return edges.ravel().searchsorted(points, "right") - rows * count


def _distinct_type(key: ArrayType, *weights: ArrayType, count: int, shape: Shape) -> ArrayType:
    result = declared_type(shape, "int64")
    if result.size > count:
        raise ArgumentError(f"cannot draw {result.size} of {count} items without replacement")
    return result


def _distinct(key: Data, *weights: Data, count: int, shape: Shape) -> Any:
    p = _normalized(weights[0]) if weights else None
    _require(
        p is None or onp.count_nonzero(p) >= math.prod(shape),
        f"cannot draw {math.prod(shape)} items without replacement: too few have any probability",
    )
    return random.generator(key).choice(count, shape, replace=False, p=p)


def _counts(name: str, compute: Rule, infer: Rule | None = None, **attrs: Any) -> Op:
    def elementwise(key: ArrayType, *parameters: ArrayType, shape: Shape) -> ArrayType:
        return _sample_type(shape, *(x.shape for x in parameters))

    return Op(name, attrs=SHAPED | attrs, infer=infer or elementwise, compute=compute, grad=())


poisson = _counts("poisson", _poisson)
binomial = _counts("binomial", _binomial)
# In these three the last axis holds weights, which need not sum to one.
multinomial = _counts(
    "multinomial",
    lambda key, trials, p, shape: random.generator(key).multinomial(
        _whole(trials), _normalized(p), shape
    ),
    _multinomial_type,
)
categorical = _counts(
    "categorical", _categorical, lambda key, p, shape: _sample_type(shape, _rows(p))
)
distinct_integers = _counts("distinct_integers", _distinct, _distinct_type, count=REQUIRED)


def draw_positions(p: ndarray, shape: Shape, get_prob: bool, dtype: str) -> tuple[ndarray, ...]:
    """`shape` positions in each row of `p` and, with `get_prob`, their log-probabilities."""
    each = as_tuple(shape) or (1,) * (not _rows(p.type))
    rows = p[(..., *[None] * len(each), slice(None))]
    chosen = categorical(random_key(), rows, shape=p.shape[:-1] + each)
    if not get_prob:
        return (chosen.astype(dtype),)
    everywhere = call("broadcast_to", rows, shape=(*chosen.shape, p.shape[-1]))
    return chosen.astype(dtype), call("log", call("pick", everywhere, chosen))
