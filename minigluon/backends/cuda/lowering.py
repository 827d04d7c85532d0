"""A GPU's lowering table: for each operator with a kernel or a library call, its steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from minigluon.backends.cuda.kernels.elementwise import plan_copy, plan_elementwise
from minigluon.backends.cuda.kernels.kernel import Launch
from minigluon.backends.cuda.kernels.random_key import NEXT_KEY
from minigluon.backends.cuda.kernels.reduction import plan_reduction
from minigluon.backends.cuda.kernels.rows import plan_rows
from minigluon.backends.cuda.nvidia import Convolution, Matmul, Matrix
from minigluon.backends.cuda.primitives import IN_CUDNN, combine_rows, product, take_rows
from minigluon.compiler.fused_operands import place_elementwise, place_reduction, split_off_anchor
from minigluon.compiler.lowering import Lowering, LoweringTable
from minigluon.compiler.primitives import fused
from minigluon.compiler.view import View
from minigluon.core.sizes import same
from minigluon.graph.ir import Node
from minigluon.graph.tracer import next_key
from minigluon.ops import convolution, window


@dataclass(frozen=True)
class Call:
    """A task for the card, which gets the addresses of these views."""

    task: Launch | Matmul | Convolution
    views: Sequence[View]
    is_elementwise: bool = False


_Lowering = Lowering[None, Call]


def _plan_copy(_: None, source: View, destination: View) -> Call:
    return Call(plan_copy(source, destination), [source, destination], is_elementwise=True)


def _lower_fused(lowering: _Lowering, node: Node) -> None:
    body = node.attrs["body"]
    anchor, nodes = split_off_anchor(body)
    if anchor is None:
        program, inputs, outputs = place_elementwise(lowering, nodes, body.outputs)
        launch = plan_elementwise(program, inputs, outputs)
        lowering.steps.append(Call(launch, [*inputs, *outputs], is_elementwise=True))
    else:
        planned = plan_reduction(place_reduction(lowering, anchor, nodes, body.outputs))
        lowering.steps += [Call(launch, views) for launch, views in planned]


def _lower_take_rows(lowering: _Lowering, node: Node) -> None:
    rows = lowering.place(node.output, range(node.output.type.ndim))
    views = [*lowering.inputs(node), rows]
    lowering.steps.append(Call(plan_rows(views[0], views[1], rows, None), views))


def _lower_combine_rows(lowering: _Lowering, node: Node) -> None:
    rows, numbers, fill = lowering.inputs(node)
    table = lowering.views[node.output] = View.allocate(node.output.type)
    lowering.copy(fill, table)
    launch = plan_rows(table, numbers, rows, node.attrs["combine"])
    lowering.steps.append(Call(launch, [table, numbers, rows]))


def _lower_next_key(lowering: _Lowering, node: Node) -> None:
    counter = lowering.laid_out(lowering.inputs(node)[0])
    lowering.views |= {value: View.allocate(value.type) for value in node.outputs}
    lowering.steps.append(Call(NEXT_KEY, [counter, *(lowering.views[x] for x in node.outputs)]))


def _as_matrix(view: View) -> Matrix | None:
    """Say how cuBLAS can read a view, if it can."""
    unit = view.dtype.itemsize
    batch = replace(view, shape=view.shape[:-2], strides=view.strides[:-2])
    if (flat := batch.reshaped((batch.size,))) is None or flat.strides[0] < 0:
        return None
    axes = [*zip(view.shape[-2:], view.strides[-2:], strict=True)]
    for is_column_major in (False, True):
        (lines, leading), (length, step) = axes[::-1] if is_column_major else axes
        leading = length * unit if same(lines, 1) else leading
        if (same(length, 1) or same(step, unit)) and leading >= length * unit:
            return Matrix(is_column_major, leading // unit, flat.strides[0] // unit)
    return None


def _lower_product(lowering: _Lowering, node: Node) -> None:
    a, b = (x if _as_matrix(x) else lowering.laid_out(x) for x in lowering.inputs(node))
    y = lowering.views[node.output] = View.allocate(node.output.type)
    matrices = tuple(matrix for x in (a, b, y) if (matrix := _as_matrix(x)))
    sizes = math.prod(y.shape[:-2]), a.shape[-2], a.shape[-1], y.shape[-1]
    lowering.steps.append(Call(Matmul(*sizes, matrices, a.dtype, node.attrs["tf32"]), [a, b, y]))


# Which of x, w and y each operator's result is, and then its two inputs.
_ROLES = {
    IN_CUDNN[convolution.convolution]: "yxw",
    IN_CUDNN[convolution.convolution_data_grad]: "xyw",
    IN_CUDNN[convolution.convolution_weight_grad]: "wyx",
}


def _lower_convolution(lowering: _Lowering, node: Node) -> None:
    ndim, roles = node.output.type.ndim, _ROLES[node.op]
    order = 0, *range(2, ndim), 1

    def dense(view: View) -> View:
        fits = view.has_strides(View.allocate(view.type, order).strides)
        return view if fits else lowering.copied(view, order)

    result = lowering.views[node.output] = View.allocate(node.output.type, order)
    named = dict(zip(roles, (result, *map(dense, lowering.inputs(node))), strict=True))
    views = [named[role] for role in "xwy"]
    geometry = (node.attrs[name] for name in ("kernel", "stride", "pad", "dilate"))
    _, stride, pad, dilate = window.geometry(views[0].shape, *geometry)
    flat = ndim == 3
    spec = Convolution(  # with a second axis if it is `flat`, as cuDNN needs two
        result=roles[0],
        shapes=tuple(view.shape + (1,) * flat for view in views),
        stride=stride + (1,) * flat,
        pad=pad + (0,) * flat,
        dilate=dilate + (1,) * flat,
        dtype=result.dtype,
    )
    lowering.steps.append(Call(spec, views))


TABLE: LoweringTable[None, Call] = LoweringTable(
    target=None,
    rules={
        fused: _lower_fused,
        take_rows: _lower_take_rows,
        combine_rows: _lower_combine_rows,
        next_key: _lower_next_key,
        product: _lower_product,
        **dict.fromkeys(_ROLES, _lower_convolution),
    },
    plan_copy=_plan_copy,
)
