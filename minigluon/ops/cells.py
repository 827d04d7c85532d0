"""The equations of recurrent cells, which the cell layers and the fused operator share.

Each takes two terms, i2h = W x + b of the input and h2h = U h + b' of the state, in which the
gates lie side by side along `axis`. It returns the next states, of which the first is the output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from minigluon.core.array import ndarray
from minigluon.ops.activation import sigmoid
from minigluon.ops.elementwise import tanh
from minigluon.ops.shape import split

Function: TypeAlias = Callable[[ndarray], ndarray]


class StepOptions(NamedTuple):
    """What the variants of a cell differ in."""

    activation: Function = tanh
    gate: Function = sigmoid
    axis: int = -1
    clip: Function | None = None  # of an LSTM's memory


def elman_step(
    i2h: ndarray, h2h: ndarray, states: Sequence[ndarray], options: StepOptions
) -> list[ndarray]:
    """h' = tanh(i2h + h2h)"""
    return [options.activation(i2h + h2h)]


def lstm_step(
    i2h: ndarray, h2h: ndarray, states: Sequence[ndarray], options: StepOptions
) -> list[ndarray]:
    """c' = σ(f) c + σ(i) tanh(g) and h' = σ(o) tanh(c'), where (i, f, g, o) = i2h + h2h."""
    i, f, g, o = split(i2h + h2h, axis=options.axis, sections=4)
    c = options.gate(f) * states[1] + options.gate(i) * options.activation(g)
    c = options.clip(c) if options.clip else c
    return [options.gate(o) * options.activation(c), c]


def gru_step(
    i2h: ndarray, h2h: ndarray, states: Sequence[ndarray], options: StepOptions
) -> list[ndarray]:
    """h' = (1 - z) n + z h, where r and z are σ(i2h + h2h) and n is tanh(i2h + r h2h)."""
    i2h_r, i2h_z, i2h_n = split(i2h, axis=options.axis, sections=3)
    h2h_r, h2h_z, h2h_n = split(h2h, axis=options.axis, sections=3)
    r, z = options.gate(i2h_r + h2h_r), options.gate(i2h_z + h2h_z)
    n = options.activation(i2h_n + r * h2h_n)
    return [(1 - z) * n + z * states[0]]


class CellKind(NamedTuple):
    """A cell's equations, with the number of gates that they take and of states that they keep."""

    step: Callable[[ndarray, ndarray, Sequence[ndarray], StepOptions], list[ndarray]]
    gates: int
    states: int


ELMAN = CellKind(elman_step, gates=1, states=1)
LSTM = CellKind(lstm_step, gates=4, states=2)
GRU = CellKind(gru_step, gates=3, states=1)
