"""Uniform and normal draws. They come from the runtime's generator, not from our stream."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as onp

from minigluon.core.op import Rule
from minigluon.core.types import FLOAT32, INT64, as_tuple
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.table import add_rules


def _key(g: Builder, y: Layout) -> Tensor:
    """It hides its value, or a draw from it would be worked out once, during the export."""
    return replace(g.constant(onp.zeros(2, y.dtype), "key"), data=None)


def _draws(operator: str, key: Tensor, shape: Any, dtype: Any = FLOAT32) -> Tensor:
    """Reading the key keeps two draws of one shape from becoming one node."""
    g = key.graph
    return g(
        operator, g.full(as_tuple(shape), g("Gather", key, 0), onp.promote_types(dtype, FLOAT32))
    )


def _standard(operator: str) -> Rule:
    return lambda g, y, key, shape, dtype: _draws(operator, key, shape, y.dtype)


def _integers(g: Builder, y: Layout, key: Tensor, low: Any, high: Any, shape: Any, **_: Any) -> Any:
    spread = _draws("RandomUniformLike", key, shape, float) * (high - low)
    return g("Min", spread.cast(INT64) + low, high - 1)


def _checked(g: Builder, y: Layout, x: Tensor, holds: Tensor, message: str) -> Tensor:
    broken = g("ReduceSum", (~holds.cast(bool)).cast(INT64), keepdims=0) > 0
    return x.unless(broken, message)


def _extent(g: Builder, y: Layout, *arrays: Tensor, shape: Any, event_dims: Any) -> Tensor:
    result = g.full(shape, False, y.dtype)
    for x, dims in zip(arrays, event_dims, strict=True):
        result = g("Expand", result, x.shape[: x.ndim - dims])
    return result


add_rules(
    {
        "random_key": _key,
        "standard_uniform": _standard("RandomUniformLike"),
        "standard_normal": _standard("RandomNormalLike"),
        "random_integers": _integers,
        "extent": _extent,
        "checked": _checked,
    }
)
