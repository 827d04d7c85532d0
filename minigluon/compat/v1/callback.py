"""`mx.callback`: what `fit` calls after a batch or an epoch. They report through `logging`."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from minigluon.model import BatchEndParam, save_checkpoint

# fmt: off
__all__ = [
    "LogValidationMetricsCallback", "ProgressBar", "Speedometer", "do_checkpoint",
    "log_train_metric", "module_checkpoint",
]
# fmt: on


def every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """An epoch's callback that calls `save(epochs, symbol, arg, aux)` every `period` epochs."""

    def callback(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(1, int(period)) == 0:
            save(iter_no + 1, sym, arg, aux)

    return callback


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    """An epoch's callback that saves the symbol and its parameters every `period` epochs."""
    return every(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """As `do_checkpoint`, through the module's own `save_checkpoint`."""
    return every(
        period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states)
    )


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A batch's callback that logs the metric every `period` batches, and may then reset it."""

    def callback(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info(
                    "Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value
                )
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """Logs the speed and the metric every `frequent` batches; with `auto_reset`, of those alone."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: BatchEndParam) -> None:
        count = param.nbatch
        is_first, self.init = not self.init or count < self.last_count, True
        self.last_count = count
        if not is_first:
            if count % self.frequent:
                return
            self._report(param)
        self.tic = time.perf_counter()

    def _report(self, param: BatchEndParam) -> None:
        speed = self.frequent * self.batch_size / (time.perf_counter() - self.tic)
        rate, count = f"Speed: {speed:.2f} samples/sec", param.nbatch
        if param.eval_metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, count, rate)
            return
        scores = "".join(f"\t{name}={x:f}" for name, x in param.eval_metric.get_name_value())
        start = count - self.frequent if self.auto_reset else 0
        logging.info("Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, start, count, rate, scores)
        if self.auto_reset:
            param.eval_metric.reset_local()


class ProgressBar:
    """Logs a bar of `length` characters, for an epoch of `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        share = param.nbatch / self.total
        bar = ("=" * round(share * self.bar_len)).ljust(self.bar_len, "-")
        logging.info("[%s] %d%%\r", bar, math.ceil(100 * share))


class LogValidationMetricsCallback:
    """Logs the metric at the end of a validation."""

    def __call__(self, param: BatchEndParam) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
