"""The helpers that losses written for 1.x import from `gluon.loss`."""

from __future__ import annotations

from typing import Any

from minigluon.compat.v1.block import HybridBlock
from minigluon.compat.v1.mode import is_np_array

__all__ = ["HybridBlock", "_apply_weighting", "_reshape_like"]


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    """`loss` times both weights, where they are given."""
    if sample_weight is not None:
        loss = loss * sample_weight if is_np_array() else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    """`x` in the shape of `y`."""
    return (F.npx if is_np_array() else F).reshape_like(x, y)
