"""The shapes of parameters, from the operators that use them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from minigluon.compat.v1.mode import handed_out
from minigluon.compat.v1.parameter import Parameter
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.types import ArrayType, Shape
from minigluon.graph.ir import Value
from minigluon.graph.tracer import Trace
from minigluon.nn.block import Block

_SAME_SHAPES = ("add", "subtract", "multiply", "divide")


class _Settled(Exception):
    """The rest of the computation has nothing to add."""


class _ShapeTrace(Trace):
    """A parameter without values stands in with a made-up type, until an operator gives it one."""

    for_types = True

    def __init__(self, wanted: Sequence[Any]) -> None:
        super().__init__()
        self._wanted = wanted
        self._open: dict[Value, Parameter] = {}

    def stand_for(self, param: Parameter) -> Any:
        if param._arrays:
            return None
        array = self.input(ArrayType(tuple(max(n, 1) for n in param.shape or (1,)), param.dtype))
        if not param.has_shape:
            self._open[self.value_of(array)] = param
        return handed_out(array)

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        values = [self.value_of(array) for array in inputs]
        for value, shape in self._implied(op, values, attrs):
            if (param := self._open.pop(value, None)) is not None:
                param.shape, value.known_type = shape, ArrayType(shape, param.dtype)
        if all(param.has_shape for param in self._wanted):
            raise _Settled
        for value in values if op.infer else ():  # a formula may still lead to a weight's operator
            if value in self._open:
                raise unknown_shape(self._open[value], f"{op.name} does not settle it")
        return super().apply(op, inputs, attrs)

    def _implied(self, op: AnyOp, values: list[Value], attrs: Attrs) -> list[tuple[Value, Shape]]:
        known = [value.type.shape for value in values if value not in self._open]
        if len(known) in (0, len(values)):
            return []
        if op.weights is not None and values[0] not in self._open:
            return list(zip(values[1:], op.weights(known[0], **attrs), strict=False))
        return [(value, known[0]) for value in values if op.name in _SAME_SHAPES]


def unknown_shape(param: Any, reason: str) -> ShapeError:
    return ShapeError(
        f"parameter '{param.name}' has shape {param.shape}, and {reason}; give all its sizes"
    )


def infer(block: Block, args: Sequence[Any], wanted: Sequence[Any]) -> None:
    """Run `block` on the types of `args`, just until the `wanted` parameters have their shapes."""
    trace = _ShapeTrace(wanted)
    arrays, structure = tree.flatten(args)
    inputs = tree.unflatten(structure, [trace.input(x.type, device=x.device) for x in arrays])
    with suppress(_Settled), trace.plain():
        block.forward(*handed_out(inputs))
    for param in wanted:
        if not param.has_shape:
            raise unknown_shape(param, "no operator uses it")
