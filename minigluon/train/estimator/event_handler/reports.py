"""The handlers that show how training goes."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.errors import ArgumentError
from minigluon.train.estimator.event_handler.events import (
    BatchBegin,
    BatchEnd,
    Counting,
    EpochBegin,
    EpochEnd,
    TrainEnd,
    samples_in,
)
from minigluon.train.estimator.event_handler.updates import metric_list
from minigluon.train.metric import EvalMetric

__all__ = ["LoggingHandler", "ProgressBarHandler"]


def _scores(metrics: Sequence[EvalMetric]) -> list[str]:
    """A metric may have a score for each class."""
    return [
        f"{name}: {' '.join(f'{value:.4f}' for value in onp.ravel(score))}"
        for each in metrics
        for name, score in each.get_name_value()
    ]


class LoggingHandler(Counting, TrainEnd, EpochBegin, BatchBegin):
    """Logs `metrics` after each epoch and, if `log_interval` is a number, every so many batches."""

    def __init__(
        self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf
    ) -> None:
        if log_interval != "epoch" and not (isinstance(log_interval, int) and log_interval > 0):
            raise ArgumentError(f"log_interval is {log_interval!r}; expected 'epoch' or a count")
        self.log_interval, self.metrics, self.priority = (
            log_interval,
            metric_list(metrics),
            priority,
        )
        self.batch_index = self.processed_samples = 0
        self._training = False  # as opposed to `evaluate`, which has no train_begin

    def _log(self, estimator: Any, text: str, since: float) -> None:
        timed = f"{text} in {time.perf_counter() - since:.3f}s"
        estimator.logger.info(", ".join([timed, *_scores(self.metrics)]))

    def _place(self, epoch: int) -> str:
        return f"[Epoch {epoch}]" if self._training else "[Validation]"

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self._training, self._train_start, self.processed_samples = True, time.perf_counter(), 0
        epochs, batches = estimator.max_epoch, estimator.max_batch
        estimator.logger.info(
            f"Training with {type(estimator.trainer.optimizer).__name__} for "
            + (f"{epochs} epochs" if epochs else f"{batches} batches")
        )

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._epoch_start = self._interval_start = time.perf_counter()
        self.batch_index = 0
        if self._training:
            rate = estimator.trainer.learning_rate
            estimator.logger.info(f"{self._place(self.current_epoch)} Learning rate {rate:g}")

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().batch_end(estimator)
        self.processed_samples += samples_in(kwargs["loss"])
        if isinstance(self.log_interval, int) and self.batch_index % self.log_interval == 0:
            place = f"{self._place(self.current_epoch)}[Batch {self.batch_index}]"
            self._log(estimator, f"{place}[Samples {self.processed_samples}]", self._interval_start)
            self._interval_start = time.perf_counter()
        self.batch_index += 1

    def _after_epoch(self, estimator: Any) -> None:
        self.batch_index = 0
        self._log(estimator, f"{self._place(self.current_epoch - 1)} Finished", self._epoch_start)

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._log(estimator, f"Trained for {self.current_epoch} epochs", self._train_start)
        self._training = False


class ProgressBarHandler(EpochBegin, BatchEnd, EpochEnd):
    """Shows each epoch's progress, with `metrics`, as a bar that then goes away.

    The other options are tqdm's. Unless `disable` is given, only terminals and notebooks show it.
    """

    def __init__(self, metrics: Any = None, priority: float = -1000, **options: Any) -> None:
        self.metrics, self.priority = metric_list(metrics), priority
        self._options: dict[str, Any] = {"disable": None, "leave": False, "unit": "batch"} | options
        self._bar: Any = None

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        from tqdm.auto import tqdm  # noqa: PLC0415 (slow to import)

        self._bar = tqdm(total=estimator.epoch_length, **self._options)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(", ".join(_scores(self.metrics)), refresh=False)
            self._bar.update()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._bar.close()
