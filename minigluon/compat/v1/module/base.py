"""`BaseModule`: the loops for training, scoring and predicting, in terms of a module's steps."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minigluon import model, nd
from minigluon.compat.v1 import metric
from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError, MXNetError
from minigluon.core.files import PathLike
from minigluon.graph.source import warn
from minigluon.io import DataBatch, DataDesc
from minigluon.model import BatchEndParam
from minigluon.nd import NDArray
from minigluon.nn.initializer import Uniform
from minigluon.sym import Symbol

Parameters = Mapping[str, Any]

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIONS = (("learning_rate", 0.01),)

# Private in MXNet, but programs with a `Module` of their own import these three.
_as_list = listed


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    """Raise, or only warn, if a name is not among the symbol's arguments."""
    arguments = symbol.list_arguments()
    for name in (name for name in names if name not in arguments):
        message = f"{typename}_names has {name!r}, but the symbol's inputs are {arguments}"
        if throw:
            raise ArgumentError(message)
        warn(message)


def _parse_data_desc(
    data_names: Sequence[str], label_names: Sequence[str], data_shapes: Any, label_shapes: Any
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    """`DataDesc`s for both, from those or from (name, shape) pairs. The names must be as given."""
    data, labels = (
        [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]
        for shapes in (data_shapes, label_shapes)
    )
    if sorted(x.name for x in data) != sorted(data_names):
        raise ArgumentError(
            f"got shapes for {[x.name for x in data]}; the data_names are {data_names}"
        )
    return data, labels or None


def _notify(callbacks: Any, *arguments: Any) -> None:
    for callback in () if callbacks is None else listed(callbacks):
        callback(*arguments)


class BaseModule:
    """A computation with parameters, which goes through `bind`, `init_params`, `init_optimizer`.

    A subclass defines those, and the steps `forward`, `backward`, `update`, `get_outputs`,
    `update_metric` and `get_params`.
    """

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger or logging
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def symbol(self) -> Any:
        """Its symbol, if it has one."""
        return self._symbol

    def _expect(self, params: bool = False, optimizer: bool = False) -> None:
        """Raise unless it is bound, and has these too."""
        if not self.binded:
            raise MXNetError(
                "the module is not bound; call bind(data_shapes=[(name, shape)]) first"
            )
        if (params or optimizer) and not self.params_initialized:
            raise MXNetError("the module has no parameters; call init_params or set_params first")
        if optimizer and not self.optimizer_initialized:
            raise MXNetError("the module has no optimizer; call init_optimizer first")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Get ready for a batch. No `sparse_row_id_fn` has an effect: all rows are always there."""

    def forward_backward(self, data_batch: Any) -> None:
        """`forward` in training mode, then `backward`."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The arrays that it keeps from batch to batch; by default, there are none."""
        return []

    # Parameters

    def set_params(
        self,
        arg_params: Parameters,
        aux_params: Parameters | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values in. With `allow_missing`, those left out keep the values they have."""
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params or {},
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: PathLike) -> None:
        """Write what `load_params` reads."""
        kinds = zip(("arg", "aux"), self.get_params(), strict=True)
        nd.save(fname, {f"{kind}:{n}": x for kind, arrays in kinds for n, x in arrays.items()})

    def load_params(self, fname: PathLike) -> None:
        """`set_params` from the .params file of a checkpoint."""
        self.set_params(*model.read_params(fname, self.symbol))

    # Loops

    def _forward_each(
        self, eval_data: Any, num_batch: int | None, reset: bool
    ) -> Iterator[tuple[int, Any]]:
        self._expect(params=True)
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.prepare(batch)
            self.forward(batch, is_train=False)
            yield number, batch

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch: the outputs without the padding, its number, and the batch."""
        for number, batch in self._forward_each(eval_data, num_batch, reset):
            yield [y[: len(y) - (batch.pad or 0)].copy() for y in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator, or the first output for one array."""
        if hasattr(eval_data, "__array__"):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [each.label for each in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    _measure_scored = _measure

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The (name, value) pairs of a metric over an iterator. As in MXNet, padding counts.

        The callbacks get a `BatchEndParam` with this `epoch`.
        """
        eval_metric, count = metric.create(eval_metric), 0
        eval_metric.reset()
        for nbatch, eval_batch in self._forward_each(eval_data, num_batch, reset):
            self._measure_scored(eval_metric, eval_batch)
            _notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            count += 1
        _notify(score_end_callback, BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIONS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Parameters | None = None,
        aux_params: Parameters | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Bind, initialize, and train from `begin_epoch` up to `num_epoch`.

        An epoch's callbacks get its number, the symbol and the two dicts of `get_params`. All
        others get a `BatchEndParam`. `eval_data` is scored after each epoch.
        """
        if num_epoch is None:
            raise ArgumentError("fit needs num_epoch")
        shapes = {"data_shapes": train_data.provide_data, "label_shapes": train_data.provide_label}
        self.bind(**shapes, for_training=True, force_rebind=force_rebind)
        if monitor is not None:
            self.install_monitor(monitor)
        given = {"arg_params": arg_params, "aux_params": aux_params, "allow_missing": allow_missing}
        self.init_params(initializer=initializer, **given, force_init=force_init)
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric = eval_metric if validation_metric is None else validation_metric
        eval_metric = metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            start = time.perf_counter()
            scores = self._fit_epoch(train_data, epoch, eval_metric, batch_end_callback, monitor)
            for name, value in scores:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
            arguments, states = self.get_params()
            self.set_params(arguments, states)  # so that all devices go on with the mean states
            _notify(epoch_end_callback, epoch, self.symbol, arguments, states)
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                named = dict(
                    zip(("batch_end_callback", "score_end_callback"), callbacks, strict=True)
                )
                for name, value in self.score(eval_data, validation_metric, **named, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    def _fit_epoch(
        self, train_data: Any, epoch: int, eval_metric: Any, callbacks: Any, monitor: Any
    ) -> Any:
        """Returns the epoch's scores, as they were before the last batch's callbacks."""
        eval_metric.reset()
        batches, nbatch, scores = iter(train_data), 0, []
        following = next(batches, None)
        while (data_batch := following) is not None:
            if monitor is not None:
                monitor.tic()
            self.forward_backward(data_batch)
            self.update()
            self._measure(eval_metric, data_batch)
            if (following := next(batches, None)) is None:
                scores = getattr(eval_metric, "get_global_name_value", eval_metric.get_name_value)()
            else:
                self.prepare(following)
            if monitor is not None:
                monitor.toc_print()
            _notify(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            nbatch += 1
        return scores
