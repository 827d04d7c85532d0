"""Samplers that NumPy lacks. `ctx` is another name for `device`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core.array import call, deliver, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.types import FLOAT32, INT32, as_dtype
from minigluon.np import noise, random
from minigluon.ops import distributions
from minigluon.random import seed

__all__ = ["bernoulli", "categorical", "multinomial", "normal_n", "seed", "uniform_n"]


def bernoulli(
    prob: Any = None,
    logit: Any = None,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Ones with probability `prob`, or sigmoid(`logit`), and otherwise zeros."""
    (given,) = noise.one_of(prob=prob, logit=logit).values()
    with noise.device_for(device or ctx, given):
        (p,) = noise.as_floats(given, at_least=FLOAT32)
        if prob is None:
            p = call("sigmoid", p)
        else:
            p = distributions.checked(p, (p >= 0) & (p <= 1), message="prob must be from 0 to 1")
        hits = noise.uniform(noise.sample_shape(size, p), p.dtype) < p
    return deliver(hits.astype(dtype), out)


def _repeated(
    sampler: Callable[..., ndarray], first: Any, second: Any, batch_shape: Any, *options: Any
) -> ndarray:
    own = noise.joint_shape(*noise.as_floats(first, second))
    return sampler(first, second, (*noise.as_shape(batch_shape), *own), *options)


def normal_n(
    loc: Any = 0.0,
    scale: Any = 1.0,
    batch_shape: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """`np.random.normal`, with `batch_shape` in front of the shape of the parameters."""
    return _repeated(random.normal, loc, scale, batch_shape, dtype, device or ctx)


def uniform_n(
    low: Any = 0.0,
    high: Any = 1.0,
    batch_shape: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """`np.random.uniform`, with `batch_shape` in front of the shape of the parameters."""
    return _repeated(random.uniform, low, high, batch_shape, dtype, device or ctx)


def categorical(
    data: Any,
    shape: Any = None,
    get_prob: bool = False,
    dtype: Any = None,
    out: ndarray | None = None,
) -> Any:
    """For each row of probabilities, `shape` positions in that row; int32 by default.

    With `get_prob`, also the logarithms of their probabilities, which have a gradient.
    """
    (p,), dtype = noise.as_floats(data), as_dtype(dtype, INT32).name
    with p.device:
        chosen, *logs = distributions.draw_positions(p, noise.as_shape(shape), get_prob, dtype)
    return [deliver(chosen, out), *logs] if get_prob else deliver(chosen, out)


def multinomial(
    n: Any,
    p: Any,
    shape: Any = None,
    ctx: Device | None = None,
    dtype: Any = None,
    out: ndarray | None = None,
) -> ndarray:
    """For each row of probabilities and its `n`, `shape` vectors that count the outcomes."""
    with noise.device_for(ctx, p):
        trials, (p,), draws = noise.as_counts(n), noise.as_floats(p), noise.as_shape(shape)
        size = (*noise.joint_shape(trials, p, event_dims=(0, 1)), *draws)
        room = [None] * len(draws)
        trials, p = trials[(..., *room)], p[(..., *room, slice(None))]
        counts = noise.draw(distributions.multinomial, trials, p, shape=size)
    return deliver(counts.astype(dtype), out)


def scalar_poisson(
    lam: float = 1.0, shape: Any = None, ctx: Device | None = None, dtype: Any = None
) -> ndarray:
    """`shape` counts with the mean `lam`, as floats by default."""
    attrs = {"shape": noise.as_shape(1 if shape is None else shape), "dtype": as_dtype(dtype).name}
    with resolve_device(ctx):
        return call("classic_random_poisson", lam=lam, **attrs)


def tensor_poisson(lam: ndarray, shape: Any = None, dtype: Any = None) -> ndarray:
    """`shape` counts for each of the means `lam`, as floats by default."""
    return call(
        "classic_sample_poisson", lam, shape=noise.as_shape(shape), dtype=as_dtype(dtype).name
    )
