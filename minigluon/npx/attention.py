"""The matrix products of attention.

The `interleaved` functions take (time, batch, features). The features hold one head after
another, and within a head its query, key and value, or those of them that the argument names.

The `sldwin` functions take (batch, time, heads, ...). At step t, head h looks at the steps
t + j × dilation[h], for j from -w to w, or only to 0 if the window is not `symmetric`.
"""

from __future__ import annotations

from minigluon.core.array import call, ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.npx.faces import into, takes_out

__all__ = [
    "batch_dot",
    "interleaved_matmul_encdec_qk",
    "interleaved_matmul_encdec_valatt",
    "interleaved_matmul_selfatt_qk",
    "interleaved_matmul_selfatt_valatt",
    "sldwin_atten_context",
    "sldwin_atten_mask_like",
    "sldwin_atten_score",
]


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
