"""The events. A handler gets those whose classes it inherits from."""

from __future__ import annotations

from typing import Any

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "EpochBegin",
    "EpochEnd",
    "EventHandler",
    "TrainBegin",
    "TrainEnd",
]


class EventHandler:
    """The base of handlers. Those with a lower `priority` are called first."""

    priority: float = 0


class TrainBegin(EventHandler):
    """Inherit from it to have `train_begin` called as `fit` starts."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Called once, before the first epoch."""


class TrainEnd(EventHandler):
    """Inherit from it to have `train_end` called as `fit` ends."""

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Called once, after the last epoch."""


class EpochBegin(EventHandler):
    """Inherit from it to have `epoch_begin` called before each epoch."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Called before each pass over the data."""


class EpochEnd(EventHandler):
    """Inherit from it to have `epoch_end` called after each epoch."""

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        """Called after each pass over the data. Returning True ends training."""


class BatchBegin(EventHandler):
    """Inherit from it to have `batch_begin` called before each batch."""

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Called with `batch`."""


class BatchEnd(EventHandler):
    """Inherit from it to have `batch_end` called after each batch."""

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        """Called with `batch` and the lists `pred`, `label` and `loss`. True ends the epoch."""


class Counting(TrainBegin, BatchEnd, EpochEnd):
    """Counts the finished epochs and batches, including those before a resumed checkpoint."""

    current_epoch = current_batch = 0

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch, self.current_batch = estimator.resumed_at

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        self.current_batch += 1
        return self._after_batch(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        self.current_epoch += 1
        return self._after_epoch(estimator)

    def _after_batch(self, estimator: Any) -> bool | None:
        return None

    def _after_epoch(self, estimator: Any) -> bool | None:
        return None


def is_due(count: int, period: int | None) -> bool:
    return count % period == 0 if period else False


def as_list(values: Any) -> list[Any]:
    """A list of what is given as None, one thing or several."""
    if isinstance(values, list | tuple):
        return list(values)
    return [] if values is None else [values]


def samples_in(losses: Any) -> int:
    return sum(loss.shape[0] if loss.ndim else 1 for loss in as_list(losses))
