"""Lowering: gives each value in a graph of kernels a buffer and strides, and each node steps."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from minigluon.compiler.primitives import assemble, laid_out, windows
from minigluon.compiler.view import Buffer, View
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import hint, same
from minigluon.core.subscripts import ELLIPSIS, Span, Subscript, by_axis
from minigluon.core.types import Shape, as_tuple
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import copy
from minigluon.ops.indexing import scatter, slice_
from minigluon.ops.shape import broadcast_to, expand_dims, flatten, reshape, squeeze, transpose

_SCATTERED = 16  # a gap of more than one in so many elements, across the dense axis
Order = Sequence[int]  # axes as they lie in memory, outermost first


class KernelCall(Protocol):
    """A step that a device runs. It is a dataclass, so that its `views` can be replaced."""

    @property
    def views(self) -> Sequence[View]: ...

    @property
    def is_elementwise(self) -> bool:
        """Whether it reads each element just before it writes the results at the same place."""


Target = TypeVar("Target")  # a back end's description of its device
Step = TypeVar("Step", bound=KernelCall)


@dataclass(frozen=True)
class Fallback:
    """An operator that has no kernel, and runs as its reference."""

    op: AnyOp
    attrs: Attrs
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def views(self) -> list[View]:
        return [*self.inputs, *self.outputs]


def natural_order(shape: Shape, operands: Sequence[View]) -> Order:
    """Choose the largest operand's axis order, so channels-last spreads from a convolution."""

    def weight(order: Order) -> tuple[int, bool]:
        return math.prod(hint(shape[axis]) for axis in order), order != sorted(order)

    order = max((view.broadcast_to(shape).order for view in operands), key=weight, default=[])
    if order == sorted(order):
        return range(len(shape))
    return [*order[:-1], *(axis for axis in range(len(shape)) if axis not in order), order[-1]]


def _windows(view: View, node: Node) -> View:
    attrs, own = node.attrs, view.strides[2:]
    offset = view.offset + sum(map(operator.mul, attrs["start"], own))
    steps = (*map(operator.mul, attrs["stride"], own), *map(operator.mul, attrs["dilate"], own))
    return View(view.buffer, offset, node.output.type.shape, view.strides[:2] + steps, view.dtype)


def _transposed(view: View, node: Node) -> View:
    axes = node.attrs["axes"]
    return view.transposed(range(len(view.shape))[::-1] if axes is None else as_tuple(axes))


# What each operator that moves no data makes of a view; None if it needs a row-major one.
_VIEWS: dict[AnyOp, Callable[[View, Node], View | None]] = {
    **dict.fromkeys(
        (reshape, squeeze, expand_dims, flatten),
        lambda view, node: view.reshaped(node.output.type.shape),
    ),
    transpose: _transposed,
    broadcast_to: lambda view, node: view.broadcast_to(node.output.type.shape),
    slice_: lambda view, node: view[node.attrs["subscript"]],
    windows: _windows,
}


def with_last(order: Order, *last: int) -> Order:
    return [*(axis for axis in order if axis not in last), *last]


@dataclass(frozen=True)
class LoweringTable(Generic[Target, Step]):
    """A back end's `rules`, which add the steps for a node of their operator, and its way to copy.

    A node that has no rule becomes a `Fallback`.
    """

    target: Target
    rules: Mapping[AnyOp, Callable[[Lowering[Target, Step], Node], None]]
    plan_copy: Callable[[Target, View, View], Step | Fallback]

    def lower(
        self, graph: Graph, inputs: Sequence[View], donated: Mapping[Value, View] | None = None
    ) -> tuple[list[tuple[Node, Step | Fallback]], list[View]]:
        """Return the steps with their nodes, and the outputs, each in a buffer of its own.

        A `donated` input may be overwritten, and the output that it is listed for may end in it.
        """
        return Lowering(self).run(graph, inputs, donated or {})

    def copy(self, source: View, destination: View) -> Step | Fallback:
        return self.plan_copy(self.target, source, destination)


class Lowering(Generic[Target, Step]):
    """Walks a graph of kernels, and collects `steps` and each value's entry in `views`.

    It places values in memory, and handles views, `assemble`, `laid_out` and writes to slices.
    """

    def __init__(self, table: LoweringTable[Target, Step]) -> None:
        self.target, self._table = table.target, table
        own = {
            assemble: Lowering._add_assembly,
            laid_out: Lowering._add_layout,
            scatter: Lowering.add_write,
        }
        self._rules = {**own, **table.rules}
        self.steps: list[Step | Fallback] = []
        self.views: dict[Value, View] = {}
        # The first `assemble` that each value is a piece of, and the number of its region there.
        self._destinations: dict[Value, tuple[Node, int]] = {}
        self._unread = Counter[Value]()  # how many reads of each value are still to come
        self._sharers: dict[Buffer, list[Value]] = {}  # of a buffer, as far as writes have looked
        self._looked_at = 0  # entries of `views`
        self._given: set[Buffer] = set()

    def run(
        self, graph: Graph, inputs: Sequence[View], donated: Mapping[Value, View]
    ) -> tuple[list[tuple[Node, Step | Fallback]], list[View]]:
        self.views.update(zip(graph.inputs, inputs, strict=True))
        for node in reversed(graph.nodes):
            if node.op is assemble:
                self._destinations |= {piece: (node, i) for i, piece in enumerate(node.inputs[1:])}
        origins: list[Node] = []
        taken = {view.buffer for view in inputs}
        self._unread, self._given = graph.uses(), taken - {x.buffer for x in donated.values()}
        for node in _slices_first(graph.nodes):
            self._unread.subtract(node.inputs)
            default = Lowering._add_view if node.op in _VIEWS else Lowering.add_fallback
            self._rules.get(node.op, default)(self, node)
            origins += [node] * (len(self.steps) - len(origins))
        outputs = []
        for value in graph.outputs:
            view = self.views[value]
            is_in_place = value in donated and view.is_same(donated[value])
            if (view.buffer in taken and not is_in_place) or not view.is_plain:
                view = self._moved(view)
                origins += [Node(copy, (value,), {}, (value,))] * (len(self.steps) - len(origins))
            taken.add(view.buffer)
            outputs.append(view)
        return list(zip(origins, self.steps, strict=True)), outputs

    def inputs(self, node: Node) -> list[View]:
        """Where a node's inputs lie."""
        return [self.views[value] for value in node.inputs]

    def place(self, value: Value, order: Order) -> View:
        """Allocate a value's memory. A piece of an `assemble` gets its region of the result."""
        whole, index = self._destinations.get(value, (None, 0))
        if whole is not None and whole.output.type.ndim == value.type.ndim:
            self.views[value] = self._place_assembly(whole, order)[whole.attrs["regions"][index]]
        else:
            self.views[value] = View.allocate(value.type, order)
        return self.views[value]

    def laid_out(self, view: View, innermost: int | None = None) -> View:
        axes = range(len(view.shape))
        if innermost is None:
            return view if view.is_row_major else self.copied(view, axes)
        if same(view.strides[innermost], view.dtype.itemsize):
            return view
        return self.copied(view, with_last(axes, innermost))

    def copied(self, view: View, order: Order) -> View:
        result = View.allocate(view.type, order)
        self.copy(view, result)
        return result

    def copy(self, source: View, destination: View) -> None:
        if not same(destination.size, 0):
            self.steps.append(self._table.copy(source, destination))

    def _place_assembly(self, node: Node, order: Order) -> View:
        """Allocate the result of an `assemble`, once, and fill what no piece covers."""
        if node.output not in self.views:
            innermost = node.attrs["innermost"]
            if innermost is not None:
                self._destinations.pop(node.output, None)  # an outer one would impose its order
                order = with_last(order, innermost)
            whole = self.place(node.output, order)
            gaps = [gap for gap in map(whole.__getitem__, _gaps(node)) if not same(gap.size, 0)]
            # Filling all of it is faster than visiting every cache line for a few bytes.
            is_scattered = any(
                hint(gap.size) * _SCATTERED > hint(whole.size)
                and gap.order[-1:] != whole.order[-1:]
                for gap in gaps
            )
            for gap in [whole] if is_scattered else gaps:
                self.copy(self.views[node.inputs[0]], gap)
        return self.views[node.output]

    def _add_assembly(self, node: Node) -> None:
        pieces, ndim = self.inputs(node)[1:], node.output.type.ndim
        first = [piece for piece in pieces[:1] if len(piece.shape) == ndim]
        whole = self._place_assembly(
            node, natural_order(first[0].shape, first) if first else range(ndim)
        )
        for piece, region in zip(pieces, node.attrs["regions"], strict=True):
            if not whole[region].is_same(piece):
                self.copy(piece, whole[region])

    def _add_layout(self, node: Node) -> None:
        self.views[node.output] = self.laid_out(self.inputs(node)[0], node.attrs["innermost"])

    def add_write(self, node: Node) -> None:
        """Write to a slice, or else have a scatter run as its reference."""
        if node.inputs[2:]:
            self.add_fallback(node)
        else:
            result, values = self.overwritten(node)
            self.copy(values, result[node.attrs["subscript"]])

    def overwritten(self, node: Node) -> list[View]:
        """Return the inputs of a write, of which the first is now its result.

        That is the old array itself, unless more than small parts of it are still needed.
        """
        x, *others = self.inputs(node)
        for value in itertools.islice(reversed(self.views), len(self.views) - self._looked_at):
            self._sharers.setdefault(self.views[value].buffer, []).append(value)
        self._looked_at = len(self.views)
        needed = [each for each in self._sharers[x.buffer] if self._unread[each] > 0]
        is_own = x.buffer not in self._given and x.fills_buffer
        if is_own and 2 * sum(hint(self.views[each].size) for each in needed) < hint(x.size):
            for each in needed:
                self.views[each] = self._moved(self.views[each])
                self._sharers[self.views[each].buffer] = [each]
            self._sharers[x.buffer] = []
            others = [self._moved(view) if view.buffer is x.buffer else view for view in others]
        else:
            x = self._moved(x)
        self.views[node.output] = x
        return [x, *others]

    def _moved(self, view: View) -> View:
        return self.copied(view, natural_order(view.shape, [view]))

    def _add_view(self, node: Node) -> None:
        (source,), rule = self.inputs(node), _VIEWS[node.op]
        if same(node.output.type.size, 0):
            view: View | None = View.allocate(node.output.type)
        else:
            view = rule(source, node) or rule(self.laid_out(source), node)
        assert view is not None
        self.views[node.output] = view

    def add_fallback(self, node: Node) -> None:
        """Have a node run as its reference."""
        inputs, outputs = self.inputs(node), []
        for value in node.outputs:
            alike = [view for view in inputs if same(view.shape, value.type.shape)]
            outputs.append(self.place(value, natural_order(value.type.shape, alike)))
        self.steps.append(Fallback(node.op, node.attrs, inputs, outputs))


def _slices_first(nodes: Sequence[Node]) -> Iterable[Node]:
    """Take the slices of an array before any write to it, so that they alone can be saved."""
    slices: dict[Value, list[Node]] = {}
    for node in nodes:
        if node.op is slice_:
            slices.setdefault(node.inputs[0], []).append(node)
    early = (slices.pop(node.inputs[0], []) if node.op is scatter else [] for node in nodes)
    return dict.fromkeys(x for own, node in zip(early, nodes, strict=True) for x in (*own, node))


def _gaps(node: Node) -> list[Subscript]:
    """Subscripts that cover what the pieces of an `assemble` leave: a border, or else all of it."""
    shape, regions = node.attrs["shape"], node.attrs["regions"]
    items: list[Any] = by_axis(regions[0], shape) if len(regions) == 1 else [None]
    spans = [item for item in items if item != ELLIPSIS]
    if not all(isinstance(span, Span) and same(span.step, 1) for span in spans):
        # The phases of a strided gradient always add up, but not term by term: that takes a guard.
        left = math.prod(shape) - sum(piece.type.size for piece in node.inputs[1:])
        return [] if same(left, 0) or (len(regions) > 1 and not hint(left) and not left) else [()]
    inside = [(start, start + count, 1) for start, _, count in spans]
    return [
        (*inside[:axis], side)
        for axis, (start, stop, _) in enumerate(inside)
        for side in ((0, start, 1), (stop, None, 1))
    ]
