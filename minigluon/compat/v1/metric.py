"""`mx.metric`: the metrics of 2.0, with the arguments and the averaging of 1.x."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as onp

from minigluon import nd as ndarray
from minigluon.core.errors import check_choice
from minigluon.train import metric
from minigluon.train.metric.base import batches

# fmt: off
__all__ = [
    "F1", "MAE", "MCC", "MSE", "PCC", "RMSE", "Accuracy", "Caffe", "CompositeEvalMetric",
    "CrossEntropy", "CustomMetric", "EvalMetric", "Loss", "NegativeLogLikelihood",
    "PearsonCorrelation", "Perplexity", "TopKAccuracy", "create", "ndarray", "np",
]
# fmt: on


class EvalMetric(metric.EvalMetric):
    """A metric with a score since `reset_local`, and a global one since `reset`.

    With `has_global_stats=True`, a subclass adds to `global_sum_metric` and `global_num_inst` too.
    """

    def reset(self) -> None:
        """Forget all updates."""
        super().reset()
        self.global_num_inst, self.global_sum_metric = 0, 0.0

    def reset_local(self) -> None:
        """Forget all updates, except in the global score."""
        super().reset()

    def get_global(self) -> tuple[Any, Any]:
        """As `get`, since the last `reset`."""
        if not self._kwargs.get("has_global_stats"):
            return self.get()
        count = self.global_num_inst
        return self.name, self.global_sum_metric / count if count else math.nan

    def get_global_name_value(self) -> list[tuple[str, float]]:
        """As `get_name_value`, since the last `reset`."""
        name, value = self.get_global()
        return list(zip(name, value, strict=True)) if isinstance(name, list) else [(name, value)]


class _BuiltIn(EvalMetric):
    """From the first `reset_local` on, a copy of the metric keeps the global score."""

    _overall: _BuiltIn | None = None

    def reset(self) -> None:
        super().reset()
        self._overall = None

    def reset_local(self) -> None:
        self._overall = self._overall or copy.deepcopy(self)
        super().reset_local()

    def get_global(self) -> tuple[Any, Any]:
        return (self._overall or self).get()

    def update(self, labels: Any, preds: Any) -> None:
        """Take in one batch, or lists of batches."""
        for each in (self, self._overall):
            if each is not None:
                each._take(labels, preds)

    def _take(self, labels: Any, preds: Any) -> None:
        super().update(labels, preds)


class Accuracy(_BuiltIn, metric.Accuracy):
    """The share of right predictions."""


class TopKAccuracy(_BuiltIn, metric.TopKAccuracy):
    """The share of samples whose label is among the `top_k` highest scores."""


class PCC(_BuiltIn, metric.PCC):
    """Matthews' correlation for any number of classes."""


class Loss(_BuiltIn, metric.Loss):
    """The mean of the values given as predictions; the labels have no effect."""


class Caffe(Loss):
    """`Loss` by another name."""

    def __init__(self, name: str = "caffe", *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)


class CrossEntropy(_BuiltIn, metric.CrossEntropy):
    """The mean of -log p, where p is the probability given to the label."""

    _default_name = "cross-entropy"

    def __init__(self, eps: float = 1e-12, name: str | None = None, *args: Any, **kw: Any) -> None:
        super().__init__(eps, None, -1, False, name or self._default_name, *args, **kw)
        self._kwargs = {"eps": eps}


class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` by another name."""

    _default_name = "nll-loss"


class Perplexity(_BuiltIn, metric.Perplexity):
    """exp(`CrossEntropy`). Samples labelled `ignore_label` do not count."""

    def __init__(self, ignore_label: int | None, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(1e-10, ignore_label, axis, False, *args, **kwargs)
        self._kwargs = {"ignore_label": ignore_label, "axis": axis}


class CustomMetric(_BuiltIn, metric.CustomMetric):
    """The mean over batches of `feval(label, pred)`, which gets NumPy arrays."""

    def __init__(self, feval: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(feval, *args, **kwargs)
        self._feval = lambda label, pred: feval(onp.asarray(label), onp.asarray(pred))


np = CustomMetric


class _Averaged(_BuiltIn):
    """With `average="macro"`, the mean of the batches' scores; with "micro", the score of all."""

    _pooled: ClassVar[type[Any]]
    _scores_each_pair = True  # or else all the batches of one update together

    def __init__(
        self,
        name: str | None = None,
        output_names: Any = None,
        label_names: Any = None,
        average: str = "macro",
    ) -> None:
        check_choice("average", average, "macro", "micro")
        self.average = average
        super().__init__(name or self._pooled().name, output_names, label_names, average=average)

    def reset_local(self) -> None:
        super().reset_local()
        self._pool = self._pooled()

    def reset(self) -> None:
        super().reset()
        self._pool = self._pooled()

    def _take(self, labels: Any, preds: Any) -> None:
        for batch in batches(labels, preds) if self._scores_each_pair else [(labels, preds)]:
            self._pool.update(*batch)
            if self.average == "macro":
                self._add_up(onp.array(self._pool.get()[1]))
                self._pool.reset()
            else:
                self.num_inst = self._pool.num_inst
                self.sum_metric = self._pool.get()[1] * self.num_inst


class MAE(_Averaged):
    """The mean absolute error of each batch, averaged."""

    _pooled = metric.MAE


class MSE(_Averaged):
    """The mean squared error of each batch, averaged."""

    _pooled = metric.MSE


class RMSE(_Averaged):
    """The root of each batch's mean squared error, averaged."""

    _pooled = metric.RMSE


class PearsonCorrelation(_Averaged):
    """The correlation of labels and predictions."""

    _pooled = metric.PearsonCorrelation


class F1(_Averaged):
    """The harmonic mean of precision and recall, for two classes."""

    _pooled, _scores_each_pair = metric.F1, False


class MCC(_Averaged):
    """Matthews' correlation, for two classes."""

    _pooled, _scores_each_pair = metric.MCC, False


class CompositeEvalMetric(_BuiltIn, metric.CompositeEvalMetric):
    """Several metrics, updated together."""

    def __init__(self, metrics: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(list(map(create, metrics or ())), *args, **kwargs)

    def add(self, metric: Any) -> None:
        """Append a metric, given in any form that `create` takes."""
        super().add(create(metric))


def create(which: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A metric from a name, a function of (label, pred), a config, or a list of those."""
    which = json.loads(which) if isinstance(which, str) and which.startswith("{") else which
    if isinstance(which, Mapping):
        options = {**which, **kwargs}
        return create(options.pop("metric", None), *args, **options)
    if isinstance(which, list | tuple):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in which])
    if isinstance(which, str) and which.lower() in _BY_NAME:
        return _BY_NAME[which.lower()](*args, **kwargs)
    return (CustomMetric if callable(which) else metric.create)(which, *args, **kwargs)


_OWN = {name: globals()[name] for name in __all__ if name[0].isupper()}
_BY_NAME = {
    **{n: _OWN[c.__name__] for n, c in metric.base._named.classes.items() if c.__name__ in _OWN},
    **dict.fromkeys(("negativeloglikelihood", "nll_loss"), NegativeLogLikelihood),
}
