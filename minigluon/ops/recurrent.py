"""The fused recurrent operator: a stack of cells, run over a whole sequence."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.types import ArrayType, Shape
from minigluon.ops.cells import ELMAN, GRU, LSTM, CellKind, Function
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import full_like
from minigluon.ops.elementwise import isnan, select
from minigluon.ops.linear import fully_connected
from minigluon.ops.shape import concatenate

MODES = {"rnn_relu": ELMAN, "rnn_tanh": ELMAN, "lstm": LSTM, "gru": GRU}


def _unpacked_types(x: ArrayType, shapes: tuple[Shape, ...]) -> tuple[ArrayType, ...]:
    for shape in shapes:
        expect_at_least("a shape", shape, 0)
    total = sum(map(math.prod, shapes))
    if x.size != total:
        raise ShapeError(f"shape {x.shape} has {x.size} values; expected {total}")
    return tuple(map(x.with_shape, shapes))


def _unpack(x: ndarray, shapes: tuple[Shape, ...]) -> tuple[ndarray, ...]:
    flat = x if x.ndim == 1 else x.flatten()
    edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return tuple(flat[a:b].reshape(shape) for (a, b), shape in zip(edges, shapes, strict=True))


def _pack(dys: Sequence[ndarray | None], ys: Sequence[ndarray], x: ndarray, **_: Any) -> Any:
    parts = [
        full_like(y, fill_value=0) if dy is None else dy for dy, y in zip(dys, ys, strict=True)
    ]
    return concatenate(*(part.flatten() for part in parts), dim=0).reshape(x.shape)


# All the values of an array, dealt out in order to arrays of the given shapes. Its gradient is one
# concatenation, where that of n slices would be the sum of n arrays as large as the whole.
unpack = Op[Arrays](
    "unpack",
    attrs={"shapes": REQUIRED},
    infer=_unpacked_types,
    formula=_unpack,
    grad=[_pack],
    outputs=lambda **attrs: len(attrs["shapes"]),
)


@dataclass(frozen=True)
class CellStack:
    """The sizes of a fused stack of cells, and the layout of its flat vector of parameters."""

    mode: str
    num_layers: int
    state_size: int
    bidirectional: bool = False
    projection_size: int | None = None

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, *MODES)
        expect_at_least("num_layers", self.num_layers, 1)
        expect_at_least("the size of the state", self.state_size, 1)
        if self.projection_size is not None:
            expect_at_least("projection_size", self.projection_size, 1)
            if self.kind is not LSTM:
                raise ArgumentError(f"projection_size is for mode 'lstm', not {self.mode!r}")

    @property
    def kind(self) -> CellKind:
        return MODES[self.mode]

    @property
    def directions(self) -> str:
        """The letters that start the parameters' names: from the left, and from the right."""
        return "lr" if self.bidirectional else "l"

    @property
    def output_size(self) -> int:
        """Of one direction."""
        return self.projection_size or self.state_size

    def state_shapes(self, batch_size: int) -> list[Shape]:
        sizes = [self.output_size, self.state_size][: self.kind.states]
        return [(self.num_layers * len(self.directions), batch_size, size) for size in sizes]

    def part_shapes(self, input_size: int) -> dict[str, Shape]:
        """The parts of the vector, in order: the weights of every cell, then their biases."""
        weights: dict[str, Shape] = {}
        biases: dict[str, Shape] = {}
        rows = self.kind.gates * self.state_size
        for layer, direction in itertools.product(range(self.num_layers), self.directions):
            cell = f"{direction}{layer}"
            columns = len(self.directions) * self.output_size if layer else input_size
            weights[f"{cell}_i2h_weight"] = (rows, columns)
            weights[f"{cell}_h2h_weight"] = (rows, self.output_size)
            if self.projection_size:
                weights[f"{cell}_h2r_weight"] = (self.projection_size, self.state_size)
            biases[f"{cell}_i2h_bias"] = biases[f"{cell}_h2h_bias"] = (rows,)
        return weights | biases

    def vector_size(self, input_size: int) -> int:
        return sum(map(math.prod, self.part_shapes(input_size).values()))

    def input_size(self, vector_size: int) -> int | None:
        """The number of input features that a vector of this size is for, if there is one."""
        fixed = self.vector_size(0)
        features, rest = divmod(vector_size - fixed, self.vector_size(1) - fixed)
        return None if rest or features < 1 else features

    def split(self, vector: ndarray, input_size: int) -> dict[str, ndarray]:
        """The parts of the vector by name."""
        found, size = vector.type.shape, self.vector_size(input_size)
        if found != (size,):
            fitting = self.input_size(vector.type.size) if len(found) == 1 else None
            if fitting:
                raise ShapeError(f"the input has {input_size} features; expected {fitting}")
            raise ShapeError(
                f"the parameters have shape {found}; expected {(size,)} for {input_size} features"
            )
        shapes = self.part_shapes(input_size)
        return dict(zip(shapes, unpack(vector, shapes=tuple(shapes.values())), strict=True))


def affine(x: ndarray, weight: ndarray, *bias: ndarray, flatten: bool = False) -> ndarray:
    """x Wᵀ + b"""
    options = {"num_hidden": weight.type.shape[0], "no_bias": not bias, "flatten": flatten}
    return fully_connected(x, weight, *bias, **options)


def time_steps(sequence: ndarray, length: int) -> list[ndarray]:
    """The `length` arrays along the first axis."""
    return list(unpack(sequence, shapes=(sequence.shape[1:],) * length))


def memory_clip(low: float | None, high: float | None, clip_nan: bool) -> Function | None:
    """What keeps an LSTM's memory within bounds; with `clip_nan`, NaN becomes `low`."""
    if low is None and high is None:
        return None
    if low is None or high is None or low > high:
        raise ArgumentError(f"the state's bounds are {low} and {high}; expected both, in order")
    return lambda c: (select(isnan(c), low, c) if clip_nan else c).clip(low, high)


def expect_sequence(shape: Shape) -> Shape:
    if len(shape) != 3 or not shape[0]:
        raise ShapeError(
            f"the sequence has shape {shape}; expected (time, batch, features), with time > 0"
        )
    return shape
