"""Attention, and MXNet's matrix products for it.

The `interleaved` functions take (time, batch, features). The features hold one head after
another, and within a head its query, key and value, or those of them that the argument names.

The `sldwin` functions take (batch, time, heads, ...). At step t, head h looks at the steps
t + j × dilation[h], for j from -w to w, or only to 0 if the window is not `symmetric`.
"""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import DTypeError, ShapeError, UnsupportedError
from minigluon.core.types import BOOL, ArrayType
from minigluon.npx.faces import into, takes_out
from minigluon.npx.layers import dropout as drop
from minigluon.ops.activation import softmax
from minigluon.ops.checks import expect_float
from minigluon.ops.creation import coordinates
from minigluon.ops.elementwise import select
from minigluon.ops.shape import expand_dims

__all__ = [
    "attention",
    "batch_dot",
    "interleaved_matmul_encdec_qk",
    "interleaved_matmul_encdec_valatt",
    "interleaved_matmul_selfatt_qk",
    "interleaved_matmul_selfatt_valatt",
    "sldwin_atten_context",
    "sldwin_atten_mask_like",
    "sldwin_atten_score",
]


def attention(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    mask: ndarray | None = None,
    *,
    bias: ndarray | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    scale: float | None = None,
) -> ndarray:
    """softmax(scale × query keyᵀ + bias) value, for each head.

    The arrays are (..., heads, length, features). If the keys and values have fewer heads, each
    serves a group of neighbouring query heads. A query that may see no key gives zeros.

    Args:
        mask: True where a query may see a key. It broadcasts to (..., heads, queries, keys).
        bias: Floats that broadcast to the same shape.
        causal: Hide later keys from each query. The last query goes with the last key.
        dropout: In training, the rate at which weights are dropped.
        scale: By default 1 / √features.
    """
    groups = _check_attention(query.type, key.type, value.type, mask, bias)
    if causal:
        shape = query.shape[-2], key.shape[-2]
        earlier = coordinates(shape, 1) <= coordinates(shape, 0) + (shape[1] - shape[0])
        mask = earlier if mask is None else earlier & mask.astype(BOOL, copy=False)
    if groups > 1:
        query, mask, bias = [_in_groups(x, key.shape[-3], groups) for x in (query, mask, bias)]
        key, value = expand_dims(key, axis=-3), expand_dims(value, axis=-3)
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if bias is None else scores + bias.astype(scores.dtype, copy=False)
    if mask is not None:
        mask = mask.astype(BOOL, copy=False)
        sees = mask.any(-1, keepdims=True) if mask.ndim else mask
        scores = select(mask | ~sees, scores, -math.inf)  # a row of -inf would give NaN
    weights = softmax(scores)
    result = (drop(weights, dropout) if dropout else weights) @ value
    result = result if mask is None else select(sees, result, 0)
    if groups == 1:
        return result
    *batch, count, size, length, features = result.shape
    return result.reshape(*batch, count * size, length, features)


def _check_attention(
    query: ArrayType, key: ArrayType, value: ArrayType, mask: ndarray | None, bias: ndarray | None
) -> int:
    """Check the arguments of `attention`, and return how many query heads share a key head."""
    expect_float("attention: the query", query)
    is_grouped = min(query.ndim, key.ndim) > 3 and query.shape[-3] != key.shape[-3] > 1
    groups, rest = divmod(query.shape[-3], key.shape[-3]) if is_grouped else (1, 0)
    if (
        not 2 <= query.ndim == key.ndim == value.ndim
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
        or rest
    ):
        raise ShapeError(
            f"attention: the query, key and value have shapes {query.shape}, {key.shape} and "
            f"{value.shape}; expected (..., heads, length, features), with as many features in "
            "keys as in queries, a value for each key, and query heads in equal groups"
        )
    if mask is not None and mask.dtype.kind == "f":
        raise DTypeError(
            f"attention: the mask is {mask.dtype}; expected booleans, true where a query may see "
            "a key. Pass floats that are to be added to the scores as bias="
        )
    if bias is not None:
        expect_float("attention: the bias", bias.type)
    scores = (*query.shape[:-1], key.shape[-2])
    for name, array in (("mask", mask), ("bias", bias)):
        shape = () if array is None else array.type.shape
        pairs = zip(shape[::-1], scores[::-1], strict=False)
        if len(shape) > len(scores) or any(size not in (1, whole) for size, whole in pairs):
            raise ShapeError(
                f"attention: the {name} has shape {shape}, which does not broadcast to the "
                f"scores' {scores}. One with a row for each sample is {name}[:, None, None, :]"
            )
    return groups


def _in_groups(x: Any, count: int, size: int) -> Any:
    """Split the axis of heads into groups, and the heads of a group."""
    if x is None or x.ndim < 3:
        return x
    if x.type.shape[-3] == 1:
        return expand_dims(x, axis=-3)
    return x.reshape(*x.shape[:-3], count, size, *x.shape[-2:])


def batch_dot(
    a: ndarray,
    b: ndarray,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: str | None = "default",
) -> ndarray:
    """The product of each pair of matrices, which lie on the last two axes."""
    if forward_stype not in (None, "default"):
        raise UnsupportedError("arrays are always dense; pass forward_stype='default'")
    return call("batch_dot", a, b, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b))


@takes_out
def interleaved_matmul_selfatt_qk(
    queries_keys_values: ndarray, heads: int, *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """Q Kᵀ / √depth, as (batch × heads, time, time)."""
    return into(out, call("interleaved_matmul_selfatt_qk", queries_keys_values, heads=heads))


@takes_out
def interleaved_matmul_selfatt_valatt(
    queries_keys_values: ndarray,
    attention: ndarray,
    heads: int,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """`attention` times V, as (time, batch, heads × depth)."""
    return into(
        out, call("interleaved_matmul_selfatt_valatt", queries_keys_values, attention, heads=heads)
    )


@takes_out
def interleaved_matmul_encdec_qk(
    queries: ndarray,
    keys_values: ndarray,
    heads: int,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Q Kᵀ / √depth, as (batch × heads, query time, key time)."""
    return into(out, call("interleaved_matmul_encdec_qk", queries, keys_values, heads=heads))


@takes_out
def interleaved_matmul_encdec_valatt(
    keys_values: ndarray,
    attention: ndarray,
    heads: int,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """`attention` times V, as (query time, batch, heads × depth)."""
    return into(out, call("interleaved_matmul_encdec_valatt", keys_values, attention, heads=heads))


@takes_out
def sldwin_atten_score(
    query: ndarray,
    key: ndarray,
    dilation: ndarray,
    w: int,
    symmetric: bool = True,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Each query's dot product with the keys in its window; 0 beyond the sequence."""
    return into(
        out, call("sldwin_atten_score", query, key, dilation, w=w, symmetric=bool(symmetric))
    )


@takes_out
def sldwin_atten_context(
    score: ndarray,
    value: ndarray,
    dilation: ndarray,
    w: int,
    symmetric: bool = True,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The values in each window, weighted by `score` and summed."""
    return into(
        out, call("sldwin_atten_context", score, value, dilation, w=w, symmetric=bool(symmetric))
    )


@takes_out
def sldwin_atten_mask_like(
    score: ndarray,
    dilation: ndarray,
    valid_length: ndarray,
    w: int,
    symmetric: bool = True,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """1 for each score whose query and key both lie within `valid_length`, otherwise 0."""
    inputs = score, dilation, valid_length
    return into(out, call("sldwin_atten_mask_like", *inputs, w=w, symmetric=bool(symmetric)))
