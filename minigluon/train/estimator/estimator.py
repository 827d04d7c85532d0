"""The training loop."""

from __future__ import annotations

import copy
import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from minigluon.core.errors import ArgumentError
from minigluon.graph.source import warn
from minigluon.nn.block import Block
from minigluon.nn.loss import SoftmaxCrossEntropyLoss
from minigluon.nn.parameter import Devices, device_list
from minigluon.train import metric
from minigluon.train.estimator import event_handler as handlers
from minigluon.train.estimator.batch_processor import BatchProcessor, Processed
from minigluon.train.estimator.event_handler.events import as_list
from minigluon.train.estimator.event_handler.updates import metric_list
from minigluon.train.trainer import Trainer

__all__ = ["Estimator"]

_EVENTS = {
    "train_begin": handlers.TrainBegin,
    "epoch_begin": handlers.EpochBegin,
    "batch_begin": handlers.BatchBegin,
    "batch_end": handlers.BatchEnd,
    "epoch_end": handlers.EpochEnd,
    "train_end": handlers.TrainEnd,
}


class Estimator:
    """Trains and evaluates a net, calling event handlers along the way.

    Args:
        train_metrics: By default the loss, and for softmax cross-entropy also the accuracy.
            "training" is put in front of their names.
        val_metrics: By default, copies of `train_metrics`. Their names start with "validation".
        initializer: For the parameters that have not been initialized.
        trainer: By default, SGD with a learning rate of 0.001.
        device: The devices that share each batch; by default, those that the net is on.
        val_net, val_loss: What `evaluate` uses, if not `net` and `loss`.
    """

    def __init__(
        self,
        net: Block,
        loss: Callable[..., Any],
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        device: Devices = None,
        val_net: Block | None = None,
        val_loss: Callable[..., Any] | None = None,
        batch_processor: BatchProcessor | None = None,
        *,
        context: Devices = None,
    ) -> None:
        if not callable(loss):
            raise ArgumentError(f"loss is {loss!r}; expected one such as gluon.loss.L2Loss()")
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss, self.val_loss = loss, loss if val_loss is None else val_loss
        self.train_metrics = metric_list(train_metrics) or _default_metrics(loss)
        self.val_metrics = metric_list(val_metrics) or copy.deepcopy(self.train_metrics)
        # One object cannot keep both scores.
        self.val_metrics = [
            copy.deepcopy(each) if each in self.train_metrics else each for each in self.val_metrics
        ]
        for kind, metrics in (("training", self.train_metrics), ("validation", self.val_metrics)):
            for each in metrics:
                each.name = f"{kind} {each.name.removeprefix('training ').removeprefix(kind + ' ')}"
        self._initialize(initializer, device or context)
        if trainer is None:
            warn("no trainer given: using SGD with a learning rate of 0.001")
            trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.trainer, self.batch_processor = trainer, batch_processor or BatchProcessor()
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))

        # What handlers may read about the current `fit`.
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.epoch_length: int | None = None  # in batches, of the data being gone through
        self.batch_axis = 0
        self.resumed_at = 0, 0  # the epochs and batches that a checkpoint had behind it

    def _initialize(self, initializer: Any, device: Devices) -> None:
        params = self.net._distinct_params()
        placed = next((param._devices for param in params if param._devices), None)
        self.device = list(device_list(device or placed))
        fresh = [param for param in params if not param._devices]
        if initializer is not None and not fresh:
            warn(
                "the net is initialized already, so the initializer is not used; "
                "call net.initialize(init, force_reinit=True) to start afresh"
            )
        for param in fresh:
            param.initialize(None, self.device, initializer)
        for param in params:
            if set(param._devices) != set(self.device):
                param.reset_device(self.device)

    def fit(
        self,
        train_data: Iterable[Any],
        val_data: Iterable[Any] | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for a number of `epochs` or of `batches`, validating after each epoch.

        The handlers for updates, metrics, the progress bar, validation, stopping and logging are
        added, except where `event_handlers` has one of the same class.
        """
        limits = [limit for limit in (epochs, batches) if limit is not None]
        if len(limits) != 1 or limits[0] < 1:
            raise ArgumentError(
                f"give a positive number of either epochs or batches; got {epochs} and {batches}"
            )
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        validation = (
            [] if val_data is None else [handlers.ValidationHandler(val_data, self.evaluate)]
        )
        chosen = _in_order(
            event_handlers,
            handlers.GradientUpdateHandler(),
            handlers.MetricHandler(self.train_metrics),
            handlers.ProgressBarHandler(self.train_metrics),
            *validation,
            handlers.StoppingHandler(),
            handlers.LoggingHandler(metrics=self.train_metrics),
        )
        self.resumed_at = 0, 0
        for handler in chosen:
            if isinstance(handler, handlers.CheckpointHandler):
                handler._resume(self)
        stop = self.resumed_at[0 if epochs else 1] >= limits[0]
        self._notify(chosen, "train_begin")
        while not stop:
            stop = self._run_epoch(chosen, train_data, self.batch_processor.fit_batch, batch_axis)
        self._notify(chosen, "train_end")

    def evaluate(
        self, val_data: Iterable[Any], batch_axis: int = 0, event_handlers: Any = None
    ) -> None:
        """Go through the data once, leaving the scores in `val_metrics`."""
        chosen = _in_order(
            event_handlers,
            handlers.MetricHandler(self.val_metrics),
            handlers.LoggingHandler(metrics=self.val_metrics),
        )
        for each in self.val_metrics:
            each.reset()
        self._run_epoch(chosen, val_data, self.batch_processor.evaluate_batch, batch_axis)

    def _run_epoch(
        self, chosen: list[Any], data: Any, process: Callable[..., Processed], batch_axis: int
    ) -> bool:
        self.epoch_length = batch = None
        with suppress(TypeError):
            self.epoch_length = len(data)
        self._notify(chosen, "epoch_begin")
        for batch in data:
            self._notify(chosen, "batch_begin", batch=batch)
            _, label, pred, loss = process(self, batch, batch_axis)
            if self._notify(chosen, "batch_end", batch=batch, pred=pred, label=label, loss=loss):
                break
        if batch is None:
            raise ArgumentError("the data has no batches; it must give them anew for each epoch")
        return self._notify(chosen, "epoch_end")

    def _notify(self, chosen: list[Any], event: str, **details: Any) -> bool:
        """Call every handler of an event, and tell whether one of them wants to stop."""
        listening = [handler for handler in chosen if isinstance(handler, _EVENTS[event])]
        wishes = [getattr(handler, event)(self, **details) for handler in listening]
        return any(wishes)


def _default_metrics(loss: object) -> list[metric.EvalMetric]:
    accuracy = []
    if isinstance(loss, SoftmaxCrossEntropyLoss) and loss._sparse_label:
        accuracy = [metric.Accuracy(loss._axis)]
    return [*accuracy, metric.Loss(getattr(loss, "__name__", type(loss).__name__))]


def _in_order(given: Any, *defaults: handlers.EventHandler) -> list[handlers.EventHandler]:
    """The given handlers and the defaults that they do not replace, by priority."""
    given = as_list(given)
    for handler in given:
        if not isinstance(handler, handlers.EventHandler):
            raise ArgumentError(f"{handler!r} inherits from no event class, such as BatchEnd")
    kept = [each for each in defaults if not any(isinstance(x, type(each)) for x in given)]
    # Among equals, metrics come first, so that the others see this batch's scores.
    return sorted(
        [*given, *kept], key=lambda x: (x.priority, not isinstance(x, handlers.MetricHandler))
    )
