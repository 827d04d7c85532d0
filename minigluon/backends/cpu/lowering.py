"""From a graph of kernels to steps: each value gets strides and a buffer, each kernel a call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from minigluon.backends.cpu.conv_stencil_fusion import geometry
from minigluon.backends.cpu.kernels.attention import plan_attention
from minigluon.backends.cpu.kernels.conv_stencil import Stencil, plan_banded
from minigluon.backends.cpu.kernels.elementwise import plan_map
from minigluon.backends.cpu.kernels.epilogue import DTYPES
from minigluon.backends.cpu.kernels.gather import plan_rows
from minigluon.backends.cpu.kernels.gemm import plan_product
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.reduction import plan_reduction
from minigluon.backends.cpu.kernels.stencil import plan_stencil
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.kernels.transpose import plan_transposition
from minigluon.backends.cpu.kernels.winograd import plan_winograd
from minigluon.backends.cpu.kernels.winograd_transform import plan_transform
from minigluon.backends.cpu.primitives import product
from minigluon.backends.cpu.winograd import transform
from minigluon.compiler.lowering import (
    _SCATTERED,
    NumPyStep,
    Order,
    _gaps,
    _with_last,
    natural_order,
)
from minigluon.compiler.passes.attention import attention
from minigluon.compiler.passes.fusion import PRODUCTS
from minigluon.compiler.passes.gather import add_rows, take_rows
from minigluon.compiler.pointwise import Stages, stages_of
from minigluon.compiler.primitives import COMBINERS, assemble, fused, laid_out, windows
from minigluon.compiler.view import View
from minigluon.core.subscripts import decode
from minigluon.core.types import FLOAT32, normalize_axes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import copy


def lower(
    graph: Graph, inputs: Sequence[View], target: Target
) -> tuple[list[tuple[Node, Call | NumPyStep]], list[View]]:
    """The steps with their nodes, and the outputs, each of which has a buffer of its own."""
    lowering = _Lowering(graph, inputs, target)
    origins: list[Node] = []
    for node in graph.nodes:
        lowering.add(node)
        origins += [node] * (len(lowering.steps) - len(origins))
    taken, outputs = {view.buffer for view in inputs}, []
    for value in graph.outputs:
        view = lowering.views[value]
        if view.buffer in taken or not view.is_plain:
            view = lowering.copied(view, natural_order(view.shape, [view]))
            origins += [Node(copy, (value,), {}, (value,))] * (len(lowering.steps) - len(origins))
        taken.add(view.buffer)
        outputs.append(view)
    return list(zip(origins, lowering.steps, strict=True)), outputs


def copy_step(target: Target, source: View, destination: View) -> Call | NumPyStep:
    if source.dtype not in DTYPES:
        return NumPyStep(copy, {}, [source], [destination])
    turning = plan_transposition(target, source, destination)
    return turning or plan_map(target, Stages.identity(source.dtype), [source], [destination])


class _Lowering:
    def __init__(self, graph: Graph, inputs: Sequence[View], target: Target) -> None:
        self.target = target
        self.steps: list[Call | NumPyStep] = []
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        # The first `assemble` that each value is a piece of, and the number of its region there.
        self.homes: dict[Value, tuple[Node, int]] = {}
        for node in reversed(graph.nodes):
            if node.op is assemble:
                self.homes.update((piece, (node, i)) for i, piece in enumerate(node.inputs[1:]))

    def add(self, node: Node) -> None:
        inputs = [self.views[value] for value in node.inputs]
        if node.op is fused:
            self._add_kernel(node.attrs["body"])
        elif node.op is assemble:
            self._add_assembly(node, inputs[1:])
        elif node.op is laid_out:
            self.views[node.output] = self._laid_out(inputs[0], node.attrs["innermost"])
        elif node.op is transform:
            result = self.views[node.output] = View.allocate(node.output.type)
            self.steps.append(plan_transform(inputs[0], result, **node.attrs))
        elif node.op is attention:  # heads lie as they do in the queries, ready to be joined
            order = _with_last(natural_order(inputs[0].shape, inputs[:1]), len(inputs[0].shape) - 1)
            result = self._place(node.output, order)
            self.steps.append(plan_attention(self.target, inputs, result, **node.attrs))
        elif node.op is take_rows:
            rows = self._place(node.output, (0, 1))
            self.steps.append(plan_rows(inputs[0], inputs[1], rows, adds=False))
        elif node.op is add_rows:
            table = self.views[node.output] = View.allocate(node.output.type)
            self._copy(inputs[2], table)
            self.steps.append(plan_rows(table, inputs[1], inputs[0], adds=True))
        elif node.op.view:
            assert node.op.compute is not None
            function = functools.partial(node.op.compute, **node.attrs)
            view = inputs[0].rearranged(function) or self._laid_out(inputs[0]).rearranged(function)
            assert view is not None
            self.views[node.output] = view
        else:
            outputs = []
            for value in node.outputs:
                alike = [view for view in inputs if view.shape == value.type.shape]
                outputs.append(self._place(value, natural_order(value.type.shape, alike)))
            self.steps.append(NumPyStep(node.op, node.attrs, inputs, outputs))

    def _place(self, value: Value, order: Order) -> View:
        """Memory for a value that is about to be computed: if it is a piece, within the whole."""
        whole, index = self.homes.get(value, (None, 0))
        if whole is not None and whole.output.type.ndim == value.type.ndim:
            self.views[value] = self._open(whole, order)[decode(whole.attrs["regions"][index])]
        else:
            self.views[value] = View.allocate(value.type, order)
        return self.views[value]

    def _open(self, node: Node, order: Order) -> View:
        """The result of an `assemble`, with what no piece covers filled."""
        if node.output not in self.views:
            innermost = node.attrs["innermost"]
            if innermost is not None:
                self.homes.pop(node.output, None)  # another whole would impose its own order
                order = _with_last(order, innermost)
            whole = self._place(node.output, order)
            gaps = [gap for gap in map(whole.__getitem__, _gaps(node)) if gap.size]
            # Filling all of it is faster than visiting every cache line for a few bytes.
            is_scattered = any(
                gap.size * _SCATTERED > whole.size and gap.order[-1:] != whole.order[-1:]
                for gap in gaps
            )
            for gap in [whole] if is_scattered else gaps:
                self._copy(self.views[node.inputs[0]], gap)
        return self.views[node.output]

    def _add_assembly(self, node: Node, pieces: Sequence[View]) -> None:
        ndim = node.output.type.ndim
        first = [piece for piece in pieces[:1] if len(piece.shape) == ndim]
        whole = self._open(node, natural_order(first[0].shape, first) if first else range(ndim))
        for piece, region in zip(pieces, node.attrs["regions"], strict=True):
            if whole[decode(region)] != piece:
                self._copy(piece, whole[decode(region)])

    def _laid_out(self, view: View, innermost: int | None = None) -> View:
        axes = range(len(view.shape))
        if innermost is None:
            return view if view.is_row_major else self.copied(view, axes)
        if view.strides[innermost] == view.dtype.itemsize:
            return view
        return self.copied(view, _with_last(axes, innermost))

    def copied(self, view: View, order: Order) -> View:
        result = View.allocate(view.type, order)
        self._copy(view, result)
        return result

    def _copy(self, source: View, destination: View) -> None:
        if destination.size:
            self.steps.append(copy_step(self.target, source, destination))

    def _add_kernel(self, body: Graph) -> None:
        anchor = next((n for n in body.nodes if n.op in PRODUCTS or n.op in COMBINERS), None)
        nodes = [node for node in body.nodes if node is not anchor]
        if anchor is None:
            operands, program = self._stages([], nodes, body.outputs)
            order = natural_order(body.outputs[0].type.shape, operands)
            outputs = [self._place(value, order) for value in body.outputs]
            self.steps.append(plan_map(self.target, program, operands, outputs))
        elif any(node.op is windows for node in nodes):
            self._add_banded(anchor, nodes, body.outputs)
        elif anchor.op in PRODUCTS:
            self._add_product(anchor, nodes, body.outputs)
        else:
            self._add_reduction(anchor, nodes, body.outputs)

    def _add_product(self, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
        operands, program = self._stages([anchor.output], nodes, results)
        attrs, roles = anchor.attrs, anchor.attrs.get("roles", "rcrr")
        column = roles.index("c")
        # Groups lie next to their columns, so that the two merge into channels without a copy.
        last = [column - 1, column] if "rbc" in roles else [column]
        outputs = [self._place(value, _with_last(range(len(roles)), *last)) for value in results]
        a, panels = self._factors(anchor)
        if anchor.op is product:
            call = plan_product(self.target, program, roles, a, panels, operands, outputs)
        else:
            arrays = a, panels, operands, outputs
            call = plan_winograd(self.target, program, attrs["plan"], *arrays, attrs["transformed"])
        self.steps.append(call)

    def _factors(self, anchor: Node) -> tuple[View, View]:
        """Words of small numbers, and Winograd's channels, are loaded whole from the last axis.

        The passes have made it dense, unless the data is a constant: those are kept row-major.
        """
        a, panels = (self.views[value] for value in anchor.inputs)
        takes_any_strides = anchor.op is product and a.dtype == FLOAT32
        return a if takes_any_strides else self._laid_out(a, len(a.shape) - 1), panels

    def _add_banded(self, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
        between = [node for node in nodes if node.op in (assemble, laid_out, windows)]
        image, views = between[0].inputs[-1], between[-1].output
        operands, program = self._stages([anchor.output], nodes[: nodes.index(between[0])], [image])
        rest = nodes[nodes.index(between[-1]) + 1 :]
        (total,) = (node for node in rest if node.op in COMBINERS)
        early, late = _around(total, rest)
        loaded, before = stages_of([], early, total.inputs)
        others, after = self._stages([total.output], late, results)
        outputs = [self._place(value, (0, 2, 3, 1)) for value in results]
        arrays = [None if value is views else self.views[value] for value in loaded]
        arrays += [
            view.broadcast_to(outputs[0].shape)[..., None, None] for view in (*others, *outputs)
        ]
        # Without padding, no value of the fill is ever read.
        fill = (
            self.views[between[0].inputs[0]]
            if between[0].op is assemble
            else View.allocate(image.type.with_shape(()))
        )
        inputs = [*self._factors(anchor), *operands]
        stencil = Stencil(before, COMBINERS[total.op], after, arrays)
        self.steps.append(
            plan_banded(self.target, program, inputs, fill, geometry(between), stencil)
        )

    def _add_reduction(self, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
        source, combine = anchor.inputs[0].type, COMBINERS[anchor.op]
        early, late = _around(anchor, nodes)
        kept = [value for value in results if any(value is node.output for node in early)]
        results = [value for value in results if value not in kept]
        operands, before = self._stages([], early, [*kept, anchor.inputs[0]])
        others, after = self._stages([anchor.output], late, results)

        order = natural_order(source.shape, operands)
        leader = View.allocate(source, order)
        reduced = normalize_axes(anchor.attrs["axis"], source.ndim)
        axes = [n for n in range(source.ndim) if anchor.attrs["keepdims"] or n not in reduced]
        result_order = [axes.index(axis) for axis in order if axis in axes]
        outputs = [self._place(value, result_order) for value in results]

        def widened(view: View) -> View:
            """With a size of 1 for each reduced axis."""
            strides = dict(zip(axes, view.broadcast_to(outputs[0].shape).strides, strict=True))
            shape = tuple(1 if n in reduced else size for n, size in enumerate(source.shape))
            return replace(
                view, shape=shape, strides=tuple(strides.get(n, 0) for n in range(len(shape)))
            )

        arrays = [*map(widened, (*others, *outputs))]
        if call := plan_stencil(self.target, before, operands, combine, after, arrays, leader):
            self.steps.append(call)
            return
        total = View.allocate(anchor.output.type, result_order) if late else outputs[0]
        stored = [*(self._place(value, order) for value in kept), widened(total)]
        self.steps += plan_reduction(self.target, before, operands, stored, combine, leader)
        if late:
            self.steps.append(plan_map(self.target, after, [total, *others], outputs))

    def _stages(
        self, given: list[Value], nodes: list[Node], results: list[Value]
    ) -> tuple[list[View], Stages]:
        loaded, program = stages_of(given, nodes, results)
        return [self.views[value] for value in loaded], program


def _around(reduction: Node, nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    """Nodes of the shape of its operand come before a reduction, and the others after it."""
    early = [node for node in nodes if node.output.type.shape == reduction.inputs[0].type.shape]
    return early, [node for node in nodes if node not in early and node is not reduction]
