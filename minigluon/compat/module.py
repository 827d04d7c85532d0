"""`mx.mod.Module`, as far as it takes to bind a checkpoint and predict."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from minigluon import model, nd
from minigluon.core.array import ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, MXNetError, UnsupportedError
from minigluon.core.files import PathLike
from minigluon.executor import Executor
from minigluon.formats.validation import reading
from minigluon.io import DataBatch, DataDesc
from minigluon.nd import NDArray
from minigluon.sym import Symbol
from minigluon.train import metric

__all__ = ["Module"]

Parameters = Mapping[str, Any]
Callback = Callable[[model.BatchEndParam], Any]
Callbacks = Callback | Sequence[Callback] | None

_THE_GLUON_WAY = """Module only predicts here. Train the same checkpoint with Gluon:

    net = gluon.SymbolBlock.imports("PREFIX-symbol.json", ["data"], "PREFIX-0000.params")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for x, label in batches:
        with autograd.record():
            loss = loss_function(net(x), label)
        loss.backward()
        trainer.step(len(x))

If the symbol ends in a loss such as SoftmaxOutput, take the output before that from
symbol.get_internals(), and use gluon.SymbolBlock(output, mx.sym.var("data"))."""


def _descriptions(shapes: Any, names: Sequence[str], role: str) -> list[DataDesc]:
    given = [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]
    if not {each.name for each in given} <= set(names):
        raise ArgumentError(f"got shapes for {[e.name for e in given]}; the {role} are {names}")
    return given


def _notify(callbacks: Callbacks, event: model.BatchEndParam) -> None:
    for callback in [callbacks] if callable(callbacks) else callbacks or ():
        callback(event)


class Module:
    """A symbol with its parameters: `bind`, `set_params`, then `forward` or `predict`.

    A list as `context` acts as its first device, which gives the same results. `logger`,
    `work_load_list` and `fixed_param_names` have no effect.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Device | Sequence[Device] | None = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
    ) -> None:
        arguments = symbol.list_arguments()
        for name in set(data_names) - set(arguments):
            raise ArgumentError(f"data_names has {name!r}, but the symbol's inputs are {arguments}")
        devices = context if isinstance(context, Sequence) else [context]
        self._device = [resolve_device(device) for device in devices][0]  # noqa: RUF015 (checks all)
        self.symbol, self.data_names = symbol, list(data_names)
        self.label_names = [name for name in label_names or () if name in arguments]
        self.output_names = symbol.list_outputs()
        self.binded = self.params_initialized = self.for_training = False
        self._parameters: tuple[Parameters, Parameters] | None = None  # until there is an executor
        self._executor: Executor | None = None
        self.label_shapes: list[DataDesc] | None = None

    # Private in MXNet, but its tutorials pass it to `bind`.
    _label_shapes = property(lambda self: self.label_shapes)

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        """The module in PREFIX-symbol.json and PREFIX-EPOCH.params. It still has to be bound."""
        if load_optimizer_states:
            raise UnsupportedError(_THE_GLUON_WAY)
        symbol, arg_params, aux_params = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._parameters = arg_params, aux_params
        return module

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        grad_req: str = "write",
    ) -> None:
        """Settle all shapes, from `DataDesc`s or (name, shape) pairs. `grad_req` has no effect."""
        if inputs_need_grad:
            raise UnsupportedError(_THE_GLUON_WAY)
        if force_rebind or not self.binded:
            self.reshape(data_shapes, label_shapes)
            self.for_training = for_training

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Bind for other shapes, and keep the parameters."""
        data = _descriptions(data_shapes, self.data_names, "data_names")
        labels = (
            _descriptions(label_shapes, self.label_names, "label_names") if self.label_names else []
        )
        executor = self.symbol.simple_bind(
            self._device,
            "null",
            {each.name: each.dtype for each in data + labels},
            **{each.name: each.shape for each in data + labels},
        )
        parameters = self.get_params() if self.params_initialized else self._parameters
        if parameters:
            arg_params, aux_params = parameters
            self._fill(executor, arg_params, aux_params, allow_missing=False, allow_extra=True)
        self._executor, self._parameters, self.binded = executor, None, True
        self.data_shapes, self.label_shapes = data, labels or None

    def _bound(self) -> Executor:
        if self._executor is None:
            raise MXNetError(
                "the module is not bound; call bind(data_shapes=[(name, shape)]) first"
            )
        return self._executor

    def _ready(self) -> Executor:
        if self._bound() and not self.params_initialized:
            raise MXNetError("the module has no parameters; call set_params or load_params first")
        return self._bound()

    @property
    def output_shapes(self) -> list[tuple[str, Any]]:
        """The name and shape of each output."""
        shapes = {name: array.shape for name, array in self._bound().arg_dict.items()}
        return list(zip(self.output_names, self.symbol.infer_shape(**shapes)[1], strict=True))

    # Parameters

    def _weights(self, executor: Executor) -> dict[str, NDArray]:
        """The arguments that are no inputs. Programs that predict often leave a label unlisted."""
        inputs, arguments = self.data_names + self.label_names, executor.arg_dict.items()
        return {n: x for n, x in arguments if n not in inputs and not n.endswith("_label")}

    def _fill(
        self,
        executor: Executor,
        arg_params: Parameters,
        aux_params: Parameters,
        allow_missing: bool,
        allow_extra: bool,
    ) -> None:
        missing = [*self._weights(executor).keys() - arg_params.keys()]
        missing += executor.aux_dict.keys() - aux_params.keys()
        if missing and not (allow_missing and self.params_initialized):
            raise ArgumentError(f"there are no values for {', '.join(sorted(missing))}")
        executor.copy_params_from(arg_params, aux_params, allow_extra)
        self.params_initialized = True

    def set_params(
        self,
        arg_params: Parameters,
        aux_params: Parameters | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values in. With `allow_missing`, those left out keep the values they have."""
        if force_init or not self.params_initialized:
            self._fill(self._bound(), arg_params, aux_params or {}, allow_missing, allow_extra)

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Parameters | None = None,
        aux_params: Parameters | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """`set_params`. Random weights serve only training, so `initializer` has no effect."""
        if arg_params is None and (force_init or not self.params_initialized):
            raise UnsupportedError(_THE_GLUON_WAY)
        self.set_params(arg_params or {}, aux_params, allow_missing, force_init, allow_extra)

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The weights and the auxiliary states, by name."""
        if self._parameters:
            return dict(self._parameters[0]), dict(self._parameters[1])
        return self._weights(self._ready()), self._ready().aux_dict

    def load_params(self, fname: PathLike) -> None:
        """`set_params` from the .params file of a checkpoint."""
        stored = nd.load(fname)
        if not isinstance(stored, dict):
            raise ArgumentError(
                f"'{fname}' holds a list; expected arrays named arg:... and aux:..."
            )
        arguments, states = (
            {name[4:]: x for name, x in stored.items() if name.startswith(kind)}
            for kind in ("arg:", "aux:")
        )
        with reading(fname):
            self.symbol.model().check_scales(arguments)
        self.set_params(arguments, states)

    def save_params(self, fname: PathLike) -> None:
        """Write what `load_params` reads."""
        kinds = zip(("arg", "aux"), self.get_params(), strict=True)
        nd.save(fname, {f"{kind}:{n}": x for kind, arrays in kinds for n, x in arrays.items()})

    def save_checkpoint(self, prefix: str, epoch: int, save_optimizer_states: bool = False) -> None:
        """Write what `load` reads."""
        if save_optimizer_states:
            raise UnsupportedError(_THE_GLUON_WAY)
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())

    # Predicting

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs for `data_batch.data`, by default in the mode it was bound for."""
        self._ready()
        if len(data_batch.data) != len(self.data_shapes):
            raise ArgumentError(f"got {len(data_batch.data)} arrays for {self.data_names}")
        pairs = list(zip(self.data_shapes, data_batch.data, strict=True))
        if any(tuple(old.shape) != x.shape for old, x in pairs):
            self.reshape([DataDesc(old.name, x.shape, old.dtype, old.layout) for old, x in pairs])
        inputs = {old.name: x for old, x in pairs}
        for name, label in zip(
            self.label_names, getattr(data_batch, "label", None) or (), strict=False
        ):
            inputs[name] = label.reshape(self._bound().arg_dict[name].shape)
        self._bound().forward(self.for_training if is_train is None else is_train, **inputs)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last `forward`; without merging, each in a list of its own."""
        return [y if merge_multi_context else [y] for y in self._ready().outputs]

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch: the outputs without the padding, its number, and the batch."""
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.forward(batch, is_train=False)
            yield [y[: len(y) - (batch.pad or 0)] for y in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        """The outputs for an iterator, or the first output for one array."""
        if isinstance(eval_data, ndarray) or hasattr(eval_data, "__array__"):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def update_metric(self, eval_metric: Any, labels: Any) -> None:
        """Add the last `forward` to a metric."""
        eval_metric.update(labels, self.get_outputs())

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        reset: bool = True,
        *,
        batch_end_callback: Callbacks = None,
        score_end_callback: Callbacks = None,
        epoch: int = 0,
    ) -> Any:
        """The (name, value) pairs of a metric over an iterator. Padding does not count.

        The callbacks get a `BatchEndParam` with this `epoch`.
        """
        eval_metric, count = metric.create(eval_metric), 0
        eval_metric.reset()
        for outputs, number, batch in self.iter_predict(eval_data, num_batch, reset):
            eval_metric.update([y[: len(y) - (batch.pad or 0)] for y in batch.label], outputs)
            _notify(batch_end_callback, model.BatchEndParam(epoch, number, eval_metric, locals()))
            count += 1
        _notify(score_end_callback, model.BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises an error that shows how to train with Gluon."""
        raise UnsupportedError(_THE_GLUON_WAY)

    backward = forward_backward = update = init_optimizer = get_input_grads = fit
    borrow_optimizer = load_optimizer_states = save_optimizer_states = fit
