"""What all cells on symbols have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigluon import nd, sym
from minigluon.compat.v1.symbol_rnn import steps
from minigluon.core.errors import ArgumentError
from minigluon.sym import Symbol

Arrays = Mapping[str, Any]
Unrolled = tuple[Any, list[Symbol]]


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable `prefix + name`, made with these hints if it is new."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = sym.var(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """One step of a recurrent network: `output, states = cell(inputs, states)`.

    A subclass defines that call, and the property `state_info`.
    """

    _gate_names: Any = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, RNNParams(prefix) if params is None else params
        self._modified = False
        self.reset()

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Unrolled:
        raise NotImplementedError(f"{type(self).__name__} cannot take a single step; use unroll")

    def reset(self) -> None:
        """Start again to number the steps and the first states."""
        self._init_counter = self._counter = -1

    @property
    def params(self) -> RNNParams:
        """Its variables."""
        return self._params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        """The "shape" and "__layout__" of each state. The batch size is 0."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[Any]:
        """The shape of each state."""
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        """States to start from, each made by `func(name=..., shape=..., **kwargs)`."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append(steps.first_state(func, name, info, kwargs))
        return states

    def _gate_arrays(self) -> dict[str, list[str]]:
        """The name of each array that holds all gates, with the names of its parts."""
        return {
            f"{self._prefix}{term}_{kind}": [
                f"{self._prefix}{term}{gate}_{kind}" for gate in self._gate_names
            ]
            for term in ("i2h", "h2h") * bool(self._gate_names)
            for kind in ("weight", "bias")
        }

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        """A copy of a dict of arrays, with a weight and a bias of its own for each gate."""
        found = dict(args)
        for name, parts in self._gate_arrays().items():
            whole = found.pop(name)
            size = len(whole) // len(parts)
            found |= {part: whole[n * size : (n + 1) * size].copy() for n, part in enumerate(parts)}
        return found

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        """The inverse of `unpack_weights`."""
        found = dict(args)
        for name, parts in self._gate_arrays().items():
            found[name] = nd.concatenate([found.pop(part) for part in parts])
        return found

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        """Run the cell for `length` steps, and return the outputs and the final states.

        `inputs` are one symbol in `layout`, or a list. `merge_outputs` says which of the two the
        outputs are; None is whichever is less work.
        """
        if "T" not in layout:
            raise ArgumentError(f"layout is {layout!r}; expected 'NTC' or 'TNC'")
        self.reset()
        first = list(self.begin_state() if begin_state is None else begin_state)
        outputs, states = self._unroll(length, inputs, first, layout, merge_outputs)
        return steps.in_form(outputs, length, layout.index("T"), merge_outputs), states

    def _unroll(
        self, length: int, inputs: Any, states: list[Symbol], layout: str, merge: bool | None
    ) -> Unrolled:
        outputs = []
        for step in steps.as_steps(inputs, length, layout.index("T")):
            output, states = self(step, states)
            outputs.append(output)
        return outputs, states

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Any:
        return steps.activated(inputs, activation, **kwargs)
