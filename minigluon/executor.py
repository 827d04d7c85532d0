"""`Executor`: a symbol's graph, bound to arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from minigluon import autograd
from minigluon.core import tree
from minigluon.core.array import as_array, ndarray
from minigluon.core.errors import ArgumentError, DTypeError, GradientError, ShapeError, check_choice
from minigluon.formats.mxnet.model import WEIGHT_ENDINGS, Model
from minigluon.graph.faces import plain, twin
from minigluon.nd.ndarray import NDArray, from_np
from minigluon.nn.parameter import Parameter
from minigluon.nn.symbol_block import SymbolBlock

__all__ = ["Executor"]

Arrays = Sequence[Any] | Mapping[str, Any]
Requests = str | Sequence[str] | Mapping[str, str]


class Executor:
    """Runs a graph, compiled like a hybridized block. `Symbol.bind` and `simple_bind` make one.

    It works on the arrays that it was given: writing to `arg_dict[name]` changes the next
    `forward`, and `backward` fills the arrays of `grad_dict`, which has None for "null".

    The arguments named in `weights`, by default those named like weights, are taken to change
    seldom: what follows from them alone is kept until one is written to.
    """

    def __init__(
        self,
        model: Model,
        output_names: Sequence[str],
        args: Arrays,
        args_grad: Arrays | None,
        grad_req: Requests,
        aux_states: Arrays | None,
        weights: Collection[str] | None = None,
    ) -> None:
        self._names = [value.name for value in model.arguments()]
        self._output_names = output_names
        self._args = checked_arrays("args", args, self._names)
        self._states = checked_arrays(
            "aux_states", aux_states or {}, [v.name for v in model.states()]
        )
        self._requests = requests_by_name(grad_req, self._names)
        offered = _by_name("args_grad", args_grad or {}, self._names)
        wanted = [n for n in offered if offered[n] is not None and self._requests[n] != "null"]
        self._gradients = checked_arrays("args_grad", offered, wanted)
        self.outputs: list[NDArray] = []
        self._results: list[ndarray] = []  # the outputs, with their history
        self._recorded = False
        if weights is None:
            weights = [name for name in self._names if name.endswith(WEIGHT_ENDINGS)]
        fixed = {*weights, *self._states}
        self._variables = {name: self._variable(name) for name in self._args | self._states}
        self._data = [name for name in self._variables if name not in fixed]
        params = {name: _parameter(x) for name, x in self._variables.items() if name in fixed}
        self._block = SymbolBlock(model, self._data, params)

    def _variable(self, name: str) -> ndarray:
        """A plain alias of a bound array. Gradients stop there, whatever history the array has."""
        array = self._args[name] if name in self._args else self._states[name]
        variable = array.as_np_ndarray().detach()
        if name in self._gradients and variable.dtype.kind == "f":
            gradient = self._gradients[name].as_np_ndarray()
            if gradient.shape != variable.shape or gradient.dtype.kind != "f":
                raise ShapeError(f"the gradient is {gradient.type}; expected {variable.type}")
            variable.attach_grad(self._requests[name])
            variable._grad = gradient
        return variable

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        """The bound data and parameters, by name."""
        return dict(self._args)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        """The bound states, such as running statistics, by name."""
        return dict(self._states)

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """Where `backward` leaves each argument's gradient; None for one that has none."""
        return {name: self._gradients.get(name) for name in self._names}

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """The results of the last `forward`, by name."""
        return dict(zip(self._output_names, self.outputs, strict=False))

    @property
    def arg_arrays(self) -> list[NDArray]:
        """The arrays of `arg_dict`, in the order of the symbol's `list_arguments`."""
        return [self._args[name] for name in self._names]

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        """The values of `grad_dict`, in the order of `arg_arrays`."""
        return [self._gradients.get(name) for name in self._names]

    @property
    def aux_arrays(self) -> list[NDArray]:
        """The arrays of `aux_dict`, in the order of the symbol's `list_auxiliary_states`."""
        return list(self.aux_dict.values())

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy new values into the arguments named, and compute `outputs`."""
        _copy_all(_fitting(kwargs, self.arg_dict, allow_extra=False))
        self._run(record=is_train, train_mode=is_train)
        return self.outputs

    def _run(self, record: bool, train_mode: bool) -> None:
        self._results = []  # frees what the last pass has kept for its backward
        with (autograd.record if record and self._gradients else autograd.pause)(train_mode):
            self._results = tree.flatten(self._compute())[0]
        self._recorded = record
        self._publish()

    def _compute(self) -> Any:
        return self._block(*(self._variables[name] for name in self._data))

    def _publish(self) -> None:
        self.outputs = list(map(from_np, self._results))

    def backward(self, out_grads: Any = None) -> None:
        """Write or add the arguments' gradients, from one for each output; by default, ones."""
        if not self._results:
            raise GradientError("call forward before backward")
        given = [None] * len(self.outputs) if out_grads is None else out_grads
        given = [given] if isinstance(given, ndarray) else list(given)
        if len(given) != len(self.outputs):
            raise GradientError(f"got {len(given)} head gradients for {len(self.outputs)} outputs")
        if not self._recorded:  # inference keeps nothing for backward
            self._run(record=True, train_mode=False)
        pairs = [(y, plain(dy)) for y, dy in zip(self._results, given, strict=True)]
        pairs = [(y, dy) for y, dy in pairs if y._is_on_tape()]
        written = [name for name in self._gradients if self._requests[name] == "write"]
        for name in written:
            self._variables[name]._grad_is_fresh = False
        autograd.backward([y for y, _ in pairs], [dy for _, dy in pairs], retain_graph=True)
        for name in written:
            if not self._variables[name]._grad_is_fresh:  # no gradient has reached it
                self._gradients[name][...] = 0

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arrays of these names. If any does not fit, nothing changes."""
        _copy_all(
            _fitting(arg_params, self.arg_dict, allow_extra_params)
            + _fitting(aux_params or {}, self.aux_dict, allow_extra_params)
        )


def _parameter(array: ndarray) -> Parameter:
    """A parameter that has this very array."""
    param = Parameter(shape=array.shape, dtype=array.dtype)
    param._arrays, param._devices = (array,), (array.device,)
    return param


def _by_name(role: str, given: Arrays, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {name: given[name] for name in names if name in given}
    if len(given) != len(names):
        raise ArgumentError(f"{role} has {len(given)} items; expected one for each of {names}")
    found: dict[str, Any] = {}
    for name, item in zip(names, given, strict=True):
        if found.setdefault(name, item) is not item and isinstance(item, ndarray):
            raise ArgumentError(
                f"several variables are named {name!r}, and {role} differs for them"
            )
    return found


def checked_arrays(role: str, given: Arrays, names: Sequence[str]) -> dict[str, NDArray]:
    arrays = _by_name(role, given, names)
    for name in names:
        if name not in arrays:
            raise ArgumentError(f"{role} has no array for {name!r}")
        if not isinstance(arrays[name], ndarray):
            kind = type(arrays[name]).__name__
            raise DTypeError(f"{role} has {kind} for {name!r}; expected an array from nd.array")
    return {name: array.as_nd_ndarray() for name, array in arrays.items()}


def requests_by_name(grad_req: Requests, names: Sequence[str]) -> dict[str, str]:
    if isinstance(grad_req, Mapping):
        for name in grad_req.keys() - set(names):
            raise ArgumentError(f"grad_req names {name!r}; the arguments are {names}")
    given = [grad_req] * len(names) if isinstance(grad_req, str) else grad_req
    requests = dict.fromkeys(names, "null") | _by_name("grad_req", given, names)
    for request in requests.values():
        check_choice("grad_req", request, "write", "add", "null")
    return requests


def _fitting(
    values: Mapping[str, Any], arrays: Mapping[str, NDArray], allow_extra: bool
) -> list[tuple[ndarray, ndarray]]:
    """Each value with the array that it is for."""
    pairs = []
    for name, value in values.items():
        if name in arrays:
            source, target = plain(as_array(value)), twin(arrays[name])
            if source.shape != target.shape:
                raise ShapeError(f"{name!r} has shape {source.shape}; expected {target.shape}")
            pairs.append((source, target))
        elif not allow_extra:
            raise ArgumentError(f"there is no array {name!r} among {list(arrays)}")
    return pairs


def _copy_all(pairs: Sequence[tuple[ndarray, ndarray]]) -> None:
    with autograd.pause():
        for source, target in pairs:
            source.copyto(target)
