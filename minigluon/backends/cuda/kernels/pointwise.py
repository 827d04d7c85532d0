"""Pointwise programs on a GPU: the CPU's emitter, but for what the card has instructions for."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.kernels.builder import Number, Reg
from minigluon.backends.cuda.kernels.kernel import load, store
from minigluon.backends.cuda.primitives import binade
from minigluon.compiler import primitives
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.core.op import AnyOp
from minigluon.core.types import FLOAT16, FLOAT32, INT32, DType

_EXPONENT_BITS = 0x7F800000


def can_emit(op: AnyOp, operands: Sequence[DType], result: DType) -> bool:
    """Whether the operator has code for these dtypes."""
    return op is binade or epilogue.can_emit(op, operands, result)


def _emit(op: AnyOp, dtype: DType, *operands: Reg) -> Reg:
    if op is binade:
        return (operands[0].bits_as(INT32) & _EXPONENT_BITS).bits_as(FLOAT32)
    if FLOAT16 in (dtype, operands[0].dtype):
        return operands[0].to(dtype)
    if op is primitives.round_to:  # the CPU's way to an integer is an instruction of its own
        return epilogue.emit(op, FLOAT32, *operands).to(INT32).to(dtype)
    return epilogue.emit(op, dtype, *operands)


def run_program(
    program: PointwiseProgram,
    given: Sequence[Reg],
    arrays: Sequence[tuple[Reg, Number]],
    lanes: int,
) -> list[Reg]:
    """Emit a program on `given` and then on `arrays`, each an address and its lanes' step.

    Its first outputs are stored in the arrays that remain. Return the others.
    """
    dtypes = program.inputs[len(given) :]
    pairs = zip(arrays, dtypes, strict=False)
    loaded = [load(at, dtype, lanes, step) for (at, step), dtype in pairs]
    results = epilogue.emit_program(program, [*given, *loaded], _emit)
    for (at, step), result in zip(arrays[len(dtypes) :], results, strict=False):
        store(at, result, step)
    return results[len(arrays) - len(dtypes) :]
