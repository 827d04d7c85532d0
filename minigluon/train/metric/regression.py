"""Metrics that compare real values. Labels take the shape of the predictions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as onp

from minigluon.core.types import Data
from minigluon.train.metric.base import EvalMetric, alias, batches, paired, register

__all__ = [
    "MAE",
    "MSE",
    "RMSE",
    "MeanCosineSimilarity",
    "MeanPairwiseDistance",
    "PearsonCorrelation",
]


def _real_pairs(labels: Any, preds: Any) -> Iterator[tuple[Data, Data]]:
    for label, pred in batches(labels, preds):
        yield paired(label, pred, pred).astype(float), pred.astype(float)


def _errors(labels: Any, preds: Any) -> Iterator[Data]:
    """For each batch, the absolute differences, with a row for each sample."""
    for label, pred in _real_pairs(labels, preds):
        yield abs(label - pred).reshape(-1, math.prod(pred.shape[1:]))


@register
class MAE(EvalMetric):
    """The mean over samples of the mean of |label - pred|."""

    def __init__(
        self, name: str = "mae", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_up(errors.mean(1))


@register
class MSE(EvalMetric):
    """The mean over samples of the mean of (label - pred)²."""

    def __init__(
        self, name: str = "mse", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_up((errors**2).mean(1))


@register
class RMSE(MSE):
    """√`MSE`"""

    def __init__(
        self, name: str = "rmse", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _score(self) -> float:
        return math.sqrt(super()._score())


@register
class MeanPairwiseDistance(EvalMetric):
    """The mean over samples of the p-norm of label - pred."""

    def __init__(
        self, name: str = "mpd", output_names: Any = None, label_names: Any = None, p: float = 2
    ) -> None:
        super().__init__(name, output_names, label_names, p=p)
        self.p = p

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_up(onp.linalg.norm(errors, self.p, axis=1))


@register
class MeanCosineSimilarity(EvalMetric):
    """The mean of label · pred / max(‖label‖ ‖pred‖, eps), for vectors along the last axis."""

    def __init__(
        self,
        name: str = "cos_sim",
        output_names: Any = None,
        label_names: Any = None,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _real_pairs(labels, preds):
            norms = onp.linalg.norm(label, axis=-1) * onp.linalg.norm(pred, axis=-1)
            self._add_up((label * pred).sum(-1) / onp.maximum(norms, self.eps))


@alias("pearsonr")
class PearsonCorrelation(EvalMetric):
    """The correlation of all labels with all predictions; NaN if either never varies."""

    def __init__(
        self, name: str = "pearsonr", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        self._means: Data = onp.zeros(2)
        self._scatter: Data = onp.zeros((2, 2))  # sums of products of distances from the means

    def update(self, labels: Any, preds: Any) -> None:
        # Raw sums of squares would cancel when the means are large, so centred ones are merged.
        for label, pred in _real_pairs(labels, preds):
            if not pred.size:
                continue
            values = onp.stack([label.ravel(), pred.ravel()], 1)
            centred, shift = values - values.mean(0), values.mean(0) - self._means
            share = pred.size / (self.num_inst + pred.size)
            self._scatter += centred.T @ centred + onp.outer(shift, shift) * self.num_inst * share
            self._means += shift * share
            self.num_inst += pred.size

    def _score(self) -> float:
        spread = math.sqrt(self._scatter.diagonal().prod())
        return float(self._scatter[0, 1]) / spread if spread else math.nan
