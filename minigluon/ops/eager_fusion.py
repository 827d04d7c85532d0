"""Composites that let a layer's operators share one compiled call, and one tape entry.

A large call of one is compiled whole. Layers call them only if `may_fuse()`.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.op import REQUIRED, Op
from minigluon.core.state import state
from minigluon.ops.activation import log_softmax
from minigluon.ops.indexing import pick
from minigluon.ops.linear import DENSE, fully_connected


def may_fuse() -> bool:
    """Whether this is a plain eager call. A trace and AMP have to see the parts."""
    return state.trace is None and state.amp is None


def _activated_dense(*inputs: ndarray, activation: str, **attrs: Any) -> ndarray:
    return call(activation, fully_connected(*inputs, **attrs))


activated_dense = Op(
    "activated_dense",
    attrs={**DENSE, "activation": REQUIRED},
    formula=_activated_dense,
    weights=fully_connected.weights,
    in_files=False,
)


def _cross_entropy(logits: ndarray, label: ndarray, axis: int, mean_over: tuple[int, ...]) -> Any:
    loss = -pick(log_softmax(logits, axis=axis), label, axis=axis, keepdims=True)
    return loss.mean(mean_over) if mean_over else loss


cross_entropy = Op(
    "cross_entropy",
    attrs={"axis": -1, "mean_over": ()},
    formula=_cross_entropy,
    in_files=False,
)
