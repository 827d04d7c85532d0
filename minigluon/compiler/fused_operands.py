"""The programs and arrays of a `fused` node's kernel, for a back end's lowering rules."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from minigluon.compiler.lowering import Lowering, Order, natural_order
from minigluon.compiler.pointwise import PointwiseProgram, pointwise_program
from minigluon.compiler.primitives import COMBINERS
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp, Trait
from minigluon.core.sizes import same
from minigluon.core.types import normalize_axes
from minigluon.graph.ir import Graph, Node, Value


def split_off_anchor(body: Graph) -> tuple[Node | None, list[Node]]:
    """Return a body's GEMM or reduction, if it has one, and its other nodes."""
    anchor = next((n for n in body.nodes if Trait.GEMM in n.op.traits or n.op in COMBINERS), None)
    return anchor, [node for node in body.nodes if node is not anchor]


def program_of(
    lowering: Lowering[Any, Any], given: list[Value], nodes: list[Node], results: list[Value]
) -> tuple[list[View], PointwiseProgram]:
    """Like `pointwise_program`, with the views of what it loads."""
    loaded, program = pointwise_program(given, nodes, results)
    return [lowering.views[value] for value in loaded], program


def place_elementwise(
    lowering: Lowering[Any, Any], nodes: list[Node], results: list[Value]
) -> tuple[PointwiseProgram, list[View], list[View]]:
    """Place the results of pointwise nodes. Return their program, its inputs and its outputs."""
    operands, program = program_of(lowering, [], nodes, results)
    order = natural_order(results[0].type.shape, operands)
    return program, operands, [lowering.place(value, order) for value in results]


def split_around(reduction: Node, nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    """Split nodes into a reduction's prologue (those of its operand's shape) and its epilogue."""
    early = [node for node in nodes if same(node.output.type.shape, reduction.inputs[0].type.shape)]
    return early, [node for node in nodes if node not in early and node is not reduction]


class Reduction(NamedTuple):
    """A reduction between two pointwise programs. All its views have the rank of `leader`.

    Attributes:
        prologue: Gives the `stored` values, then the one that is reduced.
        leader: Has the shape of the prologue, in the order in which its arrays lie.
        reduced: The axes of `leader` that are reduced. They have size 1 in `others` and `outputs`.
        epilogue: Takes the total, then the `others`.
    """

    prologue: PointwiseProgram
    inputs: list[View]
    stored: list[View]
    leader: View
    order: Order
    combine: AnyOp
    reduced: tuple[int, ...]
    epilogue: PointwiseProgram
    others: list[View]
    outputs: list[View]


def place_reduction(
    lowering: Lowering[Any, Any], anchor: Node, nodes: list[Node], results: list[Value]
) -> Reduction:
    """Place the results of a reduction, and of the pointwise nodes around it."""
    source = anchor.inputs[0].type
    early, late = split_around(anchor, nodes)
    kept = [value for value in results if any(value is node.output for node in early)]
    results = [value for value in results if value not in kept]
    operands, prologue = program_of(lowering, [], early, [*kept, anchor.inputs[0]])
    others, epilogue = program_of(lowering, [anchor.output], late, results)

    order = natural_order(source.shape, operands)
    reduced = normalize_axes(anchor.attrs["axis"], source.ndim)
    axes = [n for n in range(source.ndim) if anchor.attrs["keepdims"] or n not in reduced]
    result_order = [axes.index(axis) for axis in order if axis in axes]
    outputs = [lowering.place(value, result_order) for value in results]

    def widened(view: View) -> View:
        strides = dict(zip(axes, view.broadcast_to(outputs[0].shape).strides, strict=True))
        shape = tuple(1 if n in reduced else size for n, size in enumerate(source.shape))
        return replace(
            view, shape=shape, strides=tuple(strides.get(n, 0) for n in range(len(shape)))
        )

    return Reduction(
        prologue=prologue,
        inputs=operands,
        stored=[lowering.place(value, order) for value in kept],
        leader=View.allocate(source, order),
        order=order,
        combine=COMBINERS[anchor.op],
        reduced=reduced,
        epilogue=epilogue,
        others=[*map(widened, others)],
        outputs=[*map(widened, outputs)],
    )
