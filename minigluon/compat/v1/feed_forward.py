"""`mx.model.FeedForward`, the oldest interface for training, on top of `Module`."""

from __future__ import annotations

import inspect
import logging
from typing import Any

import numpy as onp

from minigluon import io, model
from minigluon.compat.v1.module import Module
from minigluon.compat.v1.module.base import DEFAULT_INITIALIZER
from minigluon.core.errors import ArgumentError
from minigluon.sym import Symbol

__all__ = ["FeedForward"]


class FeedForward:
    """A symbol with its parameters and the settings for training it.

    Data are an iterator, or an array that is cut into batches of `numpy_batch_size`. With
    `epoch_size`, an epoch has that many batches. Other keywords go to the optimizer.
    """

    def __init__(
        self,
        symbol: Symbol,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol, self.ctx, self.numpy_batch_size = symbol, ctx, numpy_batch_size
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.arg_params, self.aux_params = arg_params, aux_params
        self.allow_extra_params = allow_extra_params
        self._predictor: Module | None = None
        self._predicts_with: list[Any] = []  # the parameters that it was given, and their versions

    def _batches(self, X: Any, y: Any = None, is_train: bool = False) -> Any:
        if not hasattr(X, "shape"):
            return X
        if y is None and is_train:
            raise ArgumentError("training on an array needs its labels, as y")
        y = y.reshape(-1) if y is not None and y.shape[1:] == (1,) else y
        size = min(len(X), self.numpy_batch_size)
        return io.NDArrayIter(X, y, size, is_train, "roll_over" if is_train else "pad")

    def _module(self, batches: Any, **options: Any) -> Module:
        data, labels = (
            [desc[0] for desc in descs or ()]
            for descs in (batches.provide_data, batches.provide_label)
        )
        labels = [name for name in labels if name in self.symbol.list_arguments()]
        return Module(self.symbol, data, labels, context=self.ctx, **options)

    def _predicting(self, batches: Any) -> Module:
        if self._predictor is None:
            self._predictor = self._module(batches)
            self._predictor.bind(batches.provide_data, for_training=False)
        arrays = [*(self.arg_params or {}).values(), *(self.aux_params or {}).values()]
        current = [(x._storage, x._storage.version) for x in arrays]
        if current != self._predicts_with or not arrays:
            self._predictor.set_params(self.arg_params or {}, self.aux_params, allow_extra=True)
            self._predicts_with = current
        return self._predictor

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """The outputs as NumPy arrays; with `return_data`, also the inputs and the labels."""
        batches, rows = self._batches(X), []
        for outputs, _, batch in self._predicting(batches).iter_predict(batches, num_batch, reset):
            given = (batch.data, batch.label or ()) if return_data else ()
            unpadded = [[x[: len(x) - (batch.pad or 0)] for x in arrays] for arrays in given]
            rows.append([[x.asnumpy() for x in arrays] for arrays in (outputs, *unpadded)])
        merged = [
            [*map(onp.concatenate, zip(*part, strict=True))] for part in zip(*rows, strict=True)
        ]
        results = [part[0] if len(part) == 1 else part for part in merged]
        return tuple(results) if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The value of a metric over an iterator, or the values of several."""
        pairs = self._predicting(X).score(
            X, eval_metric, num_batch, batch_end_callback, reset=reset
        )
        return pairs[0][1] if len(pairs) == 1 else [value for _, value in pairs]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Train, as `Module.fit` does. `eval_data` may also be a pair of arrays."""
        batches = self._batches(X, y, is_train=True)
        if self.epoch_size is not None:
            batches = io.ResizeIter(batches, self.epoch_size, reset_internal=False)
        if isinstance(eval_data, list | tuple):
            eval_data = self._batches(onp.asarray(eval_data[0]), onp.asarray(eval_data[1]))
        module = self._module(batches, logger=logger or logging, work_load_list=work_load_list)
        module.bind(batches.provide_data, batches.provide_label)
        given = self.initializer, self.arg_params, self.aux_params
        module.init_params(*given, allow_missing=True, allow_extra=self.allow_extra_params)
        self.arg_params, self.aux_params = module.get_params()
        module.fit(
            *(batches, eval_data, eval_metric, epoch_end_callback, batch_end_callback, kvstore),
            *(self.optimizer, self.kwargs, eval_end_callback, eval_batch_end_callback),
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )

    def save(self, prefix: str, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, by default as that of the epoch `num_epoch`."""
        if (epoch := self.num_epoch if epoch is None else epoch) is None:
            raise ArgumentError("the model has no num_epoch; give the epoch to save it as")
        arrays = self.arg_params, self.aux_params or {}
        model.save_checkpoint(prefix, epoch, self.symbol, *arrays, remove_amp_cast)

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        """The model in a checkpoint, ready to predict or to go on training."""
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        given: Any = {"arg_params": arguments, "aux_params": states, "begin_epoch": epoch}
        return FeedForward(symbol, ctx, **given, **kwargs)

    @staticmethod
    def create(symbol: Symbol, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> FeedForward:
        """Make a model and train it. It takes the arguments of the constructor and of `fit`."""
        of_fit = inspect.signature(FeedForward.fit).parameters.keys() & kwargs.keys()
        options = {name: kwargs.pop(name) for name in of_fit}
        trained = FeedForward(symbol, *args, **kwargs)
        trained.fit(X, y, **options)
        return trained
