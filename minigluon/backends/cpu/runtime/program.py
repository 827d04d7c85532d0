"""A graph ready to run: a table of steps over one planned arena."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as onp

from minigluon.backends.cpu.control_flow import inline_bodies
from minigluon.backends.cpu.in_place import overwrite
from minigluon.backends.cpu.kernels.kernel import NON_FINITE
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.lowering import lower
from minigluon.backends.cpu.runtime.allocator import SMALL, Words, address_of, addresses_of, blocks
from minigluon.backends.cpu.runtime.control import ZERO, Control
from minigluon.backends.cpu.runtime.table import Contents, FilledTable, Table
from minigluon.compiler.memory_plan import plan_arena
from minigluon.compiler.view import Buffer, Extent, View
from minigluon.core.op import Attrs
from minigluon.core.state import state
from minigluon.core.types import Data, DType
from minigluon.graph.ir import Graph, Node
from minigluon.graph.passes import common_subexpressions


class Layout(NamedTuple):
    """All that a program needs to run that may follow symbolic sizes."""

    table: Contents
    creations: list[tuple[Any, Attrs, DType]]  # of arrays from sizes, such as `arange(length)`
    input_offsets: list[int]
    outputs: list[Extent]
    arena_size: int
    non_finite: int | None  # the flag's offset in the arena


class Program:
    """A lowered graph of kernels, for inputs with the given strides. `bind` it to run it.

    Buffers are numbered: the arrays made from sizes, the inputs, the outputs, the arena, then the
    registers of control steps. The graph's last outputs are stored over the inputs numbered in
    `written`.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[View], target: Target, written: Sequence[int] = ()
    ) -> None:
        graph, creating = _without_creations(graph)
        created = {node.output: View.allocate(node.output.type) for node in creating.nodes}
        overwritten = [inputs[number] for number in written]
        self.inputs = [*created.values(), *inputs]
        origins, outputs = lower(
            graph, [*map(created.__getitem__, creating.outputs), *inputs], target
        )
        if written:
            pairs = zip(outputs[-len(written) :], overwritten, strict=True)
            origins = overwrite(origins, list(pairs), target)
            del outputs[-len(written) :]
        listing = inline_bodies(origins, target)
        self.paths, self.steps = [path for path, _ in listing], [step for _, step in listing]
        numbers = {view.buffer: n for n, view in enumerate((*self.inputs, *outputs))}
        self.arena = arena = len(numbers)
        controls = [step for step in self.steps if isinstance(step, Control)]
        registers = dict.fromkeys(step.register or ZERO for step in controls)
        numbers |= {register: n for n, register in enumerate(registers, arena + 1)}
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for turn, step in enumerate(self.steps):
            for view in step.views:
                if view.buffer not in numbers:
                    lifetimes[view.buffer] = lifetimes.get(view.buffer, (turn,))[0], turn
        if NON_FINITE.buffer in lifetimes:
            lifetimes[NON_FINITE.buffer] = 0, len(self.steps)
        offsets, arena_size = plan_arena(lifetimes)
        self.are_dense = [view.is_row_major and view.fills_buffer for view in outputs]
        self.addresses = ctypes.c_int64 * (len(numbers) + 1)

        def locate(view: View) -> tuple[int, int]:
            return numbers.get(view.buffer, arena), offsets.get(view.buffer, 0) + view.offset

        self.table = Table(self.steps, locate)
        self.layout = Layout(
            self.table.contents,
            [(node.op.compute, node.attrs, node.output.type.dtype) for node in creating.nodes],
            [view.offset for view in self.inputs],
            [view.extent for view in outputs],
            arena_size,
            offsets.get(NON_FINITE.buffer),
        )

    def with_last(self, last: Sequence[Data]) -> Words:
        """Make a table of addresses with the last inputs filled in. The caller keeps them alive."""
        buffers = self.addresses()
        buffers[len(self.inputs) - len(last) : len(self.inputs)] = [*addresses_of(last)]
        return buffers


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


class Binding:
    """A program at some sizes, given its `layout` at those. Threads may run it at once.

    Each run takes its own arena and outputs, and passes their addresses to the kernels.
    """

    def __init__(self, program: Program, layout: Layout) -> None:
        self.program, self.layout = program, layout
        self._table = FilledTable(program.table, layout.table)
        self.created = [
            onp.asarray(compute(**attrs), dtype, "C") for compute, attrs, dtype in layout.creations
        ]

    def run(self, first: Sequence[Data], last: Words) -> list[Data] | None:
        """Return the outputs, or None if a kernel has set the non-finite flag."""
        program, layout = self.program, self.layout
        buffers, given = program.addresses.from_buffer_copy(last), [*self.created, *first]
        buffers[: len(given)] = [*map(operator.sub, addresses_of(given), layout.input_offsets)]
        outputs: list[Data] = []
        for number, extent in enumerate(layout.outputs, len(program.inputs)):
            if extent.size < SMALL and program.are_dense[len(outputs)]:
                outputs.append(onp.empty(extent.shape, extent.dtype))  # in one step
                buffers[number] = address_of(outputs[-1]) - extent.offset
            else:
                memory, buffers[number] = blocks.take(extent.size)
                outputs.append(extent.on(memory.data))
        if layout.arena_size:
            arena, buffers[program.arena] = blocks.take(layout.arena_size)
        if layout.non_finite is not None:
            arena[layout.non_finite] = 0
        if state.timings is not None:
            self._table.run_timed(buffers, program.paths, state.timings)
        else:
            self._table(buffers)
        return None if layout.non_finite is not None and arena[layout.non_finite] else outputs
