"""The call table: a program's steps as rows that native code runs. Fallbacks return to Python."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as onp

from minigluon.backends.cpu.control_flow import Path, Step
from minigluon.backends.cpu.kernels.kernel import lifted
from minigluon.backends.cpu.runtime.allocator import Words, address_of
from minigluon.backends.cpu.runtime.control import Action, Control
from minigluon.backends.cpu.runtime.jit import Function, compiled
from minigluon.backends.cpu.runtime.scheduler import (
    ARGUMENTS,
    MOST_PIECES,
    ROW_WORDS,
    SMALLEST_PIECE,
)
from minigluon.backends.cpu.runtime.thread_pool import pool
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.view import Extent, View
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import hint, is_static, min_size, size_of, term_of
from minigluon.core.types import INT64, Data
from minigluon.graph.ir import Node

# Cycles of work after which a call returns to Python for a moment, so that Ctrl-C gets through.
_FUEL = 1 << 27

_Memory = ctypes.c_char * (1 << 60)  # to slice, since ctypes would keep a class for each length
Locate = Callable[[View], tuple[int, int]]  # a view's buffer number and offset


class Timing(NamedTuple):
    node: Node
    start: float
    end: float
    is_native: bool


class _Array(NamedTuple):
    """An array of a fallback: its buffer's number, its first element's offset, and its extent."""

    number: int
    offset: int
    extent: Extent

    def on(self, buffers: Words) -> Data:
        start = buffers[self.number] + self.offset - self.extent.offset
        memory = _Memory.from_address(start)
        return self.extent.on(memoryview(memory)[: self.extent.size])


class _Fallback(NamedTuple):
    op: AnyOp
    attrs: Attrs
    inputs: list[_Array]
    outputs: list[_Array]

    def run(self, buffers: Words) -> None:
        assert self.op.compute is not None
        result = self.op.compute(*(array.on(buffers) for array in self.inputs), **self.attrs)
        for array, data in zip(self.outputs, self.op.results(result), strict=True):
            array.on(buffers)[...] = data


class Table:
    """The words for some steps: a row for each, and then each row's arguments.

    `variables` are the symbolic sizes among them, and `fallbacks` the steps that have no row.
    """

    def __init__(self, steps: Sequence[Step], locate: Locate) -> None:
        self._locate, self._functions = locate, list[Function]()  # the code that rows point to
        self._labels = {step: n for n, step in enumerate(steps) if isinstance(step, Control)}
        self.length = len(steps)
        self.fallbacks = {
            n: _Fallback(
                step.op, step.attrs, *(self._arrays(x) for x in (step.inputs, step.outputs))
            )
            for n, step in enumerate(steps)
            if isinstance(step, Fallback)
        }
        words = [0] * (ROW_WORDS * (len(steps) + 1))  # the last row returns to Python
        for number, step in enumerate(steps):
            action, arguments, *work = self._row(step)
            words[ROW_WORDS * number : ROW_WORDS * (number + 1)] = action, 8 * len(words), *work
            words += arguments
        places = [n for n, word in enumerate(words) if not is_static(word)]
        distinct = {expr: n for n, expr in enumerate({term_of(words[n]): 0 for n in places})}
        self.variables = tuple(map(size_of, distinct))
        self._choices = onp.array([distinct[term_of(words[n])] for n in places], INT64)
        self._places, self._words = onp.array(places, INT64), onp.array(hint(words), INT64)

    def _arrays(self, views: Sequence[View]) -> list[_Array]:
        return [_Array(*self._locate(view), view.extent) for view in views]

    def _row(self, step: Step) -> tuple[int, list[int], int, int]:
        """A step's function or action, its arguments, its tasks, and the most pieces to share."""
        if isinstance(step, Fallback):
            return Action.PYTHON, [], 0, 0
        places = [*itertools.chain(*map(self._locate, step.views))]
        if isinstance(step, Control):
            return (
                step.action,
                [self._labels[step.label] if step.label else step.stride, *places],
                0,
                0,
            )
        kernel, sizes = lifted(step.kernel)
        self._functions.append(compiled(kernel))
        pieces = min_size(step.tasks, step.work // SMALLEST_PIECE)
        return self._functions[-1].address, [*places, *step.sizes, *sizes], step.tasks, pieces

    def filled(self, variables: Sequence[int], fallbacks: dict[int, _Fallback]) -> FilledTable:
        """Make the table for some sizes, from `variables` and `fallbacks` as they are at those."""
        words = self._words.copy()
        words[self._places] = onp.array(variables, INT64)[self._choices]
        words[ARGUMENTS : ROW_WORDS * self.length : ROW_WORDS] += address_of(words)
        return FilledTable(self, words, fallbacks)


class FilledTable:
    """A table that is ready to run. It never changes."""

    def __init__(self, table: Table, words: Data, fallbacks: dict[int, _Fallback]) -> None:
        self._table, self._fallbacks, self._end = table, fallbacks, table.length
        self._rows = (ctypes.c_int64 * len(words)).from_buffer(words.data)
        self._pieces = words[MOST_PIECES : ROW_WORDS * self._end : ROW_WORDS]
        self._shared: dict[int, bool] = {}

    def __call__(self, buffers: Words) -> None:
        row = 0
        while row < self._end:
            row = self._advance(row, _FUEL, buffers)

    def _advance(self, row: int, fuel: int, buffers: Words) -> int:
        if row in self._fallbacks:
            self._fallbacks[row].run(buffers)
            return row + 1
        if (shared := self._shared.get(row)) is None:
            shared = self._shared[row] = self._is_worth_sharing(row)
        return pool().run(self._rows, row, fuel, buffers, shared=shared)

    def _is_worth_sharing(self, row: int) -> bool:
        """Whether native code that starts at a row may come to a call that threads can share."""
        stop = next((number for number in self._fallbacks if number > row), self._end)
        may_jump = any(row <= number < stop for number in self._table._labels.values())
        return bool((self._pieces if may_jump else self._pieces[row:stop]).max() > 1)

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
            if row in self._fallbacks:
                running = [timing._replace(is_native=False) for timing in running]
            row = self._advance(row, 1, buffers)
