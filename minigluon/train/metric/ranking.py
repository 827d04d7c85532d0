"""Metrics of how well scores order the samples."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.errors import ShapeError
from minigluon.core.types import Data
from minigluon.train.metric.base import EvalMetric, batches, register
from minigluon.train.metric.classification import class_numbers

__all__ = ["AUC"]


def _area(is_positive: Data, scores: Data) -> float:
    positive, negative = scores[is_positive], onp.sort(scores[~is_positive])
    if not (positive.size and negative.size):
        return math.nan
    beaten = sum(onp.searchsorted(negative, positive, side).sum() for side in ("left", "right"))
    return float(beaten / (2 * positive.size * negative.size))


@register
class AUC(EvalMetric):
    """The area under the ROC curve: how often a positive sample outscores a negative one.

    Ties count half. It is exact, so it keeps all scores since the last reset.

    A prediction is the score of the positive class, or a score for each class along the last axis.
    Of two classes, the second score minus the first counts. With more, give probabilities: the
    result is the mean over the classes, each against the rest. A class that never or always occurs
    is left out, and if all are, the result is NaN.
    """

    def __init__(
        self, name: str = "auc", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        self._labels: list[Data] = []
        self._scores: list[Data] = []

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            columns = 1 if pred.size == label.size else pred.shape[-1] if pred.ndim else 0
            known = self._scores[0].shape[1] if self._scores else columns
            if pred.size != label.size * columns or (label.size and columns != known):
                raise ShapeError(
                    f"labels of shape {label.shape} do not fit predictions of {pred.shape}; "
                    "expected a score for each label, or as many for each as in earlier batches"
                )
            if label.size:
                self._labels.append(class_numbers(label.ravel(), max(columns, 2)))
                self._scores.append(pred.reshape(-1, columns).astype(float))
                self.num_inst += label.size

    def _score(self) -> float:
        labels, scores = onp.concatenate(self._labels), onp.concatenate(self._scores)
        if onp.isnan(scores).any():
            return math.nan
        if scores.shape[1] <= 2:
            return _area(labels == 1, scores[:, -1] - scores[:, :-1].sum(1))
        areas = [_area(labels == number, column) for number, column in enumerate(scores.T)]
        defined = [area for area in areas if not math.isnan(area)]
        return sum(defined) / len(defined) if defined else math.nan
