"""Attention fusion: replaces the matmuls around a softmax by a kernel that stores no scores.

The same search finds attention's backward pass, which holds the softmax again (`recomputation.py`).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.passes.attention.masks import find_mask
from minigluon.compiler.passes.attention.program import ScoreProgram, attention
from minigluon.compiler.pointwise import Instruction, PointwiseProgram
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.sizes import is_static, same, surely_at_most
from minigluon.core.types import FLOAT32, DType, as_tuple, normalize_axes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.rewrite import Match, rewrite, rule
from minigluon.ops import elementwise as ops
from minigluon.ops.activation import softmax
from minigluon.ops.creation import full
from minigluon.ops.linear import matmul
from minigluon.ops.reduction import max_, sum_
from minigluon.ops.shape import broadcast_to, transpose

_FEWEST_QUERIES = 4  # they are a vector's lanes
_MOST_NODES = 64


class _Sink(NamedTuple):
    """A matmul of scores with a matrix."""

    node: Node
    scores: Value
    side: int  # of the scores
    is_transposed: bool

    @property
    def sums_queries(self) -> bool:
        return self.is_transposed != bool(self.side)


class _NoAttention(Exception):
    """The scores are needed in memory."""


def is_along_keys(node: Node) -> bool:
    ndim = node.inputs[0].type.ndim
    return ndim > 1 and normalize_axes(node.attrs["axis"], ndim) == (ndim - 1,)


class _Region:
    """All that follows from some matmuls' scores up to other matmuls, around one softmax.

    It also takes in masks that are computed from positions, as a causal one or dropout's is.
    """

    def __init__(self, start: Node, links: _Links, device: Capabilities) -> None:
        self._shape, self._links, self._device = start.output.type.shape, links, device
        self.sources: list[Node] = []
        self.members: dict[Node, None] = {}
        self.sinks: list[_Sink] = []
        self._scores: list[Value] = []  # the values that follow from the sources
        self._visits = 0
        self._take_upstream(start.inputs[0])
        for value in self._scores:  # which grows
            if value in links.outputs or value.type.dtype.itemsize > FLOAT32.itemsize:
                raise _NoAttention
            for user in links.users[value]:
                self._take_user(user, value)
        if start not in self.members or not self.sinks:
            raise _NoAttention

    def _varies_both_ways(self, value: Value) -> bool:
        return same(value.type.shape[-2:], self._shape[-2:])

    def _take_upstream(self, value: Value) -> bool:
        """Take in what computes a value, if that is cheap or holds a source. Tell if it is in."""
        node, self._visits = self._links.producers.get(value), self._visits + 1
        if self._visits > 8 * _MOST_NODES:
            raise _NoAttention
        if node in self.members or node in self.sources or not self._varies_both_ways(value):
            return True
        if node is None or len(node.outputs) > 1:
            return False
        if node.op is matmul and same(value.type.shape, self._shape) and _is_plain(node):
            self.sources.append(node)
            self._scores.append(value)
            return True
        if not self._device.is_fusible(node):
            return False
        is_cheap = all([*map(self._take_upstream, node.inputs)])
        if is_cheap and not any(x in self._scores for x in node.inputs):
            self.members[node] = None
        return is_cheap  # or it is taken as a user of scores

    def _take_user(self, node: Node, value: Value) -> None:
        if node in self.members and node.output in self._scores:
            return
        shape, is_whole = node.output.type.shape, same(value.type.shape, self._shape)
        if node.op is matmul and is_whole:
            self._take_sink(_Sink(node, value, node.inputs.index(value), False))
        elif node.op is transpose and is_whole and _swaps_last_axes(node):
            for user in self._links.users[node.output]:
                self._take_sink(_Sink(user, value, user.inputs.index(node.output), True))
            if node.output in self._links.outputs:
                raise _NoAttention
        else:
            reduces = node.op is softmax or (node.op is sum_ and node.attrs["keepdims"])
            fits = same(shape, self._shape) or same(shape, (*self._shape[:-1], 1))
            is_known = (
                (is_whole and is_along_keys(node)) if reduces else self._device.is_fusible(node)
            )
            if not (fits and is_known) or len(self.members) > _MOST_NODES:
                raise _NoAttention
            self.members[node] = None
            self._scores.append(node.output)
            for operand in node.inputs:
                self._take_upstream(operand)

    def _take_sink(self, sink: _Sink) -> None:
        node = sink.node
        if node.op is not matmul or not _is_plain(node) or node in (x.node for x in self.sinks):
            raise _NoAttention
        if not same(node.output.type.shape[:-2], self._shape[:-2]) or node in self.sources:
            raise _NoAttention
        self.sinks.append(sink)


def _is_plain(node: Node) -> bool:
    return all(x.type.ndim > 1 and x.type.dtype == FLOAT32 and x.type.size for x in node.inputs)


def _swaps_last_axes(node: Node) -> bool:
    *batch, rows, columns = range(node.output.type.ndim)
    return node.attrs["axes"] is not None and as_tuple(node.attrs["axes"]) == (
        *batch,
        columns,
        rows,
    )


class _Links:
    def __init__(self, graph: Graph) -> None:
        self.producers, self.outputs = graph.producers(), set(graph.roots())
        self.users: dict[Value, list[Node]] = defaultdict(list)
        self.positions = {node: n for n, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            for value in dict.fromkeys(node.inputs):
                self.users[value].append(node)

    def is_zero(self, value: Value) -> bool:
        node = self.producers.get(value)
        return node is not None and node.op is full and same(node.attrs["value"], 0)


def _program(region: _Region, links: _Links) -> tuple[ScoreProgram, list[Value]]:
    """Write a region's nodes as a program. Also return its inputs after the products."""
    nodes = sorted(region.members, key=links.positions.__getitem__)
    products, made = [x.output for x in region.sources], {x.output for x in nodes}
    inputs = [*dict.fromkeys([*products, *(x for n in nodes for x in n.inputs if x not in made)])]
    numbers, instructions = {value: n for n, value in enumerate(inputs)}, list[Instruction]()

    def emit(op: AnyOp, *operands: int, dtype: DType = FLOAT32) -> int:
        instructions.append(Instruction(op, operands, dtype))
        return len(inputs) + len(instructions) - 1

    for node in nodes:
        operands = [numbers[value] for value in node.inputs]
        if node.op is softmax:
            power = emit(ops.exp, emit(ops.subtract, *operands, emit(max_, *operands)))
            numbers[node.output] = emit(
                ops.multiply, power, emit(ops.reciprocal, emit(sum_, power))
            )
        else:
            numbers[node.output] = emit(node.op, *operands, dtype=node.output.type.dtype)
    body = PointwiseProgram(
        tuple(value.type.dtype for value in inputs),
        tuple(instructions),
        tuple(numbers[sink.scores] for sink in region.sinks),
    )
    follows_keys = (
        n < len(products) or not same(x.type.shape[-1:] or (1,), (1,)) for n, x in enumerate(inputs)
    )
    sums_queries = tuple(sink.sums_queries for sink in region.sinks)
    program = ScoreProgram(body, len(products), tuple(follows_keys), sums_queries, None)
    zeros = {n for n, value in enumerate(inputs) if links.is_zero(value)}
    return replace(program, mask=find_mask(program, zeros)), inputs[len(products) :]


def _sinks_last(nodes: Sequence[Node], sinks: Sequence[_Sink]) -> list[Node]:
    """Move the sinks, and what needs them, behind all that any of them needs."""
    own = [sink.node for sink in sinks]
    last, moved = max(map(nodes.index, own)), dict.fromkeys(own)
    delayed = {node.output for node in own}
    for node in nodes[min(map(nodes.index, own)) : last + 1]:
        if not delayed.isdisjoint(node.inputs):
            if node in own or not node.op.pure:
                raise _NoAttention
            moved[node] = None
            delayed.update(node.outputs)
    return [*(x for x in nodes[: last + 1] if x not in moved), *moved, *nodes[last + 1 :]]


def _features(region: _Region) -> list[int]:
    depths = [node.inputs[0].type.shape[-1] for node in region.sources]
    return depths + [x.node.output.type.shape[-1 - x.side] for x in region.sinks]


def fuse_attention(graph: Graph, device: Capabilities) -> Graph:
    starts = [x for x in graph.nodes if x.op is softmax and is_along_keys(x)]
    if not starts:
        return graph
    links, nodes = _Links(graph), graph.nodes
    fused: dict[Value, tuple[_Region, ScoreProgram, list[Value]]] = {}  # by each sink's result
    taken: set[Node] = set()
    for start in starts:
        *_, queries, keys = start.output.type.shape
        if start.output.type.dtype != FLOAT32 or surely_at_most(queries, _FEWEST_QUERIES - 1):
            continue
        try:
            region = _Region(start, links, device)
            (program, others), features = _program(region, links), _features(region)
            own = {*region.sources, *(sink.node for sink in region.sinks)}
            fits = is_static(*features) and taken.isdisjoint(own)
            if fits and device.fits_attention(keys * program.slots(), max(features)):
                nodes = _sinks_last(nodes, region.sinks)
                fused |= {x.node.output: (region, program, others) for x in region.sinks}
                taken |= own
        except _NoAttention:
            continue
    results: dict[Value, ndarray] = {}

    @rule(matmul)
    def replace_sink(match: Match) -> ndarray | None:
        if (value := match.node.output) in fused and value not in results:
            results.update(_attend(match, *fused[value]))
        return results.get(value)

    return rewrite(replace(graph, nodes=nodes), [replace_sink]) if fused else graph


def _attend(
    match: Match, region: _Region, program: ScoreProgram, others: list[Value]
) -> dict[Value, ndarray]:
    batch, arrays = match.node.output.type.shape[:-2], match.arrays
    matrices = [
        x for each in region.sources for x in (arrays[each.inputs[0]], arrays[each.inputs[1]].mT)
    ]
    for sink in region.sinks:
        matrix = arrays[sink.node.inputs[1 - sink.side]]
        matrices.append(matrix.mT if sink.side else matrix)
    whole = (broadcast_to(x, shape=batch + x.shape[-2:]) for x in matrices)
    found = attention(*whole, *map(arrays.__getitem__, others), program=program)
    return {x.node.output: y.mT if x.side else y for x, y in zip(region.sinks, found, strict=True)}
