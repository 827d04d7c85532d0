"""The CPU's lowering table: for each operator with a kernel, the rule that plans its calls."""

from __future__ import annotations

from collections.abc import Callable

from minigluon.backends.cpu.conv_stencil_fusion import geometry
from minigluon.backends.cpu.kernels.attention import plan_attention
from minigluon.backends.cpu.kernels.conv_stencil import Stencil, plan_conv_stencil
from minigluon.backends.cpu.kernels.elementwise import plan_elementwise
from minigluon.backends.cpu.kernels.epilogue import DTYPES
from minigluon.backends.cpu.kernels.gather import plan_gather
from minigluon.backends.cpu.kernels.gemm import plan_gemm
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.reduction import plan_reduction
from minigluon.backends.cpu.kernels.stencil import plan_stencil
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.kernels.transpose import plan_transpose
from minigluon.backends.cpu.kernels.winograd import plan_winograd
from minigluon.backends.cpu.kernels.winograd_transform import plan_transform
from minigluon.backends.cpu.primitives import gemm
from minigluon.backends.cpu.winograd import transform
from minigluon.compiler.fused_operands import (
    Reduction,
    place_elementwise,
    place_reduction,
    program_of,
    split_around,
    split_off_anchor,
)
from minigluon.compiler.lowering import Fallback, Lowering, LoweringTable, natural_order, with_last
from minigluon.compiler.passes.attention import attention
from minigluon.compiler.passes.gather import add_rows, take_rows
from minigluon.compiler.pointwise import PointwiseProgram, pointwise_program
from minigluon.compiler.primitives import COMBINERS, assemble, fused, laid_out, windows
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.subscripts import ELLIPSIS
from minigluon.core.types import FLOAT32
from minigluon.graph.ir import Node, Value
from minigluon.ops.elementwise import copy

_Lowering = Lowering[Target, Call]


def table_for(target: Target) -> LoweringTable[Target, Call]:
    return LoweringTable(target, RULES, _plan_copy)


def _plan_copy(target: Target, source: View, destination: View) -> Call | Fallback:
    if source.dtype not in DTYPES:
        return Fallback(copy, {}, [source], [destination])
    transpose = plan_transpose(target, source, destination)
    return transpose or plan_elementwise(
        target, PointwiseProgram.identity(source.dtype), [source], [destination]
    )


def _lower_transform(lowering: _Lowering, node: Node) -> None:
    result = lowering.views[node.output] = View.allocate(node.output.type)
    lowering.steps.append(plan_transform(lowering.inputs(node)[0], result, **node.attrs))


def _lower_attention(lowering: _Lowering, node: Node) -> None:
    """Lay out the result's heads like the queries', ready to be joined."""
    inputs = lowering.inputs(node)
    order = with_last(natural_order(inputs[0].shape, inputs[:1]), len(inputs[0].shape) - 1)
    result = lowering.place(node.output, order)
    lowering.steps.append(plan_attention(lowering.target, inputs, result, **node.attrs))


def _lower_take_rows(lowering: _Lowering, node: Node) -> None:
    (table, numbers), rows = lowering.inputs(node), lowering.place(node.output, (0, 1))
    lowering.steps.append(plan_gather(table, numbers, rows, adds=False))


def _lower_add_rows(lowering: _Lowering, node: Node) -> None:
    rows, numbers, fill = lowering.inputs(node)
    table = lowering.views[node.output] = View.allocate(node.output.type)
    lowering.copy(fill, table)
    lowering.steps.append(plan_gather(table, numbers, rows, adds=True))


def _lower_fused(lowering: _Lowering, node: Node) -> None:
    """Choose the kernel by the body's anchor, a GEMM or a reduction, if it has one."""
    body = node.attrs["body"]
    anchor, nodes = split_off_anchor(body)
    if anchor is None:
        program, inputs, outputs = place_elementwise(lowering, nodes, body.outputs)
        lowering.steps.append(plan_elementwise(lowering.target, program, inputs, outputs))
    elif any(each.op is windows for each in nodes):
        _lower_conv_stencil(lowering, anchor, nodes, body.outputs)
    elif anchor.op in COMBINERS:
        _lower_reduction(lowering, place_reduction(lowering, anchor, nodes, body.outputs))
    else:
        _lower_gemm(lowering, anchor, nodes, body.outputs)


RULES: dict[AnyOp, Callable[[_Lowering, Node], None]] = {
    fused: _lower_fused,
    transform: _lower_transform,
    attention: _lower_attention,
    take_rows: _lower_take_rows,
    add_rows: _lower_add_rows,
}


def _lower_gemm(lowering: _Lowering, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
    operands, epilogue = program_of(lowering, [anchor.output], nodes, results)
    attrs, roles = anchor.attrs, anchor.attrs.get("roles", "rcrr")
    column = roles.index("c")
    # Groups lie next to their columns, so that the two merge into channels without a copy.
    last = [column - 1, column] if "rbc" in roles else [column]
    outputs = [lowering.place(value, with_last(range(len(roles)), *last)) for value in results]
    a, panels = _gemm_operands(lowering, anchor)
    if anchor.op is gemm:
        call = plan_gemm(lowering.target, epilogue, roles, a, panels, operands, outputs)
    else:
        arrays = a, panels, operands, outputs
        call = plan_winograd(
            lowering.target,
            epilogue,
            attrs["plan"],
            *arrays,
            attrs["transformed"],
            attrs["checks_range"],
        )
    lowering.steps.append(call)


def _gemm_operands(lowering: _Lowering, anchor: Node) -> tuple[View, View]:
    """The GEMM's operands, with a dense last axis in `a` where the kernel loads it whole.

    That is for words of small numbers, and Winograd's channels. The passes have made it dense,
    unless the data is a constant: those are kept row-major.
    """
    a, panels = (lowering.views[value] for value in anchor.inputs)
    takes_any_strides = anchor.op is gemm and a.dtype == FLOAT32
    return a if takes_any_strides else lowering.laid_out(a, len(a.shape) - 1), panels


def _lower_conv_stencil(
    lowering: _Lowering, anchor: Node, nodes: list[Node], results: list[Value]
) -> None:
    between = [node for node in nodes if node.op in (assemble, laid_out, windows)]
    image, views = between[0].inputs[-1], between[-1].output
    operands, program = program_of(
        lowering, [anchor.output], nodes[: nodes.index(between[0])], [image]
    )
    rest = nodes[nodes.index(between[-1]) + 1 :]
    (total,) = (node for node in rest if node.op in COMBINERS)
    early, late = split_around(total, rest)
    loaded, prologue = pointwise_program([], early, total.inputs)
    others, epilogue = program_of(lowering, [total.output], late, results)
    outputs = [lowering.place(value, (0, 2, 3, 1)) for value in results]
    arrays = [None if value is views else lowering.views[value] for value in loaded]
    arrays += [
        view.broadcast_to(outputs[0].shape)[ELLIPSIS, None, None] for view in (*others, *outputs)
    ]
    # Without padding, no value of the fill is ever read.
    fill = (
        lowering.views[between[0].inputs[0]]
        if between[0].op is assemble
        else View.allocate(image.type.with_shape(()))
    )
    inputs = [*_gemm_operands(lowering, anchor), *operands]
    stencil = Stencil(prologue, COMBINERS[total.op], epilogue, arrays)
    lowering.steps.append(
        plan_conv_stencil(lowering.target, program, inputs, fill, geometry(between), stencil)
    )


def _lower_reduction(lowering: _Lowering, own: Reduction) -> None:
    target, after = lowering.target, [*own.others, *own.outputs]
    before = target, own.prologue, own.inputs
    if call := plan_stencil(*before, own.combine, own.epilogue, after, own.leader):
        lowering.steps.append(call)
        return
    total = own.outputs[0]
    if own.epilogue.instructions:
        total = View.allocate(total.type.with_dtype(own.leader.dtype), own.order)
    lowering.steps += plan_reduction(*before, [*own.stored, total], own.combine, own.leader)
    if own.epilogue.instructions:
        inputs = [total, *own.others]
        lowering.steps.append(plan_elementwise(target, own.epilogue, inputs, own.outputs))
