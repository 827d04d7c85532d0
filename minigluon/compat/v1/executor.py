"""The executor of 1.x, whose outputs exist from the start and are written in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as onp

from minigluon import executor, nd
from minigluon.compat.v1 import custom
from minigluon.core.arguments import listed
from minigluon.core.array import ndarray, wrap
from minigluon.core.device import Device
from minigluon.core.errors import ShapeError
from minigluon.core.types import ArrayType
from minigluon.executor import Arrays, Requests, requests_by_name
from minigluon.formats.mxnet.model import Model
from minigluon.graph.interpreter import Environment, interpret
from minigluon.graph.ir import Node, Value
from minigluon.nd import NDArray, from_np
from minigluon.nn.symbol_block import run_in_scope
from minigluon.sym import Symbol, partial_shapes

__all__ = ["Executor"]


class Executor(executor.Executor):
    """As in 2.0, but each `forward` writes to the same `outputs`."""

    def __init__(
        self,
        symbol: Symbol,
        ctx: Device | None,
        model: Model,
        *arrays: Any,
        weights: Collection[str] | None = None,
    ) -> None:
        super().__init__(model, symbol.list_outputs(), *arrays, weights=weights)  # type: ignore[misc]
        self._symbol, self._ctx, self._model = symbol, ctx, model
        self._operators: dict[Any, custom.CustomOp] = {}
        self._monitor: Callable[[str, NDArray], Any] | None = None
        self._monitors_inputs = False
        offered = executor._by_name("args_grad", arrays[1] or {}, self._names)
        self._shown_gradients = {name: offered.get(name) for name in self._names}
        del self.outputs

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """The arrays that were given for the gradients, even those that are not asked for."""
        return dict(self._shown_gradients)

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        """The values of `grad_dict`, in the order of `arg_arrays`."""
        return [self._shown_gradients[name] for name in self._names]

    @functools.cached_property
    def outputs(self) -> list[NDArray]:  # type: ignore[override]
        """The results of the last `forward`; before the first, zeros."""
        shapes = {name: array.shape for name, array in self._variables.items()}
        dtypes = {name: array.dtype for name, array in self._variables.items()}
        types = partial_shapes.infer(self._model, shapes, dtypes)[1]
        kinds = [types[value] for value in self._model.graph.outputs]
        return [nd.zeros(kind.shape, self._ctx, kind.dtype) for kind in kinds]

    def _compute(self) -> Any:
        with custom.keeping_operators(self._operators):
            return super()._compute() if self._monitor is None else self._compute_monitored()

    def _publish(self) -> None:
        outputs = vars(self).setdefault("outputs", [None] * len(self._results))
        for index, result in enumerate(map(_shown, self._results)):
            if outputs[index] is None or outputs[index].type != result.type:
                outputs[index] = result.detach().copy().as_nd_ndarray()
            else:
                outputs[index]._store(result._data)

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """As in 2.0. Outputs without a gradient in `out_grads` get ones.

        `is_train` is the mode of the forward pass, if there has been none.
        """
        if not self._results:
            self._run(record=True, train_mode=is_train)
        given = [*listed([] if out_grads is None else out_grads), *[None] * len(self._results)]
        pairs = zip(given, self._results, strict=False)
        super().backward(
            [dy if dy is None or y.ndim else dy.as_np_ndarray().reshape(()) for dy, y in pairs]
        )

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> Executor:
        """An executor for other shapes of the arguments named, in this one's memory where it fits.

        Other arrays may change only with `partial_shaping`, and any grow only with
        `allow_up_sizing`.
        """
        old = self.arg_dict | self.aux_dict
        dtypes = {name: array.dtype for name, array in self._variables.items()}
        given = self._symbol, self._ctx, self._requests, dtypes, kwargs
        new = allocate(*given, self, old, shrinks=True)
        for name, array in (new.arg_dict | new.aux_dict).items():
            change = f"{name!r} would change from shape {old[name].shape} to {array.shape}"
            if array is not old[name] and not partial_shaping and name not in kwargs:
                raise ShapeError(f"{change}; if that is meant, pass partial_shaping=True")
            if array.size > old[name].size and not allow_up_sizing:
                raise ShapeError(f"{change}; if that is meant, pass allow_up_sizing=True")
        pairs = zip(self.outputs, new.outputs, strict=True)
        new.outputs = [own if (x := _start_of(y, own.type)) is None else x for y, own in pairs]
        new.set_monitor_callback(self._monitor, self._monitors_inputs)
        return new

    def _share_graphs(self, other: Executor) -> None:
        """Use the compiled graphs of an executor of the same symbol and weights."""
        weights = self._block._reg_params
        own, theirs = (each.arg_dict | each.aux_dict for each in (self, other))
        if (
            self._model.graph.nodes == other._model.graph.nodes
            and (self._data, self._requests) == (other._data, other._requests)
            and all(own[name] is theirs[name] for name in weights)
            and all(self._gradients.get(name) is other._gradients.get(name) for name in weights)
        ):
            self._block = other._block
            self._variables |= {name: other._variables[name] for name in weights}

    def set_monitor_callback(
        self, callback: Callable[[str, NDArray], Any] | None, monitor_all: bool = False
    ) -> None:
        """Run operator by operator, and call `callback(name, array)` with each forward result.

        With `monitor_all` it gets each operator's inputs too. None ends that.
        """
        self._monitor, self._monitors_inputs = callback, monitor_all

    def _compute_monitored(self) -> Any:
        names = {head.value: head.name for head in self._symbol.get_internals()._heads}

        def report(values: Collection[Value], arrays: Any) -> None:
            assert self._monitor is not None
            for value, array in zip(values, arrays, strict=True):
                self._monitor(names[value], array.detach().as_nd_ndarray())

        def visit(node: Node, arrays: Environment) -> Any:
            if self._monitors_inputs:
                report(node.inputs, [arrays[value] for value in node.inputs])
            result = run_in_scope(node, arrays)
            report(node.outputs, node.op.results(result))
            return result

        graph = self._model.graph
        return interpret(graph, [self._variables[value.name] for value in graph.inputs], visit)

    def debug_str(self) -> str:
        """The graph as text."""
        return str(self._model.graph)


def _shown(result: ndarray) -> ndarray:
    return result.detach()[None] if NDArray.always_has_an_axis and not result.ndim else result


def _start_of(array: NDArray, kind: ArrayType) -> NDArray | None:
    """View an array's first elements as this type, or return None if it has no such view."""
    data = array._data
    is_viewable = isinstance(data, onp.ndarray) and data.flags.c_contiguous
    if not is_viewable or data.dtype != kind.dtype or data.size < kind.size:
        return None
    return from_np(wrap(data.reshape(-1)[: kind.size].reshape(kind.shape), array._storage))


def allocate(
    symbol: Symbol,
    ctx: Device | None,
    grad_req: Requests,
    dtypes: Mapping[str, Any],
    shapes: Mapping[str, Any],
    shared: Executor | None = None,
    shared_names: Collection[str] = (),
    weights: Collection[str] | None = None,
    shrinks: bool = False,
) -> Executor:
    """An executor with arrays of zeros, but for those of `shared` that are named and fit.

    If it `shrinks` them, the start of a larger array fits too.
    """
    model, types = symbol._types(shapes, dtypes)

    def arrays(values: list[Value], offered: Mapping[str, Any]) -> dict[str, NDArray]:
        found = {}
        for value in values:
            kind, old = types[value], offered.get(value.name)
            if shrinks and old is not None and old.type != kind:
                old = _start_of(old, kind)
            fits = value.name in shared_names and old is not None and old.type == kind
            found[value.name] = old if fits else nd.zeros(kind.shape, ctx, kind.dtype)
        return found  # type: ignore[return-value]

    arguments, requests = model.arguments(), requests_by_name(grad_req, symbol.list_arguments())
    wanted = [value for value in arguments if requests[value.name] != "null"]
    args = arrays(arguments, shared.arg_dict if shared else {})
    gradients = arrays(wanted, shared.grad_dict if shared else {})
    states = arrays(model.states(), shared.aux_dict if shared else {})
    new = Executor(symbol, ctx, model, args, gradients, requests, states, weights=weights)
    if shared:
        new._share_graphs(shared)
    return new


# The methods of `Symbol` in 1.x.


def bind(
    self: Symbol,
    ctx: Device | None,
    args: Arrays,
    args_grad: Arrays | None = None,
    grad_req: Requests = "write",
    aux_states: Arrays | None = None,
    group2ctx: Any = None,
    shared_exec: Any = None,
) -> Executor:
    """As in 2.0. All runs on `ctx`: `group2ctx` and `shared_exec` have no effect."""
    model = self._bindable(ctx, args, args_grad, aux_states)
    return Executor(self, ctx, model, args, args_grad, _known(self, grad_req), aux_states)


def simple_bind(
    self: Symbol,
    ctx: Device | None = None,
    grad_req: Requests = "write",
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Any = None,
    group2ctx: Any = None,
    shared_arg_names: Collection[str] | None = None,
    shared_exec: Executor | None = None,
    shared_buffer: Any = None,
    **shapes: Any,
) -> Executor:
    """As in 2.0, with the `shared_arg_names` and the auxiliary states of `shared_exec`.

    Names that the symbol lacks, `stype_dict`, `group2ctx` and `shared_buffer` have no effect.
    """
    names = {*(shared_arg_names or ()), *self.list_auxiliary_states()}
    given = (_known(self, each) for each in (grad_req, type_dict or {}, shapes))
    return allocate(self, ctx, *given, shared_exec, names)  # type: ignore[call-arg]


def _known(symbol: Symbol, given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    names = set(symbol.list_inputs())
    return {name: value for name, value in given.items() if name in names}
