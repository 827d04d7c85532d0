"""The call table: a program's steps as rows that native code runs. Fallbacks return to Python."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as onp

from minigluon.backends.cpu.control_flow import Path, Step
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.runtime.allocator import Words
from minigluon.backends.cpu.runtime.control import Action, Control
from minigluon.backends.cpu.runtime.jit import compiled
from minigluon.backends.cpu.runtime.scheduler import SMALLEST_PIECE
from minigluon.backends.cpu.runtime.thread_pool import pool
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.view import View
from minigluon.core.types import UINT8, Data
from minigluon.graph.ir import Node

# Cycles of work after which a call returns to Python for a moment, so that Ctrl-C gets through.
_FUEL = 1 << 27

Locate = Callable[[View], tuple[int, int]]  # a view's buffer number and offset


class Timing(NamedTuple):
    node: Node
    start: float
    end: float
    is_native: bool


class Table:
    """A row for each step. It never changes once it is built."""

    def __init__(self, steps: Sequence[Step], locate: Locate) -> None:
        self._steps, self._locate = steps, locate
        self._alive: list[object] = []  # what the rows point to
        self._numbers = {step: n for n, step in enumerate(steps) if isinstance(step, Control)}
        rows = [*map(self._row, steps), (Action.PYTHON, 0, 0, 0)]
        self._rows = _words([word for row in rows for word in row])
        # Whether native code that starts at a row may come to a call that is worth sharing.
        self._shared = [most > 1 for *_, most in rows]
        anywhere = any(self._shared)
        for number, step in reversed(list(enumerate(steps))):
            if not isinstance(step, Fallback):
                self._shared[number] |= self._shared[number + 1]
            if isinstance(step, Control):
                self._shared[number] = anywhere

    def _row(self, step: Step) -> tuple[int, int, int, int]:
        if isinstance(step, Fallback):
            return Action.PYTHON, 0, 0, 0
        places = itertools.chain(*map(self._locate, step.views))
        if isinstance(step, Call):
            function, arguments = compiled(step.kernel), _words([*places, *step.sizes])
            self._alive += [function, arguments]
            pieces = min(step.tasks, step.work // SMALLEST_PIECE)
            return function.address, ctypes.addressof(arguments), step.tasks, pieces
        arguments = _words([self._numbers[step.label] if step.label else step.stride, *places])
        self._alive.append(arguments)
        return step.action, ctypes.addressof(arguments), 0, 0

    def __call__(self, buffers: Words) -> None:
        row, end = 0, len(self._steps)
        while row < end:
            row = self._advance(row, _FUEL, buffers)

    def _advance(self, row: int, fuel: int, buffers: Words) -> int:
        step = self._steps[row]
        if not isinstance(step, Fallback):
            return pool().run(self._rows, row, fuel, buffers, shared=self._shared[row])
        _run_fallback(step, self._locate, buffers)
        return row + 1

    def run_timed(self, buffers: Words, paths: Sequence[Path], timings: list[Timing]) -> None:
        """Run row by row, timing each node for as long as it is on the rows' paths."""
        row, running = 0, list[Timing]()
        while True:
            path, now = paths[row] if row < len(paths) else (), time.perf_counter()
            while [timing.node for timing in running] != list(path[: len(running)]):
                timings.append(running.pop()._replace(end=now))
            if not path:
                return
            running += [Timing(node, now, now, True) for node in path[len(running) :]]
            if isinstance(self._steps[row], Fallback):
                running = [timing._replace(is_native=False) for timing in running]
            row = self._advance(row, 1, buffers)


def _words(values: Sequence[int]) -> Words:
    return (ctypes.c_int64 * len(values))(*values)


def _run_fallback(step: Fallback, locate: Locate, buffers: Words) -> None:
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
