"""Pointwise programs: fused operators as the body of an elementwise kernel, or as an epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minigluon.core.op import AnyOp
from minigluon.core.types import DType
from minigluon.graph.ir import Node, Value


class Instruction(NamedTuple):
    op: AnyOp
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class PointwiseProgram:
    """A straight-line program. Values are numbered: the inputs, then each instruction's result."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def identity(dtype: DType) -> PointwiseProgram:
        return PointwiseProgram((dtype,), (), (0,))


def pointwise_program(
    given: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
) -> tuple[list[Value], PointwiseProgram]:
    """Build the program of pointwise nodes. Return what it loads besides `given`, and itself."""
    made = [node.output for node in nodes]
    used = dict.fromkeys([*(value for node in nodes for value in node.inputs), *results])
    loaded = [value for value in used if value not in made and value not in given]
    number = {value: index for index, value in enumerate([*given, *loaded, *made])}.__getitem__
    program = PointwiseProgram(
        tuple(value.type.dtype for value in (*given, *loaded)),
        tuple(Instruction(n.op, tuple(map(number, n.inputs)), n.output.type.dtype) for n in nodes),
        tuple(map(number, results)),
    )
    return loaded, program
