"""What all metrics have in common, and those that wrap something else."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as onp

from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.named import Named
from minigluon.core.types import Data

__all__ = [
    "CompositeEvalMetric",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]

Class = TypeVar("Class", bound=type)


class EvalMetric:
    """The base of metrics: a sum and a count. A subclass defines `update(labels, preds)`.

    Further keyword arguments are the subclass's options, kept for `get_config`.
    """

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

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with the entries that `label_names` and `output_names` choose, or all."""
        labels, preds = _chosen(label, self.label_names), _chosen(pred, self.output_names)
        self.update(list(labels.values()), list(preds.values()))

    def _add_up(self, values: Any) -> None:
        self.sum_metric += float(values.sum(dtype=float))
        self.num_inst += values.size

    def _score(self) -> Any:
        return self.sum_metric / self.num_inst

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before the first update."""
        return self.name, self._score() if self.num_inst else math.nan

    def get_name_value(self) -> list[tuple[str, float]]:
        """The names and scores in pairs."""
        name, value = self.get()
        return list(zip(name, value, strict=True)) if isinstance(name, list) else [(name, value)]

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `create` makes a fresh metric like this one."""
        return {
            **self._kwargs,
            "metric": type(self).__name__,
            "name": self.name,
            "output_names": self.output_names,
            "label_names": self.label_names,
        }


def _chosen(arrays: Mapping[str, Any], names: Any) -> dict[str, Any]:
    missing = [name for name in names or () if name not in arrays]
    if missing:
        raise ArgumentError(f"the metric needs {missing[0]!r}, but got only {list(arrays)}")
    return {name: arrays[name] for name in (arrays if names is None else names)}


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> Any:
    """Both back, if their lengths or with `shape` their shapes agree; with `wrap` as lists."""
    found = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if found[0] != found[1]:
        kind = "shape" if shape else "length"
        raise ShapeError(f"the labels have {kind} {found[0]}, and the predictions {found[1]}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def batches(labels: Any, preds: Any) -> Iterator[tuple[Data, Data]]:
    """The arguments of `update`, as pairs of NumPy arrays."""
    for label, pred in zip(*check_label_shapes(listed(labels), listed(preds)), strict=True):
        yield onp.asarray(label), onp.asarray(pred)


def paired(label: Data, values: Data, pred: Data) -> Data:
    """The labels in the shape of `values`, which come from `pred` and must be as many."""
    if label.size != values.size:
        raise ShapeError(f"labels of shape {label.shape} do not fit predictions of {pred.shape}")
    return label.reshape(values.shape)


_named = Named[EvalMetric]("metric")


def register(klass: Class, name: str | None = None) -> Class:
    """Let `create` know a subclass by its own name, and by `name`. Serves as a decorator."""
    return _named.register(klass, *[name.lower()] if name else [])


def alias(*aliases: str) -> Callable[[Class], Class]:
    """A decorator that registers a subclass under more names."""
    return lambda klass: _named.register(klass, *map(str.lower, aliases))


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from a name, a function of (label, pred), a config or its JSON, or a list of those.

    The other arguments go to its constructor.
    """
    if isinstance(metric, str) and metric.startswith(("{", "[")):
        metric = json.loads(metric)
        if isinstance(metric, list):  # [name, options]
            metric = {"metric": metric[0], **metric[1]}
    if isinstance(metric, Mapping):
        options = {**metric, **kwargs}
        return create(options.pop("metric", None), *args, **options)
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if isinstance(metric, str | EvalMetric):
        return _named.create(metric, *args, **kwargs)
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    raise ArgumentError(f"the metric is {metric!r}; expected a name, a function, a dict or a list")


@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics, updated together. `get` gives a list of names and a list of scores."""

    def __init__(
        self,
        metrics: Any = None,
        name: str = "composite",
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names)
        self.metrics += map(create, metrics or ())

    def add(self, metric: Any) -> None:
        """Append a metric, given in any form that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at this position."""
        return self.metrics[index]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        for metric in self.metrics:
            metric.update_dict(_chosen(label, self.label_names), _chosen(pred, self.output_names))

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [each.get_config() for each in self.metrics]}


@register
class CustomMetric(EvalMetric):
    """The mean over batches of `feval(label, pred)`, which gives a score or a (sum, count).

    With `allow_extra_outputs`, predictions beyond the number of labels are skipped.
    """

    def __init__(
        self,
        feval: Callable[[Any, Any], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Any = None,
        label_names: Any = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = name if name.isidentifier() else f"custom({name})"
        options = {"feval": feval, "allow_extra_outputs": allow_extra_outputs}
        super().__init__(name, output_names, label_names, **options)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = listed(labels), listed(preds)
        preds = preds[: len(labels)] if self._allow_extra_outputs else preds
        for label, pred in zip(*check_label_shapes(labels, preds), strict=True):
            result = self._feval(label, pred)
            total, count = result if isinstance(result, tuple) else (result, 1)
            self.sum_metric += float(total)
            self.num_inst += int(count)


def np(
    numpy_feval: Callable[[Data, Data], Any],
    name: str | None = None,
    allow_extra_outputs: bool = False,
) -> CustomMetric:
    """A `CustomMetric` whose function gets NumPy arrays."""

    @functools.wraps(numpy_feval)
    def feval(label: Any, pred: Any) -> Any:
        return numpy_feval(onp.asarray(label), onp.asarray(pred))

    return CustomMetric(feval, name, allow_extra_outputs)


@register
class Loss(EvalMetric):
    """The mean of the values given as predictions; the labels have no effect."""

    def __init__(
        self, name: str = "loss", output_names: Any = None, label_names: Any = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in listed(preds):
            self._add_up(onp.asarray(pred))
