"""Metrics that follow from how often each class was true, predicted, and both."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.types import Data
from minigluon.train.metric.base import EvalMetric, batches, paired, register
from minigluon.train.metric.classification import chosen_classes, class_numbers, exceeds

__all__ = ["F1", "MCC", "PCC", "Fbeta", "IoU"]


def _binary_classes(label: Data, pred: Data, threshold: Any) -> tuple[Data, Data]:
    """`pred` scores the positive class, or both classes along its last axis."""
    of_both = pred.shape[-1:] == (2,) and pred.size == 2 * label.size
    chosen = exceeds(pred[..., 1] if of_both else pred, threshold)
    return class_numbers(paired(label, chosen, pred), 2), chosen.astype(int)


class _Counting(EvalMetric):
    def reset(self) -> None:
        super().reset()
        self._counts: Data = onp.zeros((3, 0))  # of each class: true, predicted, and both

    def _count(self, counts: Data, samples: int) -> None:
        """Add a batch's counts, in which new classes may appear."""
        classes = max(self._counts.shape[1], counts.shape[1])
        old, new = (onp.pad(x, [(0, 0), (0, classes - x.shape[1])]) for x in (self._counts, counts))
        self._counts = old + new
        self.num_inst += samples

    def _count_classes(self, label: Data, chosen: Data, classes: int) -> None:
        groups = (label.ravel(), chosen.ravel(), label[label == chosen])
        self._count(onp.array([onp.bincount(x, minlength=classes) for x in groups]), label.size)

    def _correlation(self, undefined: float) -> float:
        """That of the one-hot labels with the one-hot predictions."""
        (true, predicted, both), n = self._counts, float(self.num_inst)
        spread = math.sqrt((n * n - true @ true) * (n * n - predicted @ predicted))
        return float(n * both.sum() - true @ predicted) / spread if spread else undefined


@register
class F1(_Counting):
    """The harmonic mean of precision and recall, over all samples since the last reset.

    Args:
        class_type: "binary": a score for the positive class, or one for each of the two.
            "multiclass": the highest score of the last axis wins. "multilabel": a sample has a
            label of 0 or 1, and a score, for each class.
        threshold: Above it, a binary or multilabel score says yes. It may have one value per class.
        average: "micro" pools the counts of all classes, "macro" averages their scores, and None
            gives an array of them.
    """

    beta: float = 1

    def __init__(
        self,
        name: str = "f1",
        output_names: Any = None,
        label_names: Any = None,
        class_type: str = "binary",
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        check_choice("class_type", class_type, "binary", "multiclass", "multilabel")
        check_choice("average", average, "micro", "macro", None)
        options = {"class_type": class_type, "threshold": threshold, "average": average}
        super().__init__(name, output_names, label_names, **options)
        self.class_type, self.threshold, self.average = class_type, threshold, average

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            if self.class_type == "binary":
                self._count_classes(*_binary_classes(label, pred, self.threshold), 2)
                continue
            known = self._counts.shape[1]
            if not pred.ndim or known not in (0, pred.shape[-1]):
                expected = f"(batch, {known or 'classes'})"
                raise ShapeError(f"the predictions have shape {pred.shape}; expected {expected}")
            classes = pred.shape[-1]
            if self.class_type == "multiclass":
                chosen = pred.argmax(-1)
                true = class_numbers(paired(label, chosen, pred), classes)
                self._count_classes(true, chosen, classes)
            else:
                chosen = exceeds(pred, self.threshold).reshape(-1, classes)
                true = class_numbers(paired(label, chosen, pred), 2)
                self._count(onp.array([x.sum(0) for x in (true, chosen, true & chosen)]), len(true))

    def _score(self) -> Any:
        counts = self._counts[:, 1:] if self.class_type == "binary" else self._counts
        true, predicted, both = counts.sum(1) if self.average == "micro" else counts
        weight = self.beta**2
        scores = (1 + weight) * both / onp.where(both, weight * true + predicted, 1)
        return float(scores.mean()) if self.average else scores


@register
class Fbeta(F1):
    """(1 + β²) precision × recall / (β² precision + recall). Otherwise like `F1`."""

    def __init__(
        self,
        name: str = "fbeta",
        output_names: Any = None,
        label_names: Any = None,
        class_type: str = "binary",
        beta: float = 1,
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, class_type, threshold, average)
        self.beta = self._kwargs["beta"] = beta


@register
class IoU(_Counting):
    """For each class, |true and predicted| / |true or predicted|, over all elements so far.

    A prediction is a class, or scores for all classes along `axis`.

    Args:
        ignore_index: Elements with this label do not count.
        average: "macro" averages over the classes that occur, and "micro" pools their counts. None
            gives an array, with NaN for a class that does not occur.
    """

    def __init__(
        self,
        axis: int = 1,
        ignore_index: int | None = None,
        average: str | None = "macro",
        name: str = "iou",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        check_choice("average", average, "micro", "macro", None)
        options = {"axis": axis, "ignore_index": ignore_index, "average": average}
        super().__init__(name, output_names, label_names, **options)
        self.axis, self.ignore_index, self.average = axis, ignore_index, average

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            is_scored = pred.size != label.size
            if not is_scored and (pred % 1).any():
                raise ArgumentError(
                    "the predictions have one value for each label, but are not classes; "
                    "for a binary mask, pass pred > 0.5"
                )
            chosen = chosen_classes(label, pred, self.axis) if is_scored else pred
            label = paired(label, chosen, pred)  # noqa: PLW2901
            counted, limit = (
                label != self.ignore_index,
                pred.shape[self.axis] if is_scored else math.inf,
            )
            true = class_numbers(label[counted], limit)
            chosen = class_numbers(chosen[counted], limit, "a prediction")
            seen = max(true.max(initial=0), chosen.max(initial=0)) + 1
            self._count_classes(true, chosen, pred.shape[self.axis] if is_scored else seen)

    def _score(self) -> Any:
        true, predicted, both = self._counts.sum(1) if self.average == "micro" else self._counts
        either = true + predicted - both
        scores = both / onp.where(either, either, math.nan)
        return float(onp.nanmean(scores)) if self.average else scores


@register
class MCC(_Counting):
    """Matthews' correlation of binary labels with scores above ½; 0 if either never varies."""

    def __init__(
        self, name: str = "mcc", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            self._count_classes(*_binary_classes(label, pred, 0.5), 2)

    def _score(self) -> float:
        return self._correlation(undefined=0.0)


@register
class PCC(_Counting):
    """`MCC` for any number of classes; NaN if the labels or the predictions never vary.

    A prediction is a class, or scores for all classes along axis 1.
    """

    def __init__(
        self, name: str = "pcc", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            chosen = class_numbers(chosen_classes(label, pred, 1), math.inf, "a prediction")
            true = class_numbers(paired(label, chosen, pred), math.inf)
            self._count_classes(true, chosen, max(true.max(initial=0), chosen.max(initial=0)) + 1)

    def _score(self) -> float:
        return self._correlation(undefined=math.nan)
