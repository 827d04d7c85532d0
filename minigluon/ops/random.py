"""Random operators. Only `random_key` has state; the rest are pure functions of a key."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Rule, Spelling
from minigluon.core.types import ArrayType, Data, Shape, as_dtype, normalize_axes
from minigluon.ops.checks import expect_float, expect_probability
from minigluon.ops.creation import declared_type

random_key = Op(
    "random_key",
    infer=lambda: ArrayType((2,), onp.dtype("uint32")),
    compute=random.next_key,
    pure=False,
)


def _standard(name: str, compute: Rule) -> Op:
    return Op(
        name,
        attrs={"shape": REQUIRED, "dtype": "float32"},
        infer=lambda key, **attrs: expect_float("the result", declared_type(**attrs)),
        compute=lambda key, shape, dtype: compute(key, shape, as_dtype(dtype)),
    )


def _box_muller(key: Data, shape: Shape, dtype: Any) -> Any:
    radius, angle = random.unit_interval(key, (2, *shape), onp.promote_types(dtype, onp.float32))
    return onp.sqrt(-2 * onp.log1p(-radius)) * onp.cos(2 * math.pi * angle)


standard_uniform = _standard("standard_uniform", random.unit_interval)
standard_normal = _standard("standard_normal", _box_muller)


def _integers_type(key: ArrayType, low: int, high: int, **attrs: Any) -> ArrayType:
    if low >= high:
        raise ArgumentError(f"there is no integer from {low} up to {high}")
    return declared_type(**attrs)


random_integers = Op(
    "random_integers",
    attrs={"low": 0, "high": REQUIRED, "shape": REQUIRED, "dtype": "int64"},
    infer=_integers_type,
    compute=lambda key, low, high, shape, dtype: random.generator(key).integers(
        low, high, shape, dtype
    ),
)

shuffled = Op(
    "shuffled",
    infer=lambda key, x: x,
    compute=lambda key, x: random.generator(key).permutation(x),
)


def _drop(x: ndarray, p: float, mode: str, axes: Shape) -> ndarray:
    expect_probability("the dropout rate", p)
    shared = normalize_axes(axes or (), expect_float("the input of dropout", x.type).ndim)
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))
    kept: ndarray = standard_uniform(random_key(), shape=shape) >= p
    return x * kept * (1 / (1 - p) if p < 1 else 0)


# Keeps each element with probability 1 - p and rescales; one choice serves all along `axes`.
dropout = Op(
    "dropout",
    attrs={"p": 0.5, "mode": "training", "axes": ()},
    formula=lambda x, p, mode, axes: _drop(x, p, mode, axes) if mode == "always" else x.copy(),
    in_training=_drop,
    mxnet=Spelling("Dropout", {}, {"cudnn_off": ANY_VALUE}),
)
