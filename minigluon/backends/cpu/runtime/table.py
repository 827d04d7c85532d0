"""The call table: a program's steps as rows that native code runs. Fallbacks return to Python."""

from __future__ import annotations

import array
import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.backends.cpu.kernels.kernel import Call, lifted
from minigluon.backends.cpu.runtime.allocator import Words
from minigluon.backends.cpu.runtime.jit import Function, compiled, compiling
from minigluon.backends.cpu.runtime.scheduler import (
    MOST_PIECES,
    ROW_WORDS,
    SMALLEST_PIECE,
)
from minigluon.backends.cpu.runtime.thread_pool import pool, run_alone
from minigluon.compiler.control import Action, Control
from minigluon.compiler.control_flow import Path, Step
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.timing import Timing, run_timed
from minigluon.compiler.view import Extent, View
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import max_size, min_size, term_of
from minigluon.core.state import state
from minigluon.core.types import Data

# Cycles of work after which a call returns to Python for a moment, so that Ctrl-C gets through.
_FUEL = 1 << 27
_ANY_ROW = -1

_Memory = ctypes.c_char * (1 << 60)  # to slice, since ctypes would keep a class for each length
Locate = Callable[[View], tuple[int, int]]  # a view's buffer number and offset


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
        result = self.op.compute(*(each.on(buffers) for each in self.inputs), **self.attrs)
        for each, data in zip(self.outputs, self.op.results(result), strict=True):
            each.on(buffers)[...] = data


class Contents(NamedTuple):
    """What a table holds, in which sizes may be symbolic."""

    words: tuple[int, ...]
    fallbacks: dict[int, _Fallback]  # by row
    pieces: dict[int, int]  # the most that a call has, from a row on; 1 is not worth sharing


class Table:
    """The compiled code and the words for some steps: a row for each, then their arguments."""

    def __init__(self, steps: Sequence[Step], locate: Locate) -> None:
        self._locate, self._functions = locate, list[Function]()  # the code that rows point to
        self._labels = {step: n for n, step in enumerate(steps) if isinstance(step, Control)}
        self.length, self.has_control = len(steps), bool(self._labels)
        words = [0] * (ROW_WORDS * (len(steps) + 1))  # the last row returns to Python
        self._calls = {n: lifted(x.kernel) for n, x in enumerate(steps) if isinstance(x, Call)}
        with compiling(kernel for kernel, _ in self._calls.values()):
            rows = [*itertools.starmap(self._row, enumerate(steps))]
        for number, (action, arguments, *work) in enumerate(rows):
            first = ROW_WORDS * number
            words[first : first + ROW_WORDS] = action, 8 * (len(words) - first), *work
            words += arguments
        fallbacks = {
            n: _Fallback(step.op, step.attrs, self._arrays(step.inputs), self._arrays(step.outputs))
            for n, step in enumerate(steps)
            if isinstance(step, Fallback)
        }
        pieces = self._most_pieces(words[MOST_PIECES::ROW_WORDS][: len(steps)], list(fallbacks))
        self.contents = Contents(tuple(words), fallbacks, pieces)
        del self._calls
        del self._locate  # a method of the program that holds this table

    def _most_pieces(self, pieces: list[int], fallbacks: list[int]) -> dict[int, int]:
        """Find the most pieces in any call, and in each stretch that runs straight through."""

        def most(own: list[int]) -> int:
            return max_size(1, *{term_of(each): each for each in own}.values())

        stretches = itertools.pairwise([-1, *fallbacks, self.length]) if not self._labels else ()
        return {_ANY_ROW: most(pieces)} | {a + 1: most(pieces[a + 1 : b]) for a, b in stretches}

    def _arrays(self, views: Sequence[View]) -> list[_Array]:
        return [_Array(*self._locate(view), view.extent) for view in views]

    def _row(self, number: int, step: Step) -> tuple[int, list[int], int, int]:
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
        assert isinstance(step, Call)
        kernel, sizes = self._calls[number]
        self._functions.append(compiled(kernel))
        pieces = min_size(step.tasks, step.work // SMALLEST_PIECE)
        return self._functions[-1].address, [*places, *step.sizes, *sizes], step.tasks, pieces


class FilledTable:
    """A table that is ready to run, given its `contents` at some sizes. It never changes."""

    def __init__(self, table: Table, contents: Contents) -> None:
        self._table, self._end = table, table.length  # the table keeps the code loaded
        words, self._fallbacks, self._pieces = contents
        self._words = array.array("q", words)
        self._rows = self._words.buffer_info()[0]
        # Whether it is one native call on one thread, between whose steps no Python runs.
        self.is_brief = not (self._fallbacks or table.has_control) and self._pieces[_ANY_ROW] <= 1

    def __call__(self, buffers: Words) -> None:
        if self.is_brief:
            run_alone(self._rows, buffers)
            return
        row = 0
        while row < self._end:
            row = self._advance(row, _FUEL, buffers)

    def _advance(self, row: int, fuel: int, buffers: Words) -> int:
        if row in self._fallbacks:
            self._fallbacks[row].run(buffers)
            return row + 1
        pieces = self._pieces.get(row) or self._pieces[_ANY_ROW]
        return pool().run(
            self._rows, row, fuel, buffers, shared=pieces > 1 and not state.cores_are_busy
        )

    def run_timed(self, buffers: Words, paths: Sequence[Path], timings: list[Timing]) -> None:
        run_timed(lambda row: self._advance(row, 1, buffers), paths, self._fallbacks, timings)
