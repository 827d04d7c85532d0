"""`Executor`: a symbol's graph, bound to arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigluon import autograd
from minigluon.core import tree
from minigluon.core.array import as_array, ndarray
from minigluon.core.errors import ArgumentError, DTypeError, GradientError, ShapeError, check_choice
from minigluon.formats.mxnet.model import Model
from minigluon.graph.faces import plain, twin
from minigluon.nd.ndarray import NDArray, from_np
from minigluon.nn.symbol_block import SymbolBlock

__all__ = ["Executor"]

Arrays = Sequence[Any] | Mapping[str, Any]
Requests = str | Sequence[str] | Mapping[str, str]


class Executor:
    """Runs a graph, compiled like a hybridized block. `Symbol.bind` and `simple_bind` make one.

    It works on the arrays that it was given: writing to `arg_dict[name]` changes the next
    `forward`, and `backward` fills the arrays of `grad_dict`, which has None for "null".
    """

    def __init__(
        self,
        model: Model,
        output_names: Sequence[str],
        args: Arrays,
        args_grad: Arrays | None,
        grad_req: Requests,
        aux_states: Arrays | None,
    ) -> None:
        self._names = [value.name for value in model.arguments()]
        self._output_names = output_names
        self._args = _arrays("args", args, self._names)
        self._states = _arrays("aux_states", aux_states or {}, [v.name for v in model.states()])
        self._requests = requests_by_name(grad_req, self._names)
        offered = _by_name("args_grad", args_grad or {}, self._names)
        wanted = [n for n in offered if offered[n] is not None and self._requests[n] != "null"]
        self._gradients = _arrays("args_grad", offered, wanted)
        self.outputs: list[NDArray] = []
        self._block = SymbolBlock(model, [*self.arg_dict, *self.aux_dict])
        self._recorded = False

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
        arrays = {name: twin(array) for name, array in (self.arg_dict | self.aux_dict).items()}
        for name, array in arrays.items():
            array._source = None  # gradients stop here, whatever history the caller's array has
            if record and name in self._gradients and array.dtype.kind == "f":
                autograd.mark_variables(array, twin(self._gradients[name]), self._requests[name])
        with (autograd.record if record else autograd.pause)(train_mode):
            results = tree.flatten(self._block(*arrays.values()))[0]
        self.outputs, self._recorded = list(map(from_np, results)), record

    def backward(self, out_grads: Any = None) -> None:
        """Write or add the arguments' gradients, from one for each output; by default, ones."""
        if not self.outputs:
            raise GradientError("call forward before backward")
        given = [None] * len(self.outputs) if out_grads is None else out_grads
        given = [given] if isinstance(given, ndarray) else list(given)
        if len(given) != len(self.outputs):
            raise GradientError(f"got {len(given)} head gradients for {len(self.outputs)} outputs")
        if not self._recorded:  # inference keeps nothing for backward
            self._run(record=True, train_mode=False)
        pairs = [(twin(y), plain(dy)) for y, dy in zip(self.outputs, given, strict=True)]
        pairs = [(y, dy) for y, dy in pairs if y._is_on_tape()]
        for name, gradient in self._gradients.items():
            if self._requests[name] == "write":  # no gradient may reach it
                gradient[...] = 0
        autograd.backward([y for y, _ in pairs], [dy for _, dy in pairs], retain_graph=True)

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


def _arrays(role: str, given: Arrays, names: Sequence[str]) -> dict[str, NDArray]:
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
