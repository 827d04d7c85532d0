"""Metrics that average a score of each classified sample."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data, normalize_axis
from minigluon.ops.checks import expect_at_least
from minigluon.train.metric.base import EvalMetric, alias, batches, paired, register

__all__ = ["Accuracy", "BinaryAccuracy", "CrossEntropy", "Perplexity", "TopKAccuracy"]


def class_numbers(values: Data, count: float, name: str = "a label") -> Data:
    """The values as integers, once they are known to be classes from 0 up to `count`."""
    outside = values[~((values >= 0) & (values < count))]
    if outside.size:
        raise ArgumentError(f"{name} is {outside[0]:g}; expected a class from 0 to {count - 1}")
    return values.astype(int)


def chosen_classes(label: Data, pred: Data, axis: int) -> Data:
    """The predictions if they are classes already, or else the class with the highest score."""
    if pred.shape == label.shape or pred.ndim < 2:
        return pred
    chosen: Data = pred.argmax(normalize_axis(axis, pred.ndim))
    return chosen


def _as_rows(label: Data, pred: Data, axis: int) -> tuple[Data, Data]:
    """A label and a row of scores for each sample."""
    scores = onp.moveaxis(pred, normalize_axis(axis, pred.ndim), -1).reshape(-1, pred.shape[axis])
    return paired(label, scores[:, 0], pred), scores


def _of_labels(label: Data, scores: Data) -> Data:
    return onp.take_along_axis(scores, class_numbers(label, scores.shape[1])[:, None], 1)


@alias("acc")
class Accuracy(EvalMetric):
    """The share of right predictions. Each is a class, or scores for all classes along `axis`."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            chosen = chosen_classes(label, pred, self.axis)
            self._add_up(chosen.astype(int) == paired(label, chosen, pred).astype(int))


@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of samples whose label is among the `top_k` highest scores of the last axis.

    Of equal scores, the first ranks higher. Predictions of one dimension are classes.
    """

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        expect_at_least("top_k", int(top_k), 1)
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def update(self, labels: Any, preds: Any) -> None:
        for given, pred in batches(labels, preds):
            if pred.ndim < 2:
                self._add_up(pred.astype(int) == paired(given, pred, pred).astype(int))
                continue
            label, scores = _as_rows(given, pred, -1)
            own, earlier = _of_labels(label, scores), onp.arange(scores.shape[1]) < label[:, None]
            ahead = (scores > own) | ((scores == own) & earlier)
            self._add_up((ahead.sum(1) < self.top_k) & ~onp.isnan(own[:, 0]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}


@register
class BinaryAccuracy(EvalMetric):
    """The share of labels that equal `pred > threshold`, which may be an array of one per class."""

    def __init__(
        self,
        name: str = "binary_accuracy",
        output_names: Any = None,
        label_names: Any = None,
        threshold: Any = 0.5,
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)
        self.threshold = threshold

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in batches(labels, preds):
            self._add_up(exceeds(pred, self.threshold) == paired(label, pred, pred).astype(int))


def exceeds(pred: Data, threshold: Any) -> Data:
    """Compared in the predictions' precision, so that one equal to the threshold is not above."""
    return pred > onp.asarray(threshold, pred.dtype if pred.dtype.kind == "f" else float)


@alias("ce")
class CrossEntropy(EvalMetric):
    """The mean of -log max(p, eps), where p is the probability given to the label along `axis`.

    With `from_logits`, softmax is applied first. Samples labelled `ignore_label` do not count.
    """

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "cross-entropy",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        options = {"eps": eps, "ignore_label": ignore_label, "from_logits": from_logits}
        super().__init__(name, output_names, label_names, axis=axis, **options)
        self.eps, self.ignore_label = eps, ignore_label
        self.axis, self.from_logits = axis, from_logits

    def update(self, labels: Any, preds: Any) -> None:
        for batch in batches(labels, preds):
            label, scores = _as_rows(*batch, self.axis)
            if self.ignore_label is not None:
                counted = label != self.ignore_label
                label, scores = label[counted], scores[counted]
            p = _of_labels(label, scores).astype(float)
            if self.from_logits:
                top = scores.max(1, keepdims=True)
                p = onp.exp(p - top) / onp.exp(scores - top).sum(1, float, keepdims=True)
            self._add_up(-onp.log(onp.maximum(p, self.eps)))


@register
class Perplexity(CrossEntropy):
    """exp(`CrossEntropy`)"""

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "perplexity",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        super().__init__(eps, ignore_label, axis, from_logits, name, output_names, label_names)

    def _score(self) -> float:
        return float(onp.exp(super()._score()))
