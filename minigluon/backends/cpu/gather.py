"""The lowerings of subscripts with index arrays, and the rule that adds in place through one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.backends.cpu.kernels.elementwise import plan_clearing, plan_elementwise
from minigluon.backends.cpu.kernels.gather import plan_gather, selection_order
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.lowering import Lowering
from minigluon.compiler.pointwise import Instruction, PointwiseProgram
from minigluon.compiler.primitives import internal_op, required
from minigluon.compiler.view import View
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.sizes import hint, same
from minigluon.core.types import BOOL, FLOAT16, FLOAT32, FLOAT64, Data
from minigluon.graph.ir import Node
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import indexing
from minigluon.ops.elementwise import add, cast

_Lowering = Lowering[Target, Call]
_SHORT_SUM = 64  # terms for each element of a scatter-add's result, on average


def _add_at(x: Data, *operands: Data, **attrs: Any) -> Any:
    assert indexing.unslice.compute is not None
    return x + indexing.unslice.compute(*operands, shape=x.shape, **attrs)


add_at = internal_op(
    "add_at", attrs=required("subscript"), infer=lambda x, *_, subscript: x, compute=_add_at
)


def _can_index(node: Node, first: int) -> bool:
    """Whether a node has index arrays from input `first` on, no mask, and no empty array."""
    dtypes = {value.type.dtype for value in node.inputs[first:]}
    is_empty = not all(value.type.size for value in (*node.inputs, node.output))
    return bool(dtypes) and dtypes.isdisjoint((BOOL, FLOAT16)) and not is_empty


def _converted(lowering: _Lowering, source: View, result: View) -> None:
    program = PointwiseProgram((source.dtype,), (Instruction(cast, (0,), result.dtype),), (1,))
    lowering.steps.append(plan_elementwise(lowering.target, program, [source], [result]))


def _lower_gather(lowering: _Lowering, node: Node) -> None:
    if not _can_index(node, 1):
        lowering.add_fallback(node)
        return
    (table, *positions), subscript = lowering.inputs(node), node.attrs["subscript"]
    result = lowering.place(node.output, selection_order(table, subscript, positions))
    lowering.steps.append(plan_gather("read", table, subscript, positions, result))


def _lower_scatter(lowering: _Lowering, node: Node) -> None:
    if not _can_index(node, 2):
        lowering.add_write(node)
        return
    table, values, *positions = lowering.overwritten(node)
    lowering.steps.append(plan_gather("write", table, node.attrs["subscript"], positions, values))


def _lower_scatter_add(lowering: _Lowering, node: Node) -> None:
    """Many terms for few elements are summed in float64, as in the reference."""
    kind = node.output.type
    if not _can_index(node, 1) or kind.dtype in (BOOL, FLOAT16):
        lowering.add_fallback(node)
        return
    values, *positions = lowering.inputs(node)
    result = table = lowering.views[node.output] = View.allocate(kind)
    if kind.dtype == FLOAT32 and hint(values.size) > _SHORT_SUM * hint(kind.size):
        table = View.allocate(kind.with_dtype(FLOAT64))
    lowering.steps.append(plan_clearing(table))
    lowering.steps.append(plan_gather("add", table, node.attrs["subscript"], positions, values))
    if table is not result:
        _converted(lowering, table, result)


@rule(add)
def add_in_place(match: Match) -> ndarray | None:
    """Add a few rows onto the other operand, and not onto zeros first."""
    kind = match.node.output.type
    if kind.dtype not in (FLOAT32, FLOAT64) or not all(same(x.type, kind) for x in match.inputs):
        return None
    for position in (1, 0):
        spread = match.source(position, indexing.unslice)
        if spread and _can_index(spread.node, 1) and hint(spread.inputs[0].size) <= hint(kind.size):
            total = match.inputs[1 - position]
            return add_at(total, *spread.inputs, subscript=spread.attrs["subscript"])
    return None


def _lower_add_at(lowering: _Lowering, node: Node) -> None:
    table, values, *positions = lowering.overwritten(node)
    lowering.steps.append(plan_gather("add", table, node.attrs["subscript"], positions, values))


RULES = [add_in_place]
LOWERINGS: dict[AnyOp, Callable[[_Lowering, Node], None]] = {
    indexing.gather: _lower_gather,
    indexing.scatter: _lower_scatter,
    indexing.unslice: _lower_scatter_add,
    add_at: _lower_add_at,
}
