"""Fused pointwise operators as a straight-line program: the body of a kernel, or its epilogue."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minigluon.backends.cpu.kernels.builder import Reg, Type
from minigluon.backends.cpu.kernels.epilogue import emit
from minigluon.backends.cpu.kernels.kernel import Axis
from minigluon.core.types import (
    DType,
)
from minigluon.graph.ir import Node, Value


class Stage(NamedTuple):
    name: str
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Stages:
    """A straight-line program. Its values are numbered: the inputs first, then each stage's."""

    inputs: tuple[DType, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def identity(dtype: DType) -> Stages:
        return Stages((dtype,), (), (0,))

    def emit(self, inputs: Sequence[Reg]) -> list[Reg]:
        values = list(inputs)
        for name, operands, dtype in self.stages:
            values.append(emit(name, dtype, *(values[index] for index in operands)))
        return [values[index] for index in self.outputs]

    def apply_to_each(
        self,
        totals: Sequence[Reg],
        places: Sequence[Sequence[Reg]],
        vector: Axis,
        lanes: int,
        skipped: int,
    ) -> None:
        """With each total as the first input, load the others and store the outputs.

        A place has their addresses, after `skipped` others. What has the same address in all
        places is loaded once.
        """
        load = functools.cache(Reg.gather)
        kinds = [Type(dtype, lanes) for dtype in self.inputs[1:]]
        for total, place in zip(totals, places, strict=True):
            arrays = list(zip(place, vector.strides, strict=True))[skipped:]
            inputs = [load(at, kind, step) for (at, step), kind in zip(arrays, kinds, strict=False)]
            results = self.emit([total, *inputs])
            for (at, step), result in zip(arrays[len(kinds) :], results, strict=True):
                at.scatter(result, step)


def stages_of(
    given: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
) -> tuple[list[Value], Stages]:
    """What elementwise nodes load, besides the `given` values, and their program."""
    made = [node.output for node in nodes]
    used = dict.fromkeys([*(value for node in nodes for value in node.inputs), *results])
    loaded = [value for value in used if value not in made and value not in given]
    number = {value: index for index, value in enumerate([*given, *loaded, *made])}.__getitem__
    program = Stages(
        tuple(value.type.dtype for value in (*given, *loaded)),
        tuple(Stage(n.op.name, tuple(map(number, n.inputs)), n.output.type.dtype) for n in nodes),
        tuple(map(number, results)),
    )
    return loaded, program
