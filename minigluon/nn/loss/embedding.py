"""Losses that draw the vectors of related samples together, and push others apart."""

from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.types import normalize_axis
from minigluon.nn.loss.base import Loss
from minigluon.nn.loss.classification import divergences
from minigluon.ops.elementwise import select

__all__ = ["CosineEmbeddingLoss", "SDMLLoss", "TripletLoss"]


class TripletLoss(Loss):
    """max(0, ‖positive - pred‖² - ‖negative - pred‖² + margin)"""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self._margin = margin

    def forward(
        self, pred: ndarray, positive: ndarray, negative: ndarray, sample_weight: Any = None
    ) -> ndarray:
        near, far = (np.square(npx.reshape_like(x, pred) - pred) for x in (positive, negative))
        loss = npx.relu((near - far).sum(self._other_axes(pred)) + self._margin)
        return self._weighted_samples(loss, sample_weight)


def _norm(x: ndarray) -> ndarray:
    """Kept above zero, where its gradient would be NaN. float16 has no room for the squares."""
    x = x.astype("float32") if x.dtype == np.float16 else x
    return np.sqrt(np.maximum(np.square(x).sum(-1, keepdims=True), 1e-24))


class CosineEmbeddingLoss(Loss):
    """1 - cos(input1, input2) where the label is 1, and max(0, cos - margin) where it is -1.

    The vectors lie along the last axis, and each pair gets a loss.
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0) -> None:
        super().__init__(weight, batch_axis)
        self._margin = margin

    def forward(
        self, input1: ndarray, input2: ndarray, label: ndarray, sample_weight: Any = None
    ) -> ndarray:
        input1 = npx.reshape_like(input1, input2)
        products = (input1 / _norm(input1)) * (input2 / _norm(input2))
        cos = products.sum(-1).astype(input2.dtype, copy=False).reshape(-1, 1)
        loss = select(label.reshape(-1, 1) == 1, 1 - cos, npx.relu(cos - self._margin))
        return self._per_sample(loss, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each vector of `x1` is to pick its partner out of all `x2`.

    The loss is the `KLDivLoss` of softmax(-‖x1ᵢ - x2ⱼ‖²) over j, for a target that gives the
    partner 1 - `smoothing_parameter`, and shares the rest evenly.
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0
    ) -> None:
        super().__init__(weight, batch_axis)
        self.smoothing_parameter = smoothing_parameter

    def forward(self, x1: ndarray, x2: ndarray) -> ndarray:
        shape = x1.type.shape
        if (
            shape != x2.type.shape
            or len(shape) != 2
            or shape[normalize_axis(self._batch_axis, 2)] < 2
        ):
            raise ShapeError(
                f"the inputs have shapes {shape} and {x2.type.shape}; "
                "expected two equal matrices with two or more samples"
            )
        x1, x2 = (x.T if self._batch_axis % 2 else x for x in (x1, x2))
        log_p = npx.log_softmax(-np.square(x1[:, None] - x2[None]).sum(2), axis=1)
        batch, smoothing = x1.shape[0], self.smoothing_parameter
        samples = np.arange(batch, dtype="int64")
        partner = (samples[:, None] == samples).astype(log_p.dtype)
        target = partner * (1 - smoothing) + (1 - partner) * smoothing / (batch - 1)
        return self._weighted(divergences(log_p, target).mean(1), None)
