"""Losses. Each returns one value per sample: the mean over all axes but `batch_axis`."""

from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.nn.hybrid_block import HybridBlock

__all__ = ["L1Loss", "L2Loss", "Loss", "SoftmaxCELoss", "SoftmaxCrossEntropyLoss"]


class Loss(HybridBlock):
    """The base of losses. `weight` scales all samples; a call's `sample_weight` each one."""

    def __init__(self, weight: float | None, batch_axis: int) -> None:
        super().__init__()
        self._weight, self._batch_axis = weight, batch_axis

    def _per_sample(self, loss: ndarray, sample_weight: ndarray | None) -> ndarray:
        if sample_weight is not None:
            loss = loss * sample_weight
        if self._weight is not None:
            loss = loss * self._weight
        others = [axis for axis in range(loss.ndim) if axis != self._batch_axis % loss.ndim]
        return loss.mean(others) if others else loss

    def _describe(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"


class L2Loss(Loss):
    """½ (label - pred)²"""

    def __init__(self, weight: float = 1.0, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        return self._per_sample(np.square(npx.reshape_like(label, pred) - pred) / 2, sample_weight)


class L1Loss(Loss):
    """|label - pred|"""

    def __init__(self, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        return self._per_sample(abs(npx.reshape_like(label, pred) - pred), sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """-Σ label × log softmax(pred), along `axis`.

    With `sparse_label`, a label is the number of its class rather than a distribution. With
    `from_logits`, `pred` holds log-probabilities already.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
    ) -> None:
        super().__init__(weight, batch_axis)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        log_p = pred if self._from_logits else npx.log_softmax(pred, self._axis)
        if self._sparse_label:
            loss = -npx.pick(log_p, label, self._axis, keepdims=True)
        else:
            loss = -(log_p * npx.reshape_like(label, log_p)).sum(self._axis, keepdims=True)
        return self._per_sample(loss, sample_weight)


SoftmaxCELoss = SoftmaxCrossEntropyLoss
