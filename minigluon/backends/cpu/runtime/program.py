"""A graph ready to run: a table of steps over one planned arena."""

from __future__ import annotations

import ctypes
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as onp

from minigluon.backends.cpu.kernels.kernel import STATUS, Call
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.lowering import table_for
from minigluon.backends.cpu.runtime.allocator import (
    SMALL,
    Words,
    address_of,
    addresses_of,
    blocks,
    scratch,
)
from minigluon.backends.cpu.runtime.table import Contents, FilledTable, Table
from minigluon.compiler.primitives import windows
from minigluon.compiler.schedule import Creation, Schedule
from minigluon.compiler.view import Extent, View
from minigluon.core.errors import out_of_range
from minigluon.core.sizes import is_static
from minigluon.core.state import state
from minigluon.core.types import Data
from minigluon.graph.ir import Graph


class Layout(NamedTuple):
    """All that a program needs to run that may follow symbolic sizes."""

    table: Contents
    creations: list[Creation]
    input_offsets: list[int]
    outputs: list[Extent]
    arena_size: int
    status: int | None  # the offset of `STATUS` in the arena


class Program(Schedule):
    """A schedule with its kernels compiled. `bind` it to run it."""

    def __init__(
        self, graph: Graph, inputs: Sequence[View], target: Target, written: Sequence[int] = ()
    ) -> None:
        super().__init__(graph, inputs, table_for(target), written, lasting=STATUS.buffer)
        self.are_dense = [view.is_row_major and view.fills_buffer for view in self.outputs]
        self.is_symbolic = not is_static(self.arena_size, *(view.size for view in self.outputs))
        self.addresses = ctypes.c_int64 * self.buffer_count
        self.table = Table(self.steps, self.locate)
        self.layout = Layout(
            self.table.contents,
            self.creations,
            [view.offset for view in self.inputs],
            [view.extent for view in self.outputs],
            self.arena_size,
            self.offsets.get(STATUS.buffer),
        )
        # Only windows over images of symbolic size are slower for it, by about a tenth.
        counts = (node.attrs["count"] for node in graph.nodes if node.op is windows)
        calls = (step for step in self.steps if isinstance(step, Call))
        self.work = 0 if is_static(*itertools.chain(*counts)) else sum(call.work for call in calls)

    def bind(self, layout: Layout) -> Binding:
        return Binding(self, layout)

    def with_last(self, last: Sequence[Data]) -> Words:
        """Make a table of addresses with the last inputs filled in. The caller keeps them alive."""
        buffers = self.addresses()
        buffers[len(self.inputs) - len(last) : len(self.inputs)] = [*addresses_of(last)]
        return buffers


class Binding:
    """A program at some sizes, given its `layout` at those. Threads may run it at once.

    Each run takes its own arena and outputs, and passes their addresses to the kernels.
    """

    def __init__(self, program: Program, layout: Layout) -> None:
        self.program, self.layout = program, layout
        self._table = FilledTable(program.table, layout.table)
        self.created = [create() for create in layout.creations]
        self._is_brief = (
            self._table.is_brief and layout.arena_size <= SMALL and layout.status is None
        )

    def addresses(self, first: Sequence[Data], last: Words) -> Words:
        """Copy a table of addresses, and fill in those of the first inputs."""
        buffers, given = self.program.addresses.from_buffer_copy(last), [*self.created, *first]
        buffers[: len(given)] = [*map(operator.sub, addresses_of(given), self.layout.input_offsets)]
        return buffers

    def run(self, first: Sequence[Data], last: Words) -> list[Data] | None:
        """Return the outputs, or None if a kernel has set the repeat flag."""
        program, layout, buffers = self.program, self.layout, self.addresses(first, last)
        outputs: list[Data] = []
        for number, extent in enumerate(layout.outputs, len(program.inputs)):
            if extent.size < SMALL and program.are_dense[len(outputs)]:
                outputs.append(onp.empty(extent.shape, extent.dtype))  # in one step
                buffers[number] = address_of(outputs[-1]) - extent.offset
            else:
                memory, buffers[number] = blocks.take(extent.size, program.is_symbolic)
                outputs.append(extent.on(memory.data))
        if self._is_brief and state.timings is None:
            buffers[program.arena] = scratch.arena
            self._table(buffers)
            return outputs
        if layout.arena_size:
            arena, buffers[program.arena] = blocks.take(layout.arena_size, program.is_symbolic)
        if layout.status is not None:
            status = arena.data[layout.status : layout.status + STATUS.buffer.size].cast("q")
            status[0] = 0
        if state.timings is not None:
            self._table.run_timed(buffers, program.paths, state.timings)
        else:
            self._table(buffers)
        if layout.status is None or not status[0]:
            return outputs
        if arena[layout.status]:
            return None
        raise out_of_range(*status[1:])
