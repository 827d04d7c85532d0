"""Sequences and the cells' equations on symbols, whose nodes get the names that MXNet gives them.

A step takes two terms, i2h of the input and h2h of the state, and returns the next states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigluon import sym
from minigluon.core.errors import ShapeError
from minigluon.sym import Symbol


def as_steps(sequence: Any, length: int, axis: int) -> list[Symbol]:
    """A list with a symbol for each step, from that or from one symbol with time along `axis`."""
    if isinstance(sequence, Symbol):
        return list(sym.split(sequence, num_outputs=length, axis=axis, squeeze_axis=True))
    if len(sequence) != length:
        raise ShapeError(f"the sequence has {len(sequence)} steps; expected {length}")
    return list(sequence)


def in_form(sequence: Any, length: int, axis: int, merge: bool | None) -> Any:
    """The sequence as one symbol or as steps; for None, as it is."""
    if merge is None or merge == isinstance(sequence, Symbol):
        return sequence
    steps = as_steps(sequence, length, axis)
    return sym.stack(*steps, axis=axis) if merge else steps


def activated(x: Symbol, activation: Any, **options: Any) -> Any:
    """Apply an activation that is given by its name, or as a function."""
    if isinstance(activation, str):
        return sym.Activation(x, act_type=activation, **options)
    return activation(x, **options)


class Step(NamedTuple):
    """One step of a cell. `name` starts the names of its nodes, and the gates lie along `axis`."""

    name: str
    activation: Any = "tanh"
    gate: Any = "sigmoid"
    axis: int = 1

    def _gates(self, x: Symbol, count: int, role: str) -> Any:
        return sym.SliceChannel(x, num_outputs=count, axis=self.axis, name=self.name + role)

    def elman(self, i2h: Any, h2h: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        return [activated(i2h + h2h, self.activation, name=f"{self.name}out")]

    def lstm(self, i2h: Any, h2h: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        functions = self.gate, self.gate, self.activation, self.gate
        parts = zip(self._gates(i2h + h2h, 4, "slice"), functions, "ifco", strict=True)
        i, f, g, o = (activated(x, function, name=self.name + n) for x, function, n in parts)
        c = sym.elemwise_add(f * states[1], i * g, name=f"{self.name}state")
        return [sym.elemwise_mul(o, activated(c, self.activation), name=f"{self.name}out"), c]

    def gru(self, i2h: Symbol, h2h: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        i2h_r, i2h_z, i2h_n = self._gates(i2h, 3, "i2h_slice")
        h2h_r, h2h_z, h2h_n = self._gates(h2h, 3, "h2h_slice")
        r = activated(i2h_r + h2h_r, self.gate, name=f"{self.name}r_act")
        z = activated(i2h_z + h2h_z, self.gate, name=f"{self.name}z_act")
        n = activated(i2h_n + r * h2h_n, self.activation, name=f"{self.name}h_act")
        return [sym.elemwise_add((1 - z) * n, z * states[0], name=f"{self.name}out")]

    def with_gates(self, count: int) -> Callable[..., list[Symbol]]:
        """The equations that have this many gates."""
        return {1: self.elman, 3: self.gru, 4: self.lstm}[count]


def first_state(func: Callable[..., Any], name: str, info: Any, options: Any) -> Any:
    """A state from `func`, such as `sym.zeros`. A size of 0 is left to shape inference."""
    shape = {"shape": tuple(size or -1 for size in info["shape"])} if info else {}
    return func(name=name, **{**options, **(info or {}), **shape})
