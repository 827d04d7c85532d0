"""A graph of kernels as a list of steps, with a place for each of their buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as onp

from minigluon.compiler.control import ZERO, Control
from minigluon.compiler.control_flow import inline_bodies
from minigluon.compiler.in_place import overwrite
from minigluon.compiler.lowering import LoweringTable
from minigluon.compiler.memory_plan import ALIGNMENT, plan_arena
from minigluon.compiler.view import Buffer, View
from minigluon.core.op import Attrs
from minigluon.core.types import Data, DType
from minigluon.graph.ir import Graph, Node
from minigluon.graph.passes import common_subexpressions


class Creation(NamedTuple):
    """An array that follows from sizes alone, such as `arange(length)`."""

    compute: Any
    attrs: Attrs
    dtype: DType

    def __call__(self) -> Data:
        return onp.asarray(self.compute(**self.attrs), self.dtype, "C")


class Schedule:
    """The steps of a graph, for inputs with the given strides.

    Buffers are numbered: the `creations`, the inputs, the outputs, the arena, then the registers of
    control steps. The graph's last outputs are stored over the inputs numbered in `written`.
    A `lasting` buffer keeps its place in the arena from the first step to the last.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[View],
        table: LoweringTable[Any, Any],
        written: Sequence[int],
        alignment: int = ALIGNMENT,
        lasting: Buffer | None = None,
    ) -> None:
        graph, creating = _without_creations(graph)
        created = {node.output: View.allocate(node.output.type) for node in creating.nodes}
        self.creations = [
            Creation(node.op.compute, node.attrs, node.output.type.dtype) for node in creating.nodes
        ]
        self.inputs = [*created.values(), *inputs]
        origins, self.outputs = table.lower(
            graph, [*map(created.__getitem__, creating.outputs), *inputs]
        )
        if written:
            pairs = zip(self.outputs[-len(written) :], (inputs[n] for n in written), strict=True)
            origins = overwrite(origins, list(pairs), table)
            del self.outputs[-len(written) :]
        listing = inline_bodies(origins, table)
        self.paths, self.steps = [path for path, _ in listing], [step for _, step in listing]
        numbers = {view.buffer: n for n, view in enumerate((*self.inputs, *self.outputs))}
        self.arena = len(numbers)
        controls = [step for step in self.steps if isinstance(step, Control)]
        registers = dict.fromkeys(step.register or ZERO for step in controls)
        self._numbers = numbers | {x: n for n, x in enumerate(registers, self.arena + 1)}
        self.buffer_count = len(self._numbers) + 1
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for turn, step in enumerate(self.steps):
            for view in step.views:
                if view.buffer not in self._numbers:
                    lifetimes[view.buffer] = lifetimes.get(view.buffer, (turn,))[0], turn
        if lasting is not None and lasting in lifetimes:
            lifetimes[lasting] = 0, len(self.steps)
        self.offsets, self.arena_size = plan_arena(lifetimes, alignment)

    def locate(self, view: View) -> tuple[int, int]:
        """Return the number of the buffer that a view lies in, and its offset there."""
        offset = self.offsets.get(view.buffer, 0) + view.offset
        return self._numbers.get(view.buffer, self.arena), offset


def _without_creations(graph: Graph) -> tuple[Graph, Graph]:
    """Turn the nodes without inputs, whose results follow from sizes, into the first inputs.

    The second graph makes those inputs, with a node for each distinct one.
    """

    def creates(node: Node) -> bool:
        return not node.inputs and node.op.pure and node.op.outputs is None

    nodes = [*filter(creates, graph.nodes)]
    made = [node.output for node in nodes]
    distinct = common_subexpressions(Graph([], nodes, made))
    rest = [node for node in graph.nodes if not creates(node)]
    return replace(graph, inputs=[*made, *graph.inputs], nodes=rest), distinct
