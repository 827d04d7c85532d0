"""From a graph of kernels to steps: each value gets strides and a buffer, each kernel a call."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from minigluon.compiler.fusion import COMBINERS
from minigluon.compiler.primitives import assemble, fused, laid_out, product
from minigluon.core.indexing import decode
from minigluon.core.op import Attrs, Op
from minigluon.core.types import ArrayType, Shape, normalize_axes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.kernels.kernel import Call
from minigluon.kernels.mapping import plan_map, plan_reduction
from minigluon.kernels.product import plan_product
from minigluon.kernels.stages import DTYPES, Stage, Stages
from minigluon.kernels.target import Target
from minigluon.kernels.view import View
from minigluon.ops.elementwise import copy

Order = Sequence[int]  # axes as they lie in memory, outermost first


@dataclass(frozen=True)
class NumPyStep:
    """An operator that has no kernel, and runs as its reference."""

    op: Op
    attrs: Attrs
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def views(self) -> list[View]:
        return [*self.inputs, *self.outputs]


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
    return plan_map(target, Stages.identity(source.dtype), [source], [destination])


def natural_order(shape: Shape, operands: Sequence[View]) -> Order:
    """The order of the largest operand. In this way channels-last spreads from a convolution."""

    def weight(order: Order) -> tuple[int, bool]:
        return math.prod(shape[axis] for axis in order), order != sorted(order)

    order = max((view.broadcast_to(shape).order for view in operands), key=weight, default=[])
    if order == sorted(order):
        return range(len(shape))
    return [*order[:-1], *(axis for axis in range(len(shape)) if axis not in order), order[-1]]


def _with_last(order: Order, *last: int) -> Order:
    return [*(axis for axis in order if axis not in last), *last]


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
            for gap in _gaps(node):
                self._copy(self.views[node.inputs[0]], whole[gap])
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
        anchor = next((n for n in body.nodes if n.op is product or n.op in COMBINERS), None)
        nodes = [node for node in body.nodes if node is not anchor]
        if anchor is None:
            operands, program = self._stages([], nodes, body.outputs)
            order = natural_order(body.outputs[0].type.shape, operands)
            outputs = [self._place(value, order) for value in body.outputs]
            self.steps.append(plan_map(self.target, program, operands, outputs))
        elif anchor.op is product:
            self._add_product(anchor, nodes, body.outputs)
        else:
            self._add_reduction(anchor, nodes, body.outputs[:-1])

    def _add_product(self, anchor: Node, nodes: list[Node], results: list[Value]) -> None:
        operands, program = self._stages([anchor.output], nodes, results)
        roles = anchor.attrs["roles"]
        column = roles.index("c")
        # Groups lie next to their columns, so that the two merge into channels without a copy.
        last = [column - 1, column] if "rbc" in roles else [column]
        outputs = [self._place(value, _with_last(range(len(roles)), *last)) for value in results]
        a, panels = (self.views[value] for value in anchor.inputs)
        self.steps.append(plan_product(self.target, program, roles, a, panels, operands, outputs))

    def _add_reduction(self, anchor: Node, nodes: list[Node], others: list[Value]) -> None:
        source = anchor.inputs[0].type
        operands, program = self._stages([], nodes, [*others, anchor.inputs[0]])
        order = natural_order(source.shape, operands)
        reduced = normalize_axes(anchor.attrs["axis"], source.ndim)
        kept = [
            axis for axis in range(source.ndim) if anchor.attrs["keepdims"] or axis not in reduced
        ]
        result = self._place(anchor.output, [kept.index(axis) for axis in order if axis in kept])
        strides = dict(zip(kept, result.strides, strict=True))
        result = replace(
            result,
            shape=tuple(1 if axis in reduced else size for axis, size in enumerate(source.shape)),
            strides=tuple(strides.get(axis, 0) for axis in range(source.ndim)),
        )
        outputs = [*(self._place(value, order) for value in others), result]
        leader = View.allocate(ArrayType(source.shape, source.dtype), order)
        combine = COMBINERS[anchor.op]
        self.steps += plan_reduction(self.target, program, operands, outputs, combine, leader)

    def _stages(
        self, given: list[Value], nodes: list[Node], results: list[Value]
    ) -> tuple[list[View], Stages]:
        """The arrays that elementwise nodes load, besides the `given` values, and their program."""
        made = [node.output for node in nodes]
        used = dict.fromkeys([*(value for node in nodes for value in node.inputs), *results])
        loaded = [value for value in used if value not in made and value not in given]
        number = {value: index for index, value in enumerate([*given, *loaded, *made])}.__getitem__
        program = Stages(
            tuple(value.type.dtype for value in (*given, *loaded)),
            tuple(
                Stage(n.op.name, tuple(map(number, n.inputs)), n.output.type.dtype) for n in nodes
            ),
            tuple(map(number, results)),
        )
        return [self.views[value] for value in loaded], program


def _gaps(node: Node) -> list[tuple[slice, ...]]:
    """Subscripts that cover what the pieces of an `assemble` leave: a border, or else all of it."""
    shape, regions = node.attrs["shape"], node.attrs["regions"]
    if sum(piece.type.size for piece in node.inputs[1:]) == math.prod(shape):
        return []
    boxed = len(regions) == 1 and len(regions[0]) == len(shape)
    if not (boxed and all(isinstance(item, tuple) and item[2] == 1 for item in regions[0])):
        return [(slice(None),) * len(shape)]
    spans = [slice(*item).indices(size) for item, size in zip(regions[0], shape, strict=True)]
    return [
        (*(slice(*span) for span in spans[:axis]), side)
        for axis, (start, stop, _) in enumerate(spans)
        for side in (slice(0, start), slice(stop, None))
    ]
