"""The losses whose results are reduced otherwise in 1.x, and the helpers for writing new ones."""

# mypy: disable-error-code="misc"
# (It cannot follow base classes that are made at run time.)

from __future__ import annotations

from typing import Any

from minigluon import nn, npx
from minigluon.compat.v1.adapters import adapter_of, replaces
from minigluon.compat.v1.block import HybridBlock
from minigluon.compat.v1.mode import is_np_array
from minigluon.compat.v1.symbolic import AllBut, SymbolArray

__all__ = ["HybridBlock", "_apply_weighting", "_reshape_like"]


@replaces(nn.Loss)
class Loss(adapter_of(nn.Loss)):
    """The base of losses, which also take symbols."""

    def _other_axes(self, x: Any) -> Any:
        return AllBut(self._batch_axis) if isinstance(x, SymbolArray) else super()._other_axes(x)


@replaces(nn.SoftmaxCrossEntropyLoss)
class SoftmaxCrossEntropyLoss(adapter_of(nn.SoftmaxCrossEntropyLoss)):
    """As in 2.0. On symbols it cannot warn of a label out of range."""

    def _built_in(self, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if not (isinstance(pred, SymbolArray) and self._sparse_label):
            return super()._built_in(pred, label, sample_weight)
        log_p = pred if self._from_logits else npx.log_softmax(pred, self._axis)
        return self._per_sample(-npx.pick(log_p, label, self._axis, keepdims=True), sample_weight)


@replaces(nn.CosineEmbeddingLoss)
class CosineEmbeddingLoss(adapter_of(nn.CosineEmbeddingLoss)):
    """As in 2.0, with the samples' losses in a column."""

    def _built_in(self, *args: Any, **kwargs: Any) -> Any:
        return super()._built_in(*args, **kwargs).reshape(-1, 1)


@replaces(nn.PoissonNLLLoss)
class PoissonNLLLoss(adapter_of(nn.PoissonNLLLoss)):
    """As in 2.0, but averaged over the samples too."""

    def _built_in(self, *args: Any, **kwargs: Any) -> Any:
        return super()._built_in(*args, **kwargs).mean().reshape(() if is_np_array() else 1)


@replaces(nn.KLDivLoss)
class KLDivLoss(adapter_of(nn.KLDivLoss)):
    """As in 2.0, but summed over each sample."""

    def _per_sample(self, loss: Any, sample_weight: Any) -> Any:
        return self._weighted(loss, sample_weight).sum(self._other_axes(loss))


@replaces(nn.SDMLLoss)
class SDMLLoss(adapter_of(nn.SDMLLoss)):
    """As in 2.0, but summed over each sample."""

    def _built_in(self, x1: Any, x2: Any) -> Any:
        return super()._built_in(x1, x2) * x1.shape[self._batch_axis]


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    """`loss` times both weights, where they are given."""
    if sample_weight is not None:
        loss = loss * sample_weight if is_np_array() else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    """`x` in the shape of `y`."""
    return (F.npx if is_np_array() else F).reshape_like(x, y)
