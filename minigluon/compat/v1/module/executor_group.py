"""An executor for each device, with its share of each batch."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon import autograd, nd
from minigluon.compat.v1.executor import Executor, allocate
from minigluon.core.arguments import listed
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.executor import Requests, requests_by_name
from minigluon.io import DataDesc
from minigluon.nd import NDArray
from minigluon.sym import Symbol

__all__ = ["DataParallelExecutorGroup", "_split_input_slice"]


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each device's samples, in proportion to its load. The last one gets what rounding leaves."""
    counts = [round(load * batch_size / sum(work_load_list)) for load in work_load_list[:-1]]
    edges = [*(min(n, batch_size) for n in itertools.accumulate(counts, initial=0)), batch_size]
    if len(set(edges)) < len(edges):
        raise ArgumentError(f"a batch of {batch_size} is too small for {len(edges) - 1} devices")
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _described(shapes: Any) -> list[DataDesc]:
    return [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]


def _batch_axis(desc: DataDesc) -> int:
    return DataDesc.get_batch_axis(desc.layout)


class DataParallelExecutorGroup:
    """The lists `param_arrays`, `grad_arrays` and so on have, for each name, an array per device.

    Its parameters are those of `shared_group`, if that is given. `logger` and `group2ctxs` have no
    effect.
    """

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Device],
        workload: Sequence[float],
        data_shapes: Any,
        label_shapes: Any,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: DataParallelExecutorGroup | None = None,
        logger: Any = None,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Requests = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        self.symbol, self.contexts, self.workload = symbol, contexts, workload
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.param_names, self.state_names = list(param_names), list(state_names or ())
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.output_names = symbol.list_outputs()
        self.output_layouts = [DataDesc.get_batch_axis(y.attr("__layout__")) for y in symbol]
        trained = set(param_names) - set(fixed_param_names or ())
        trained |= {desc[0] for desc in data_shapes if inputs_need_grad}
        usual = grad_req if isinstance(grad_req, str) else "write"
        self.grad_req = {name: usual if name in trained else "null" for name in self.arg_names}
        if not isinstance(grad_req, str):
            is_named = isinstance(grad_req, Mapping)
            given: Any = grad_req if is_named else requests_by_name(grad_req, self.arg_names)
            self.grad_req |= {name: given[name] for name in self.arg_names if name in given}
        if not for_training:
            self.grad_req = dict.fromkeys(self.arg_names, "null")
        self.monitor: Any = None
        self.execs: list[Executor] = []
        self._bind(data_shapes, label_shapes, shared_group)

    def _bind(self, data_shapes: Any, label_shapes: Any, shared: Any) -> None:
        data = _described(data_shapes)
        labels = [desc for desc in _described(label_shapes) if desc.name in self.arg_names]
        batch_size = next((x.shape[_batch_axis(x)] for x in data if _batch_axis(x) >= 0), 1)
        slices = _split_input_slice(int(batch_size), self.workload)
        dtypes = {desc.name: desc.dtype for desc in data + labels}
        kept = {*self.param_names, *self.aux_names, *(self.state_names if shared is self else ())}
        execs: list[Executor] = []
        for index, (device, part) in enumerate(zip(self.contexts, slices, strict=True)):
            shapes = {x.name: self._share(x, part, batch_size) for x in data + labels}
            old = shared and shared.execs[index]
            given = self.symbol, device, self.grad_req, dtypes, shapes, old, kept
            execs.append(allocate(*given, weights=self.param_names))
            if old:
                _expect_shared(execs[-1], old, [*self.param_names, *self.aux_names])
        self.data_shapes, self.label_shapes = data, labels or None
        self.data_names, self.label_names = [x.name for x in data], [x.name for x in labels]
        self.batch_size, self.slices = batch_size, slices
        if self.monitor is not None:
            self.monitor.exes[:] = [x for x in self.monitor.exes if x not in self.execs]
        self.execs = execs
        self._collect()
        if self.monitor is not None:
            self.install_monitor(self.monitor)

    def _share(self, desc: DataDesc, part: slice, batch_size: int) -> list[Any]:
        shape, axis = [*map(operator.index, desc.shape)], _batch_axis(desc)
        if len(self.contexts) > 1 and axis >= 0:
            if shape[axis] != batch_size:
                raise ShapeError(f"{desc.name} has shape {desc.shape}; the batch has {batch_size}")
            shape[axis] = part.stop - part.start
        return shape

    def _collect(self) -> None:
        def copies(kind: str, names: Sequence[str]) -> list[list[Any]]:
            dicts = [getattr(each, kind) for each in self.execs]
            return [[arrays[name] for arrays in dicts] for name in names]

        self.data_arrays, self.label_arrays = (
            [list(zip(self.slices, x, strict=True)) for x in copies("arg_dict", names)]
            for names in (self.data_names, self.label_names)
        )
        self.param_arrays = copies("arg_dict", self.param_names)
        self.grad_arrays = copies("grad_dict", self.param_names)
        self.state_arrays = copies("arg_dict", self.state_names)
        self.aux_arrays = copies("aux_dict", self.aux_names)
        self.input_grad_arrays = copies("grad_dict", self.data_names)

    def reshape(self, data_shapes: Any, label_shapes: Any) -> None:
        """Bind for other shapes, with the same parameters."""
        self._bind(data_shapes, label_shapes, self)

    def install_monitor(self, mon: Any) -> None:
        """Have a `Monitor` watch all executors."""
        self.monitor = mon
        for each in self.execs:
            mon.install(each)

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        """Copy values to all devices."""
        for each in self.execs:
            each.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(
        self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]
    ) -> None:
        """Write the parameters, and the devices' mean of each auxiliary state, to these arrays."""
        with autograd.pause():
            for name, copies in zip(self.param_names, self.param_arrays, strict=True):
                copies[0].copyto(arg_params[name])
            for name, copies in zip(self.aux_names, self.aux_arrays, strict=True):
                total = nd.add_n(*(x.as_in_context(copies[0].device) for x in copies))
                (total / len(copies)).copyto(aux_params[name])

    def _part(self, array: Any, axis: int, index: int) -> Any:
        if len(self.execs) == 1 or axis < 0:
            return array
        return array[(slice(None),) * axis + (self.slices[index],)]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run on a batch, or on a list with a batch for each device."""
        for index, each in enumerate(self.execs):
            is_sliced = isinstance(data_batch, list)
            batch = data_batch[index] if is_sliced else data_batch
            labels = getattr(batch, "label", None) or ()
            pairs = [*zip(self.data_shapes, batch.data, strict=True)]
            pairs += zip(self.label_shapes or (), labels, strict=False)
            inputs = {
                desc.name: x if is_sliced else self._part(x, _batch_axis(desc), index)
                for desc, x in pairs
            }
            each.forward(self.for_training if is_train is None else is_train, **inputs)

    def backward(self, out_grads: Any = None) -> None:
        """Leave each device's gradients in its own arrays."""
        if not self.for_training:
            raise ArgumentError("the module has no gradients; bind it with for_training=True")
        heads = [] if out_grads is None else listed(out_grads)
        for index, (each, device) in enumerate(zip(self.execs, self.contexts, strict=True)):
            pairs = zip(heads, self.output_layouts, strict=False)
            each.backward([self._part(dy, axis, index).as_in_context(device) for dy, axis in pairs])

    def _merged(self, lists: Any, axes: Sequence[int], merge: bool) -> list[Any]:
        if not merge:
            return [list(copies) for copies in lists]
        return [
            x[0]
            if len(x) == 1 or axis < 0
            else nd.concat(*(part.as_in_context(x[0].device) for part in x), dim=axis)
            for x, axis in zip(lists, axes, strict=True)
        ]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs, each joined along its batch axis, or as a list over the devices."""
        outputs = zip(*(each.outputs for each in self.execs), strict=True)
        return self._merged(outputs, self.output_layouts, merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the form of `get_outputs`."""
        if not self.inputs_need_grad:
            raise ArgumentError("the data have no gradients; bind with inputs_need_grad=True")
        axes = list(map(_batch_axis, self.data_shapes))
        return self._merged(self.input_grad_arrays, axes, merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The states, in the form of `get_outputs`."""
        return self._merged(self.state_arrays, [0] * len(self.state_names), merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """Copy in states in either form of `get_states`, or fill all with one `value`."""
        if (states is None) == (value is None):
            raise ArgumentError("give either states or a value")
        for copies, given in zip(
            self.state_arrays, states or itertools.repeat(value), strict=False
        ):
            for index, array in enumerate(copies):
                is_whole = isinstance(given, NDArray)
                part = given[index] if isinstance(given, list | tuple) else given
                array[...] = self._part(given, 0, index) if is_whole else part

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Add each device's outputs to a metric, with its part of the labels."""
        descs = self.label_shapes or ()
        for index, each in enumerate(self.execs):
            given = (labels[index] if pre_sliced else labels) or ()
            named = {}
            for number, label in enumerate(given):
                desc = descs[number] if number < len(descs) else DataDesc(f"label{number}", ())
                named[desc.name] = (
                    label if pre_sliced else self._part(label, _batch_axis(desc), index)
                )
            eval_metric.update_dict(named, each.output_dict)


def _expect_shared(new: Executor, old: Executor, names: Sequence[str]) -> None:
    own, theirs = new.arg_dict | new.aux_dict, old.arg_dict | old.aux_dict
    for name in names:
        if own[name] is not theirs.get(name):
            bound = f"is {theirs[name].type}" if name in theirs else "is missing"
            raise ShapeError(
                f"'{name}' would be {own[name].type}, but {bound} in the first binding"
            )
