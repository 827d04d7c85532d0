"""The handlers that end training."""

from __future__ import annotations

import math
import re
from typing import Any

from minigluon.core.errors import ArgumentError, check_choice
from minigluon.graph.source import warn
from minigluon.train import metric
from minigluon.train.estimator.event_handler.events import Counting, TrainEnd
from minigluon.train.metric import CompositeEvalMetric, EvalMetric

__all__ = ["EarlyStoppingHandler", "StoppingHandler"]

_SCORES = (
    *(metric.Accuracy, metric.BinaryAccuracy, metric.TopKAccuracy, metric.F1, metric.MCC),
    *(metric.PCC, metric.PearsonCorrelation, metric.MeanCosineSimilarity),
)
_ERRORS = metric.Loss, metric.CrossEntropy, metric.MAE, metric.MSE, metric.MeanPairwiseDistance
_NAMES_OF_SCORES = re.compile("acc|f1|fbeta|mcc|pcc|pearson|cos(?!t)", re.IGNORECASE)


def _higher_is_better(monitor: EvalMetric) -> bool:
    """A built-in metric goes by its class, and any other by its name."""
    if isinstance(monitor, _SCORES + _ERRORS):
        return isinstance(monitor, _SCORES)
    return bool(_NAMES_OF_SCORES.search(monitor.name))


class Best:
    """The best score that a metric has had."""

    def __init__(self, monitor: Any, mode: str, min_delta: float = 0) -> None:
        check_choice("mode", mode, "auto", "min", "max")
        if not isinstance(monitor, EvalMetric) or isinstance(monitor, CompositeEvalMetric):
            raise ArgumentError(
                f"monitor is {monitor!r}; expected one of the train_metrics or val_metrics"
            )
        if mode == "auto":
            mode = "max" if _higher_is_better(monitor) else "min"
        self._monitor, self._sign, self._min_delta = monitor, -1 if mode == "min" else 1, min_delta
        self.reset()

    def reset(self, score: float | None = None) -> None:
        self.score = -self._sign * math.inf if score is None else score

    def update(self) -> bool | None:
        """Whether the metric beats the best score by over `min_delta`; None if it has no score."""
        name, score = self._monitor.get()
        if math.isnan(score) and not getattr(self._monitor, "num_inst", 0):
            warn(f"'{name}' has not been computed, so it is not monitored")
            return None
        if self._sign * (score - self.score) > self._min_delta:
            self.score = float(score)
            return True
        return False


class StoppingHandler(Counting):
    """Stops after so many epochs or batches, or those given to `fit`, whichever comes first."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch, self.stop_training = max_epoch, max_batch, False

    def _after_batch(self, estimator: Any) -> bool:
        counts = (self.current_epoch, self.current_batch)
        self.stop_training = any(
            count >= limit
            for limits in (self, estimator)
            for count, limit in zip(counts, (limits.max_epoch, limits.max_batch), strict=True)
            if limit is not None
        )
        return self.stop_training

    _after_epoch = _after_batch


class EarlyStoppingHandler(Counting, TrainEnd):
    """Stops once `monitor` has not improved for `patience` epochs in a row, and at least one.

    Args:
        min_delta: The change that an improvement must exceed.
        mode: Whether the "min" or the "max" is best. "auto" takes the maximum of accuracies, F
            scores, correlations and similarities, and the minimum of anything else. It knows a
            custom metric by its name alone.
        baseline: The score to beat at first.
    """

    def __init__(
        self,
        monitor: EvalMetric,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self._best = Best(monitor, mode, min_delta)
        self.monitor, self.patience, self.baseline = monitor, patience, baseline
        self.wait, self.stopped_epoch, self.stop_training = 0, 0, False

    @property
    def best(self) -> float:
        """The score of the monitored metric that an epoch has to beat."""
        return self._best.score

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self._best.reset(self.baseline)
        self.wait, self.stopped_epoch, self.stop_training = 0, 0, False

    def _after_epoch(self, estimator: Any) -> bool:
        improved = self._best.update()
        if improved:
            self.wait = 0
        elif improved is not None:
            self.wait += 1
            if self.wait >= self.patience:
                self.stopped_epoch, self.stop_training = self.current_epoch - 1, True
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            estimator.logger.info(
                f"[Epoch {self.stopped_epoch}] Stopped early: {self.monitor.name} "
                f"did not improve on {self.best:.4f}"
            )
