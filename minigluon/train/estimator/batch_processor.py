"""What an `Estimator` computes from one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from minigluon import autograd
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError
from minigluon.train.utils import split_and_load

__all__ = ["BatchProcessor"]

# The data, labels, predictions and losses, each with an entry for every device.
Processed: TypeAlias = tuple[list[Any], list[Any], list[Any], list[Any]]


class BatchProcessor:
    """Handles batches of (data, label). Subclass it for other batches or other losses."""

    def _get_data_and_label(
        self, batch: Any, ctx: Sequence[Device], batch_axis: int = 0
    ) -> tuple[list[Any], list[Any]]:
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise ArgumentError(
                f"expected a batch of (data, label), got {type(batch).__name__}; "
                "give the Estimator a batch_processor for other kinds"
            )
        devices = ctx[: batch[0].shape[batch_axis]]  # a last batch may not reach them all
        data, label = (split_and_load(x, devices, batch_axis, even_split=False) for x in batch[:2])
        return data, label

    def _forward(
        self, net: Any, loss: Any, batch: Any, devices: Sequence[Device], batch_axis: int
    ) -> Processed:
        data, label = self._get_data_and_label(batch, devices, batch_axis)
        pred = list(map(net, data))
        return data, label, pred, list(map(loss, pred, label))

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> Processed:
        """Lists, by device, of the data, labels, predictions and losses of the validation net."""
        net, loss = estimator.val_net, estimator.val_loss
        return self._forward(net, loss, val_batch, estimator.device, batch_axis)

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> Processed:
        """The same four lists in training mode. It leaves the gradients for a handler to apply."""
        net, loss = estimator.net, estimator.loss
        with autograd.record():
            processed = self._forward(net, loss, train_batch, estimator.device, batch_axis)
        autograd.backward(processed[-1])
        return processed
