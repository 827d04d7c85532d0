"""Weighting a loss, and reducing it to one value per sample."""

from __future__ import annotations

from minigluon.core.array import ndarray
from minigluon.core.types import normalize_axis
from minigluon.nn.hybrid_block import HybridBlock


class Loss(HybridBlock):
    """The base of losses.

    `weight` scales all samples. A call's `sample_weight` is broadcast against the loss before it is
    averaged, so for predictions of shape (batch, n), one weight per sample has shape (batch, 1).
    """

    def __init__(self, weight: float | None, batch_axis: int) -> None:
        super().__init__()
        self._weight, self._batch_axis = weight, batch_axis

    def _weighted(self, loss: ndarray, sample_weight: ndarray | None) -> ndarray:
        loss = loss if sample_weight is None else loss * sample_weight
        return loss if self._weight is None else loss * self._weight

    def _weighted_samples(self, loss: ndarray, sample_weight: ndarray | None) -> ndarray:
        """For a loss that has only the batch axis, where a column of weights must not add one."""
        return self._weighted(loss, None if sample_weight is None else sample_weight.flatten())

    def _other_axes(self, x: ndarray) -> list[int]:
        kept = normalize_axis(self._batch_axis, x.ndim) if x.ndim else None
        return [axis for axis in range(x.ndim) if axis != kept]

    def _per_sample(self, loss: ndarray, sample_weight: ndarray | None) -> ndarray:
        loss = self._weighted(loss, sample_weight)
        others = self._other_axes(loss)
        return loss.mean(others) if others else loss

    def _describe(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"
