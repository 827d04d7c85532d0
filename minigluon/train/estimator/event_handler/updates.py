"""The handlers that do the work of training: updates, metrics and validation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core.errors import ArgumentError
from minigluon.train import metric
from minigluon.train.estimator.event_handler.events import (
    BatchEnd,
    Counting,
    EpochBegin,
    as_list,
    is_due,
    samples_in,
)

__all__ = ["GradientUpdateHandler", "MetricHandler", "ValidationHandler"]


def metric_list(metrics: Any) -> list[metric.EvalMetric]:
    """The single metrics in None, a metric, a composite one or a list."""
    found = []
    for each in as_list(metrics):
        if not isinstance(each, metric.EvalMetric):
            raise ArgumentError(f"expected a metric such as gluon.metric.Accuracy(); got {each!r}")
        found += (
            metric_list(each.metrics) if isinstance(each, metric.CompositeEvalMetric) else [each]
        )
    return found


class GradientUpdateHandler(BatchEnd):
    """Has the trainer take a step after each batch; on several ranks, for their joint batch."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        idle_devices = len(as_list(kwargs["loss"])) < len(estimator.device)
        samples = samples_in(kwargs["loss"])
        if replicas := getattr(estimator.trainer, "_replicas", None):
            samples = replicas.joint_size(samples)
        estimator.trainer.step(samples, ignore_stale_grad=idle_devices)


class MetricHandler(EpochBegin, BatchEnd):
    """Resets metrics before each epoch and updates them after each batch.

    A `metric.Loss` gets the losses, and any other the labels and predictions.
    """

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = metric_list(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for each in self.metrics:
            each.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for each in self.metrics:
            each.update(
                kwargs["label"], kwargs["loss" if isinstance(each, metric.Loss) else "pred"]
            )


class ValidationHandler(Counting):
    """Calls `eval_fn`, such as `Estimator.evaluate`, every so many epochs and batches."""

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.event_handlers = val_data, eval_fn, event_handlers
        self.epoch_period, self.batch_period, self.priority = epoch_period, batch_period, priority

    def _after_batch(self, estimator: Any) -> None:
        if is_due(self.current_batch, self.batch_period):
            self._validate(estimator)

    def _after_epoch(self, estimator: Any) -> None:
        if is_due(self.current_epoch, self.epoch_period):
            self._validate(estimator)

    def _validate(self, estimator: Any) -> None:
        self.eval_fn(
            val_data=self.val_data,
            batch_axis=estimator.batch_axis,
            event_handlers=self.event_handlers,
        )
