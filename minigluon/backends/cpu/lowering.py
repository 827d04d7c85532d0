"""The CPU's lowering table: for each operator with a kernel, the rule that plans its calls."""

from __future__ import annotations

from collections.abc import Callable

from minigluon.backends.cpu import gather, irregular
from minigluon.backends.cpu.conv_stencil_fusion import geometry
from minigluon.backends.cpu.kernels.attention import plan_attention
from minigluon.backends.cpu.kernels.conv_stencil import Stencil, plan_conv_stencil
from minigluon.backends.cpu.kernels.elementwise import plan_clearing, plan_elementwise
from minigluon.backends.cpu.kernels.gemm import plan_gemm
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.overlap_add import plan_overlap_add
from minigluon.backends.cpu.kernels.random_bits import KeyKernel
from minigluon.backends.cpu.kernels.reduction import plan_reduction
from minigluon.backends.cpu.kernels.scan import plan_scan
from minigluon.backends.cpu.kernels.stencil import plan_stencil
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.kernels.transpose import plan_transpose
from minigluon.backends.cpu.kernels.winograd import plan_winograd
from minigluon.backends.cpu.kernels.winograd_transform import plan_transform
from minigluon.backends.cpu.overlap_add import overlap_add
from minigluon.backends.cpu.primitives import gemm
from minigluon.backends.cpu.weight_only import widening_gemm
from minigluon.backends.cpu.winograd import transform
from minigluon.compiler.fused_operands import (
    Reduction,
    place_elementwise,
    place_reduction,
    program_of,
    split_around,
    split_off_anchor,
)
from minigluon.compiler.lowering import Lowering, LoweringTable, natural_order, with_last
from minigluon.compiler.passes.attention.program import attention
from minigluon.compiler.pointwise import PointwiseProgram, pointwise_program
from minigluon.compiler.primitives import COMBINERS, assemble, fused, laid_out, windows
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.subscripts import ELLIPSIS
from minigluon.core.types import BOOL, FLOAT16, normalize_axis
from minigluon.graph.ir import Node, Value
from minigluon.graph.tracer import next_key
from minigluon.ops import reduction
from minigluon.ops.elementwise import add, multiply

_Lowering = Lowering[Target, Call]
_SCANS = {reduction.cumsum: add, reduction.cumprod: multiply}


def table_for(target: Target) -> LoweringTable[Target, Call]:
    return LoweringTable(target, RULES, _plan_copy)


def _plan_copy(target: Target, source: View, destination: View) -> Call:
    transpose = plan_transpose(target, source, destination)
    return transpose or plan_elementwise(
        target, PointwiseProgram.identity(source.dtype), [source], [destination]
    )


def _lower_transform(lowering: _Lowering, node: Node) -> None:
    result = lowering.views[node.output] = View.allocate(node.output.type)
    lowering.steps.append(plan_transform(lowering.inputs(node)[0], result, **node.attrs))


def _lower_attention(lowering: _Lowering, node: Node) -> None:
    """Lay out the results' heads like the queries' or the keys', ready to be joined."""
    inputs, program, results = lowering.inputs(node), node.attrs["program"], []
    for value, is_summed in zip(node.outputs, program.sums_queries, strict=True):
        like = inputs[is_summed]
        order = with_last(natural_order(like.shape, [like]), len(like.shape) - 1)
        if is_summed:
            lowering.views[value] = View.allocate(value.type, order)
            lowering.steps.append(plan_clearing(lowering.views[value]))
        results.append(lowering.views[value] if is_summed else lowering.place(value, order))
    lowering.steps.append(plan_attention(lowering.target, inputs, results, program))


def _lower_scan(lowering: _Lowering, node: Node) -> None:
    (source,), axis, kind = lowering.inputs(node), node.attrs["axis"], node.output.type
    if axis is None or source.dtype != kind.dtype or kind.dtype in (BOOL, FLOAT16) or not kind.size:
        lowering.add_fallback(node)
        return
    result = lowering.place(node.output, natural_order(source.shape, [source]))
    axis = normalize_axis(axis, kind.ndim)
    lowering.steps.append(plan_scan(lowering.target, _SCANS[node.op], source, result, axis))


def _lower_overlap_add(lowering: _Lowering, node: Node) -> None:
    attrs, ndim = node.attrs, node.output.type.ndim
    image = range(ndim - len(attrs["stride"]), ndim)
    order = [0, *image, *range(1, image.start)] if attrs["channels_last"] else None
    result = lowering.views[node.output] = View.allocate(node.output.type, order)
    steps = attrs["stride"], attrs["dilate"]
    call = plan_overlap_add(lowering.target, lowering.inputs(node), result, *steps)
    lowering.steps += [plan_clearing(result), call]


def _lower_next_key(lowering: _Lowering, node: Node) -> None:
    counter = lowering.laid_out(lowering.inputs(node)[0])
    lowering.views |= {value: View.allocate(value.type) for value in node.outputs}
    results = [lowering.views[value] for value in node.outputs]
    lowering.steps.append(Call(KeyKernel(), [counter, *results], (), 1, 0))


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
    next_key: _lower_next_key,
    overlap_add: _lower_overlap_add,
    **gather.LOWERINGS,
    **irregular.LOWERINGS,
    **dict.fromkeys(_SCANS, _lower_scan),
}


def _lower_gemm(lowering: _Lowering, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
    operands, epilogue = program_of(lowering, [anchor.output], nodes, results)
    attrs, roles = anchor.attrs, anchor.attrs.get("roles", "rcrr")
    column = roles.index("c")
    # Groups lie next to their columns, so that the two merge into channels without a copy.
    last = [column - 1, column] if "rbc" in roles else [column]
    outputs = [lowering.place(value, with_last(range(len(roles)), *last)) for value in results]
    a, panels = _gemm_operands(lowering, anchor)
    if anchor.op in (gemm, widening_gemm):
        target = lowering.target.for_dtype(a.dtype)
        call = plan_gemm(target, epilogue, roles, a, panels, operands, outputs)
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
    takes_any_strides = anchor.op is gemm and a.dtype.kind == "f"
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
    target = lowering.target.for_dtype(inputs[0].dtype)
    lowering.steps.append(
        plan_conv_stencil(target, program, inputs, fill, geometry(between), stencil)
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
