"""Losses for real values and counts. Labels take the shape of the predictions."""

from __future__ import annotations

import math
from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.nn.loss.base import Loss
from minigluon.ops.elementwise import select

__all__ = ["HuberLoss", "L1Loss", "L2Loss", "PoissonNLLLoss"]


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


class HuberLoss(Loss):
    """d² / 2ρ for a distance d = |label - pred| up to ρ, and d - ρ/2 beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        if not rho > 0:
            raise ArgumentError(f"rho is {rho}; expected a positive number")
        self._rho = rho

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        d, rho = abs(npx.reshape_like(label, pred) - pred), self._rho
        return self._per_sample(select(d > rho, d - rho / 2, d * d / (2 * rho)), sample_weight)


class PoissonNLLLoss(Loss):
    """λ - target × log λ, where `pred` is log λ with `from_logits`, and otherwise λ.

    `compute_full` adds Stirling's approximation of log(target!) for targets above 1.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
    ) -> None:
        super().__init__(weight, batch_axis)
        self._from_logits, self._compute_full = from_logits, compute_full

    def forward(
        self, pred: ndarray, target: ndarray, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> ndarray:
        """`epsilon` is added to a λ before its logarithm is taken."""
        target = npx.reshape_like(target, pred)
        if self._from_logits:
            loss = np.exp(pred) - target * pred
        else:
            loss = pred - target * np.log(pred + epsilon)
        if self._compute_full:
            n = np.maximum(target, 1).astype(loss.dtype, copy=False)
            loss = loss + select(target > 1, n * np.log(n) - n + np.log(2 * math.pi * n) / 2, 0)
        return self._per_sample(loss, sample_weight)
