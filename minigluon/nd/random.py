"""Random `NDArray`s. With arrays as parameters, each element gets its own `shape` of samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core.array import deliver, ndarray
from minigluon.core.device import Device
from minigluon.core.types import as_tuple, broadcast_shapes
from minigluon.graph.faces import plain
from minigluon.nd.ndarray import face
from minigluon.np import random

__all__ = ["normal", "randint", "randn", "shuffle", "uniform"]

Place = Device | None


def _draw(
    sample: Callable[..., ndarray], given: list[Any], shape: Any, dtype: Any, ctx: Place, out: Any
) -> Any:
    batch = broadcast_shapes(*(x.shape for x in given if isinstance(x, ndarray)))
    if shape is None:
        shape = () if batch else (1,) if out is None else out.shape
    each = as_tuple(shape)
    spread = (..., *[None] * len(each))
    parameters = [plain(x)[spread] if isinstance(x, ndarray) else x for x in given]
    dtype = out.dtype if dtype is None and out is not None else dtype
    result = sample(*parameters, size=batch + each, dtype=dtype, device=ctx)
    return face(result) if out is None else deliver(result, out)


def uniform(
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Samples spread evenly from `low` up to `high`."""
    return _draw(random.uniform, [low, high], shape, dtype, ctx, out)


def normal(
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Gaussian samples with mean `loc` and standard deviation `scale`."""
    return _draw(random.normal, [loc, scale], shape, dtype, ctx, out)


def randn(*shape: int, **options: Any) -> Any:
    """`normal`, with the sizes as separate arguments."""
    return normal(shape=shape or None, **options)


def randint(
    low: int, high: int, shape: Any = None, dtype: Any = "int32", ctx: Place = None, out: Any = None
) -> Any:
    """Integers from `low` up to `high`."""
    return _draw(random.randint, [low, high], shape, dtype, ctx, out)


def shuffle(data: ndarray, out: Any = None) -> Any:
    """A copy with its first axis in a random order."""
    result = plain(data).copy()
    random.shuffle(result)
    return face(result) if out is None else deliver(result, out)
