"""Scores that accumulate over batches."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.errors import ShapeError
from minigluon.core.named import Named
from minigluon.core.types import Data

__all__ = ["Accuracy", "EvalMetric", "Loss", "create", "register"]


class EvalMetric:
    """The base of metrics: a sum and a count. A subclass defines `update(labels, preds)`."""

    def __init__(
        self, name: str, output_names: Any = None, label_names: Any = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def reset(self) -> None:
        """Forget all updates."""
        self.num_inst, self.sum_metric = 0, 0.0

    def update(self, labels: Any, preds: Any) -> None:
        """Take in one batch, or lists of batches."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def update_dict(self, label: dict[str, Any], pred: dict[str, Any]) -> None:
        """`update` with the entries that `label_names` and `output_names` choose, or all."""
        self.update(
            [label[name] for name in self.label_names or label],
            [pred[name] for name in self.output_names or pred],
        )

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before the first update."""
        return self.name, self.sum_metric / self.num_inst if self.num_inst else math.nan

    def get_name_value(self) -> list[tuple[str, float]]:
        """The names and scores in pairs."""
        name, value = self.get()
        return list(zip(name, value, strict=True)) if isinstance(name, list) else [(name, value)]


_named = Named[EvalMetric]("metric")
register, create = _named.register, _named.create


def _batches(arrays: Any) -> list[Data]:
    return [onp.asarray(x) for x in (arrays if isinstance(arrays, list | tuple) else [arrays])]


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
        labels, preds = _batches(labels), _batches(preds)
        if len(labels) != len(preds):
            raise ShapeError(f"got {len(labels)} batches of labels and {len(preds)} of predictions")
        for label, pred in zip(labels, preds, strict=True):
            chosen = pred if pred.shape == label.shape or pred.ndim < 2 else pred.argmax(self.axis)
            if chosen.size != label.size:
                raise ShapeError(
                    f"labels of shape {label.shape} do not fit predictions of {pred.shape}"
                )
            self.sum_metric += int((chosen.astype(int).ravel() == label.astype(int).ravel()).sum())
            self.num_inst += label.size


register(Accuracy, "acc")


@register
class Loss(EvalMetric):
    """The mean of the values given as predictions; the labels have no effect."""

    def __init__(
        self, name: str = "loss", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in _batches(preds):
            self.sum_metric += float(pred.sum(dtype=float))
            self.num_inst += pred.size
