"""`Module`: one symbol, on one or more devices."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minigluon import model, nd
from minigluon.compat.v1 import optimizer as optimizers, updates
from minigluon.compat.v1.mode import handed_out
from minigluon.compat.v1.module.base import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIONS,
    BaseModule,
    Parameters,
    _check_input_names,
    _parse_data_desc,
)
from minigluon.compat.v1.module.executor_group import DataParallelExecutorGroup
from minigluon.core.arguments import listed
from minigluon.core.device import CPU, resolve_device
from minigluon.core.errors import ArgumentError, MXNetError, UnsupportedError
from minigluon.core.files import PathLike, replacing
from minigluon.executor import Requests
from minigluon.formats.mxnet.attributes import from_mxnet
from minigluon.graph.source import warn
from minigluon.io import DataDesc
from minigluon.nd import NDArray
from minigluon.nn import initializer as initializers
from minigluon.ops.activation import prelu
from minigluon.sym import Symbol
from minigluon.sym.vertex import ordered
from minigluon.train.updater import Updater

__all__ = ["Module"]


def _starts(symbol: Symbol) -> dict[str, Any]:
    """The initializers that operators give their variables, whatever those are named."""
    found: dict[str, Any] = {}
    for node in symbol.model().graph.nodes:
        statistics = (node.inputs[place].name for place in node.op.statistics)
        found |= zip(statistics, ("zeros", "ones"), strict=False)
        if node.op is prelu:
            found[node.inputs[1].name] = initializers.Constant(0.25).dumps()
    return found


def _with_sparse_gradients(symbol: Symbol) -> list[str]:
    """The weights of sparse embeddings, and those that multiply a CSR matrix."""
    found = []
    for vertex in ordered(symbol._heads):
        label, inputs = vertex.label, [each.label for each in vertex.needs]
        is_product = label.operator == "dot" and inputs[0].hint("storage_type") == "2"
        if is_product or from_mxnet(label.text.get("sparse_grad", "False")):
            found.append(inputs[1].name)
    return found


class Module(BaseModule):
    """A symbol with its parameters and an optimizer. Each device takes a share of each batch.

    Args:
        context: A device, or a list. `work_load_list` has the sizes of their shares.
        fixed_param_names: Parameters that are not trained.
        state_names: Inputs that keep their values from batch to batch; see `set_states`.
        group2ctxs: Has no effect: each copy of the graph runs on one device.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if compression_params:
            raise UnsupportedError("a kvstore sends gradients whole; leave out compression_params")
        self._symbol, self._context = symbol, [resolve_device(x) for x in listed(context)]
        self._work_load_list = work_load_list or [1] * len(self._context)
        if len(self._work_load_list) != len(self._context):
            raise ArgumentError(f"work_load_list needs a number for each of {self._context}")
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._state_names = list(state_names or ())
        self._fixed_param_names = list(fixed_param_names or ())
        for kind in ("data", "state", "fixed_param"):
            _check_input_names(symbol, getattr(self, f"_{kind}_names"), kind, True)
        arguments = symbol.list_arguments()
        self._label_names = [name for name in self._label_names if name in arguments]
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        # Programs that predict often leave a label unlisted.
        self._param_names = [n for n in arguments if n not in inputs and not n.endswith("_label")]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        self._arg_params: Any = None  # copies on the host, which lag behind while `_params_dirty`
        self._aux_params: Any = None
        self._params_dirty = False
        self._exec_group: Any = None
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._optimizer: Any = None
        self._kvstore: Any = None
        self._updater: Any = None
        self._indices: dict[str, int] = {}  # by which the updater knows the parameters
        self._preload_opt_states: str | None = None

    data_names = property(lambda self: self._data_names, doc="The names of its data.")
    label_names = property(lambda self: self._label_names, doc="The names of its labels.")
    output_names = property(lambda self: self._output_names, doc="The names of its outputs.")
    data_shapes = property(lambda self: self._data_shapes, doc="The data that it is bound for.")
    label_shapes = property(lambda self: self._label_shapes, doc="The labels, or None.")

    @property
    def output_shapes(self) -> list[tuple[str, Any]]:
        """The name and shape of each output."""
        self._expect()
        shapes = [output.shape for output in self._exec_group.get_outputs()]
        return list(zip(self._output_names, shapes, strict=True))

    # Binding

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Requests = "write",
    ) -> None:
        """Make all arrays, for `DataDesc`s or (name, shape) pairs.

        The parameters and the optimizer are those of `shared_module`, if that is given.
        """
        if self.binded and not force_rebind:
            return
        if self.binded and self.params_initialized:
            self.get_params()
        shapes = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        if shared_module is not None:
            shared_module._expect()
        group = DataParallelExecutorGroup(
            *(self._symbol, self._context, self._work_load_list, *shapes, self._param_names),
            *(for_training, inputs_need_grad),
            shared_group=shared_module._exec_group if shared_module else None,
            fixed_param_names=self._fixed_param_names,
            grad_req=grad_req,
            state_names=self._state_names,
        )
        self._grad_req = grad_req
        loaded = self.params_initialized and shared_module is None
        if loaded:
            self._check_names(self._arg_params, self._aux_params, False, True)
            group.set_params(*self._own(self._arg_params, self._aux_params))
        self._exec_group, self.binded = group, True
        self._data_shapes, self._label_shapes = shapes
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._arg_params = self._aux_params = None
        if shared_module is not None:
            self.params_initialized = shared_module.params_initialized
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
            self._shares_params = shared_module._shares_params = True

    _shares_params = False  # so that another module's update may have changed them

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Bind for other shapes, and keep the parameters."""
        self._expect()
        shapes = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        self._exec_group.reshape(*shapes)
        self._data_shapes, self._label_shapes = shapes

    def install_monitor(self, mon: Any) -> None:
        """Have a `Monitor` watch it."""
        self._expect()
        self._exec_group.install_monitor(mon)

    # Parameters

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Copies of the weights and of the auxiliary states, by name. Each call updates them."""
        if self.binded or not self.params_initialized:
            self._expect(params=True)
            if self._arg_params is None:
                self._arg_params, self._aux_params = self._blank_params()
                self._params_dirty = True
            if self._params_dirty or self._shares_params:
                self._exec_group.get_params(self._arg_params, self._aux_params)
                self._params_dirty = False
        return self._arg_params, self._aux_params

    def _blank_params(self) -> list[dict[str, NDArray]]:
        bound = self._exec_group.execs[0].arg_dict | self._exec_group.execs[0].aux_dict
        return [
            {name: nd.zeros(bound[name].shape, CPU, bound[name].dtype) for name in names}
            for names in (self._param_names, self._aux_names)
        ]

    def _own(self, arg_params: Any, aux_params: Any) -> Any:
        pairs = (arg_params or {}, self._param_names), (aux_params or {}, self._aux_names)
        return [{name: given[name] for name in names if name in given} for given, names in pairs]

    def _check_names(
        self, arg_params: Any, aux_params: Any, allow_missing: bool, allow_extra: bool
    ) -> None:
        pairs = (arg_params, self._param_names), (aux_params, self._aux_names)
        missing = [
            n for given, names in pairs if given is not None for n in names if n not in given
        ]
        if missing and not allow_missing:
            raise ArgumentError(f"there are no values for {', '.join(missing)}")
        # As in MXNet, only a replacement of some of the values is checked for strays.
        if allow_missing and not allow_extra and self.params_initialized:
            known = set(self._symbol.list_inputs())
            for name in {*(arg_params or ()), *(aux_params or ())} - known:
                raise ArgumentError(f"the symbol has no {name!r}; pass allow_extra=True to skip it")

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Parameters | None = None,
        aux_params: Parameters | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take values from the dicts. `initializer` fills in for a dict that is None.

        With `allow_missing` it fills all gaps. If there are values already, nothing happens
        without `force_init`.
        """
        if self.params_initialized and not force_init:
            return
        self._expect()
        self._check_names(arg_params, aux_params, allow_missing, allow_extra)
        arguments, states = self._own(arg_params, aux_params)
        missing = [n for n in self._param_names + self._aux_names if n not in arguments | states]
        if missing and initializer is not None:
            hints, starts = self._symbol.attr_dict(), _starts(self._symbol)
            for given, blank in zip((arguments, states), self._blank_params(), strict=True):
                for name in (name for name in blank if name not in given):
                    attrs = {"__init__": starts[name]} if name in starts else {}
                    desc = initializers.InitDesc(name, attrs | hints.get(name, {}), initializer)
                    initializers.create(initializer)(desc, handed_out(blank[name]))
                    given[name] = blank[name]
        elif missing and not self.params_initialized:
            warn(f"there are no values for {', '.join(missing)}: they are 0")
        self._exec_group.set_params(arguments, states)
        self.params_initialized = self._params_dirty = True
        if missing:
            self.get_params()  # subclasses read `_arg_params`
        if self._kvstore is not None and self._kvstore._stored:  # it has the master copies
            for key, copies in zip(self._keys, self._exec_group.param_arrays, strict=True):
                copies[0].copyto(self._kvstore._stored[key])

    @classmethod
    def load(
        cls, prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> Any:
        """The module in PREFIX-symbol.json and PREFIX-EPOCH.params. It still has to be bound."""
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        module = cls(symbol=symbol, **kwargs)
        module._arg_params, module._aux_params, module.params_initialized = arguments, states, True
        if load_optimizer_states:
            module._preload_opt_states = f"{prefix}-{epoch:04}.states"
        return module

    def save_checkpoint(
        self,
        prefix: str,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        """Write what `load` reads."""
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04}.states")
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast)

    # The optimizer

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIONS,
        force_init: bool = False,
    ) -> None:
        """Set the optimizer. One that is given by name divides gradients by the batch size."""
        self._expect(params=True)
        if self.optimizer_initialized and not force_init:
            return
        store = updates._create_kvstore(kvstore, len(self._context), None)[0]
        if store is None and len(self._context) > 1:
            raise MXNetError("without a kvstore, the devices' weights would drift apart")
        names = dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            samples = self._exec_group.batch_size * (store.num_workers if store else 1)
            options = {"rescale_grad": 1 / samples, **dict(optimizer_params)}
            optimizer = optimizers.create(
                optimizer, sym=self._symbol, param_idx2name=names, **options
            )
        elif not optimizer.idx2name:
            optimizer.idx2name = names
        optimizer._sparse_names = _with_sparse_gradients(self._symbol)
        self._optimizer, self._kvstore, self._updater = optimizer, store, Updater(optimizer)
        self._indices = {name: index for index, name in names.items()}
        if store is not None:
            store = self._kvstore = copy.copy(store)  # another module may be given the same
            store._set_updater(self._updater)
            store._stored = {}
            arrays = self._exec_group.param_arrays
            first = {key: copies[0] for key, copies in zip(self._keys, arrays, strict=True)}
            updates._initialize_kvstore(store, arrays, first, self._keys, True)
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    @property
    def _keys(self) -> list[Any]:
        return [self._indices[name] for name in self._param_names]

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Use another module's optimizer, with its states."""
        shared_module._expect(optimizer=True)
        for name in ("_optimizer", "_kvstore", "_updater", "_indices", "optimizer_initialized"):
            setattr(self, name, getattr(shared_module, name))

    def save_optimizer_states(self, fname: PathLike) -> None:
        """Write the optimizer's states, without its settings."""
        self._expect(optimizer=True)
        with replacing(fname) as file:
            file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: PathLike) -> None:
        """Read what `save_optimizer_states` wrote."""
        self._expect(optimizer=True)
        self._updater.set_states(Path(fname).read_bytes())

    # Steps

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs, by default in the mode it was bound for. The shapes may change."""
        self._expect(params=True)
        if not isinstance(data_batch, list):
            self._follow_shapes(data_batch)
        self._exec_group.forward(data_batch, is_train)
        self._params_dirty |= bool(self.for_training if is_train is None else is_train)

    def _follow_shapes(self, batch: Any) -> None:
        if len(batch.data) != len(self._data_shapes):
            raise ArgumentError(f"got {len(batch.data)} arrays for {self._data_names}")
        given = getattr(batch, "label", None) or ()
        data, labels = (
            [DataDesc(x.name, y.shape, x.dtype, x.layout) for x, y in zip(*pair, strict=False)]
            for pair in ((self._data_shapes, batch.data), (self._label_shapes or (), given))
        )
        pairs = zip(data + labels, self._data_shapes + (self._label_shapes or []), strict=False)
        if any(new.shape != tuple(old.shape) for new, old in pairs):
            bound = self._label_shapes
            self.reshape(data, labels)
            self._label_shapes = self._label_shapes or bound
        elif labels and not self._exec_group.label_shapes and labels[0].name in self._label_names:
            self.reshape(data, labels)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients, from one for each output that is no loss."""
        self._expect(params=True)
        self._exec_group.backward(out_grads)

    def update(self) -> None:
        """Take one step along the last gradients."""
        self._expect(optimizer=True)
        self._params_dirty, group = True, self._exec_group
        if self._kvstore is not None:
            arrays = group.param_arrays, group.grad_arrays
            updates._update_params_on_kvstore(*arrays, self._kvstore, self._keys)
            return
        variables = group.execs[0]._variables
        names = [name for name in self._param_names if variables[name].grad is not None]
        weights = [variables[name] for name in names]
        self._updater([self._indices[n] for n in names], [x.grad for x in weights], weights)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs, which the next `forward` overwrites; unmerged, a list for each."""
        self._expect(params=True)
        return self._exec_group.get_outputs(merge_multi_context)  # type: ignore[no-any-return]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the form of `get_outputs`."""
        self._expect(params=True)
        return self._exec_group.get_input_grads(merge_multi_context)  # type: ignore[no-any-return]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The arrays of `state_names`, in the form of `get_outputs`."""
        self._expect(params=True)
        return self._exec_group.get_states(merge_multi_context)  # type: ignore[no-any-return]

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """Copy in states in either form of `get_states`, or fill all with one `value`."""
        self._expect(params=True)
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Add the last `forward` to a metric. `pre_sliced` labels are a list for each device."""
        self._expect(params=True)
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)
