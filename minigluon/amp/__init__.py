"""Automatic mixed precision: products round their operands to 16 bits, and add up in float32."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from minigluon import aliases
from minigluon.amp.conversion import convert_hybrid_block, convert_model, convert_symbol
from minigluon.amp.loss_scale import LossScaler, init_trainer, scale_loss, unscale
from minigluon.amp.policy import Conditions, Names, Policy, contractions
from minigluon.core.errors import check_choice
from minigluon.core.registry import OPS
from minigluon.core.state import State
from minigluon.core.types import precision_name
from minigluon.ops.precision import NARROW_DTYPES

__all__ = [
    "LossScaler",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_lp16_ops",
    "reset",
    "scale_loss",
    "unscale",
]


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    fp32_ops: Names = None,
    layout_optimization: bool = False,
) -> None:
    """Use AMP inside every `HybridBlock` from now on, hybridized or not, in all threads.

    The lists are those of `convert_hybrid_block`. `layout_optimization` has no effect: the
    compiler always chooses layouts.
    """
    policy = Policy.of(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    State.amp_in_blocks = policy


def reset() -> None:
    """Undo `init`."""
    State.amp_in_blocks = None


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators whose operands are rounded by default, under MXNet's names."""
    check_choice("target_dtype", precision_name(target_dtype), *NARROW_DTYPES)
    return [op.spellings[0].name if op.spellings else op.name for op in contractions()]


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "amp loss_scaler")
