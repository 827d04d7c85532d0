"""A graph ready to run: a table of steps over one planned arena."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence

import numpy as onp

from minigluon.backends.cpu.control_flow import inline_bodies
from minigluon.backends.cpu.in_place import overwrite
from minigluon.backends.cpu.kernels.kernel import NON_FINITE
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.lowering import lower
from minigluon.backends.cpu.runtime.allocator import SMALL, Words, address_of, addresses_of, blocks
from minigluon.backends.cpu.runtime.control import ZERO, Control
from minigluon.backends.cpu.runtime.table import Table
from minigluon.compiler.memory_plan import plan_arena
from minigluon.compiler.view import Buffer, View
from minigluon.core.state import state
from minigluon.core.types import Data
from minigluon.graph.ir import Graph


class Program:
    """Runs a graph of kernels on inputs with the given strides. Threads may run it at once.

    Buffers are numbered: the inputs, the outputs, the arena, then the registers of control steps.
    Each run takes its own arena and outputs, and passes their addresses to the kernels. The graph's
    last outputs are stored over the inputs numbered in `written`.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[View], target: Target, written: Sequence[int] = ()
    ) -> None:
        origins, self._outputs = lower(graph, inputs, target)
        if written:
            pairs = zip(self._outputs[-len(written) :], (inputs[i] for i in written), strict=True)
            origins = overwrite(origins, list(pairs), target)
            del self._outputs[-len(written) :]
        listing = inline_bodies(origins, target)
        self._paths, self.steps = [path for path, _ in listing], [step for _, step in listing]
        self._input_offsets = [view.offset for view in inputs]
        numbers = {view.buffer: n for n, view in enumerate((*inputs, *self._outputs))}
        arena = len(numbers)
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
        offsets, self.arena_size = plan_arena(lifetimes)
        self._non_finite, self._arena = offsets.get(NON_FINITE.buffer), arena
        # NumPy makes a small, dense output in one step.
        self._are_small = [
            view.buffer.size < SMALL and view.is_row_major and view.fills_buffer
            for view in self._outputs
        ]
        self._addresses = ctypes.c_int64 * (len(numbers) + 1)

        def locate(view: View) -> tuple[int, int]:
            return numbers.get(view.buffer, arena), offsets.get(view.buffer, 0) + view.offset

        self._table = Table(self.steps, locate)

    def bind(self, last: Sequence[Data]) -> Words:
        """Make a table of addresses with the last inputs filled in. The caller keeps them alive."""
        buffers = self._addresses()
        for number, data in enumerate(last, len(self._input_offsets) - len(last)):
            buffers[number] = address_of(data) - self._input_offsets[number]
        return buffers

    def run(self, first: Sequence[Data], bound: Words) -> list[Data] | None:
        """Return the outputs, or None if a kernel has set the non-finite flag."""
        buffers = self._addresses.from_buffer_copy(bound)
        outputs: list[Data] = []
        buffers[: len(first)] = [*map(operator.sub, addresses_of(first), self._input_offsets)]
        for number, view in enumerate(self._outputs, len(self._input_offsets)):
            if self._are_small[len(outputs)]:
                outputs.append(onp.empty(view.shape, view.dtype))
                buffers[number] = address_of(outputs[-1]) - view.offset
            else:
                memory, buffers[number] = blocks.take(view.buffer.size)
                outputs.append(view.on(memory))
        arena, buffers[self._arena] = blocks.take(self.arena_size)
        if self._non_finite is not None:
            arena[self._non_finite] = 0
        if state.timings is not None:
            self._table.run_timed(buffers, self._paths, state.timings)
        else:
            self._table(buffers)
        return None if self._non_finite is not None and arena[self._non_finite] else outputs
