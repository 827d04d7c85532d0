"""A graph ready to run: tables of kernel calls over one planned arena."""

from __future__ import annotations

import ctypes
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as onp

from minigluon.compiler.lowering import NumPyStep, lower
from minigluon.compiler.memory import blocks, plan_arena
from minigluon.compiler.overwriting import overwrite
from minigluon.compiler.pool import pool
from minigluon.core.state import state
from minigluon.core.types import UINT8, Data
from minigluon.graph.ir import Graph, Node
from minigluon.kernels.kernel import Call, compiled
from minigluon.kernels.target import Target
from minigluon.kernels.view import Buffer, View

_SMALLEST_PIECE = 8000  # cycles of work that are worth handing to another thread

Locate = Callable[[View], tuple[int, int]]  # a view's buffer number and offset
Segment = Callable[[Any], None]  # runs steps on a table of buffer addresses


class Timing(NamedTuple):
    node: Node
    start: float
    end: float
    is_native: bool


class Table:
    """Consecutive kernel calls, which take one native call. It never changes once it is built."""

    def __init__(self, calls: Sequence[Call], locate: Locate) -> None:
        self._functions = [compiled(call.kernel) for call in calls]
        self._arguments = [
            _words([*itertools.chain(*map(locate, call.views)), *call.sizes]) for call in calls
        ]
        pieces = [min(call.tasks, call.work // _SMALLEST_PIECE) for call in calls]
        rows = [
            (function.address, ctypes.addressof(arguments), call.tasks, most)
            for function, arguments, call, most in zip(
                self._functions, self._arguments, calls, pieces, strict=True
            )
        ]
        self._rows = _words([word for row in rows for word in row])
        self._shared = max(pieces) > 1

    def __call__(self, buffers: Any) -> None:
        pool().run(self._rows, len(self._functions), buffers, shared=self._shared)


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def _run_in_numpy(step: NumPyStep, locate: Locate, buffers: Any) -> None:
    def array(view: View) -> Data:
        number, offset = locate(view)
        memory = (ctypes.c_char * view.buffer.size).from_address(
            buffers[number] + offset - view.offset
        )
        return view.on(onp.frombuffer(memoryview(memory), UINT8))

    assert step.op.compute is not None
    result = step.op.compute(*map(array, step.inputs), **step.attrs)
    for view, data in zip(step.outputs, step.op.results(result), strict=True):
        array(view)[...] = data


class Program:
    """Runs a graph of kernels on inputs with the given strides. Threads may run it at once.

    Buffers are numbered: the inputs, the outputs, then the arena. Each run takes its own arena
    and outputs, and passes their addresses to the kernels. The graph's last outputs are stored over
    the inputs numbered in `written`.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[View], target: Target, written: Sequence[int] = ()
    ) -> None:
        self._origins, self._outputs = lower(graph, inputs, target)
        if written:
            pairs = zip(self._outputs[-len(written) :], (inputs[i] for i in written), strict=True)
            self._origins = overwrite(self._origins, list(pairs), target)
            del self._outputs[-len(written) :]
        self.steps = [step for _, step in self._origins]
        self._input_offsets = [view.offset for view in inputs]
        numbers = {view.buffer: n for n, view in enumerate((*inputs, *self._outputs))}
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for turn, step in enumerate(self.steps):
            for view in step.views:
                if view.buffer not in numbers:
                    lifetimes[view.buffer] = lifetimes.get(view.buffer, (turn,))[0], turn
        offsets, self.arena_size = plan_arena(lifetimes)
        self._sizes = [*(view.buffer.size for view in self._outputs), self.arena_size]
        self._addresses = ctypes.c_int64 * (len(numbers) + 1)

        def locate(view: View) -> tuple[int, int]:
            return numbers.get(view.buffer, len(numbers)), offsets.get(view.buffer, 0) + view.offset

        self._locate = locate
        self._segments = self._segments_of(self.steps)

    def _segments_of(self, steps: Iterable[Call | NumPyStep]) -> list[Segment]:
        segments: list[Segment] = []
        for is_native, group in itertools.groupby(steps, lambda step: isinstance(step, Call)):
            run: list[Any] = list(group)
            if is_native:
                segments.append(Table(run, self._locate))
            else:
                segments += [functools.partial(_run_in_numpy, step, self._locate) for step in run]
        return segments

    @functools.cached_property
    def _segments_by_node(self) -> list[tuple[Node, list[Segment]]]:
        groups = itertools.groupby(self._origins, lambda pair: pair[0])
        return [(node, self._segments_of(step for _, step in pairs)) for node, pairs in groups]

    def _run_timed(self, buffers: Any, timings: list[Timing]) -> None:
        for node, segments in self._segments_by_node:
            start = time.perf_counter()
            for segment in segments:
                segment(buffers)
            timings.append(Timing(node, start, time.perf_counter(), isinstance(segment, Table)))

    def bind(self, last: Sequence[Data]) -> Any:
        """A table of addresses with the last inputs filled in. The caller keeps those alive."""
        buffers = self._addresses()
        for number, data in enumerate(last, len(self._input_offsets) - len(last)):
            buffers[number] = data.ctypes.data - self._input_offsets[number]
        return buffers

    def run(self, first: Sequence[Data], bound: Any) -> list[Data]:
        buffers = self._addresses.from_buffer_copy(bound)
        for number, data in enumerate(first):
            buffers[number] = data.ctypes.data - self._input_offsets[number]
        memories = []
        for number, size in enumerate(self._sizes, len(self._input_offsets)):
            memory, buffers[number] = blocks.take(size)
            memories.append(memory)
        if state.timings is not None:
            self._run_timed(buffers, state.timings)
        else:
            for segment in self._segments:
                segment(buffers)
        return list(map(View.on, self._outputs, memories))
