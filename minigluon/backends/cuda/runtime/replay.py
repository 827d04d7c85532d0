"""Running a program's rows: as CUDA graphs, between the rows that need the host.

A *stretch* is the work from one row up to the next at which the host has to wait for the card: a
fallback, or a test of a value. Python follows the control steps within it, so a loop of a known
length is one stretch. A graph has fixed addresses, so there is a stretch for each state of the
buffers. It is captured when that state comes back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as onp

from minigluon.backends.cuda.nvidia import Work
from minigluon.backends.cuda.runtime.context import Context
from minigluon.backends.cuda.runtime.data import GpuData
from minigluon.compiler.control import Action
from minigluon.compiler.view import Extent
from minigluon.core.device import CPU
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.types import BOOL, INT64

_FEWEST_FOR_GRAPH = 3  # launches; fewer are as quick one by one
_LONGEST_STRETCH = 4096
_MOST_KEPT, _LEAST_WEIGHT = 1 << 15, 256  # launches in all stretches, and that each counts for
_READS = Action.LOAD, Action.JUMP_UNLESS


class Instruction(NamedTuple):
    """A control step's action, and its stride or the row of its label."""

    action: Action
    number: int


class HostCall(NamedTuple):
    """An operator without a kernel. Its arrays are so many `inputs`, then the outputs."""

    op: AnyOp
    attrs: Attrs
    arrays: list[Extent]
    inputs: int


class Row(NamedTuple):
    """A task, and for each of its views a buffer's number and an offset."""

    task: Any
    places: list[tuple[int, int]]


@dataclass(slots=True)
class _Stretch:
    work: Sequence[Work]
    end: int  # the row after it
    buffers: list[int]  # as it leaves them


class Player:
    """Runs rows, inside `with card:`. `buffers` has each buffer's address or register's value."""

    def __init__(self, context: Context, rows: Sequence[Row]) -> None:
        self._context, self._rows = context, rows
        self.fallbacks = {n for n, row in enumerate(rows) if type(row.task) is HostCall}
        self._on_host = self.fallbacks | {
            n for n, (task, _) in enumerate(rows) if type(task) is Instruction and task[0] in _READS
        }
        self.is_worth_capturing = len(rows) - len(self._on_host) >= _FEWEST_FOR_GRAPH
        self._stretches: dict[tuple[int, ...], _Stretch] = {}
        self._kept, self._epoch = 0, context.allocator.epoch

    def play(self, buffers: list[int]) -> bool:
        """Run all rows. Return whether it had seen these buffers before."""
        row, is_known = 0, True
        if self._epoch != self._context.allocator.epoch:  # graphs may name memory that is gone
            self._forget()
        while row < len(self._rows):
            if row in self._on_host:
                row = self._run_on_host(row, buffers)
                continue
            stretch = self._stretches.get(key := (row, *buffers))
            if stretch is None:
                stretch, is_known = self._plan(row, buffers, _LONGEST_STRETCH), False
                if self._kept > _MOST_KEPT:
                    self._forget()
                self._stretches[key] = stretch
                self._kept += max(len(stretch.work), _LEAST_WEIGHT)
            elif len(stretch.work) >= _FEWEST_FOR_GRAPH:
                stretch.work = [self._context.card.capture(stretch.work)]
            for work in stretch.work:
                work()
            row, buffers = stretch.end, stretch.buffers.copy()
        return is_known

    def stepper(self, buffers: list[int]) -> Callable[[int], int]:
        """Make a function that finishes one row, and returns the number of the next."""

        def advance(row: int) -> int:
            if row in self._on_host:
                row = self._run_on_host(row, buffers)
            else:
                stretch = self._plan(row, buffers, 1)
                row, buffers[:] = stretch.end, stretch.buffers
                for work in stretch.work:
                    work()
            self._context.card.wait()
            return row

        self._context.card.wait()
        return advance

    def _forget(self) -> None:
        self._stretches, self._kept, self._epoch = {}, 0, self._context.allocator.epoch

    def _plan(self, row: int, buffers: list[int], most_rows: int) -> _Stretch:
        buffers, work, card = buffers.copy(), list[Work](), self._context.card
        for _ in range(most_rows):
            if row == len(self._rows) or row in self._on_host:
                break
            task, places = self._rows[row]
            row, values = row + 1, [buffers[number] + offset for number, offset in places]
            if type(task) is not Instruction:
                work.append(self._context.work(task, values))
            elif task.action is Action.SET:
                buffers[places[0][0]] = values[1] + values[2] * task.number
            elif task.action is Action.STORE:
                for half, word in enumerate(divmod(values[1], 1 << 32)[::-1]):
                    work.append(functools.partial(card.fill, values[0] + 4 * half, word, 1))
            elif task.action is Action.JUMP_UNLESS_LESS and not values[0] < values[1]:
                row = task.number
        return _Stretch(work, row, buffers)

    def _run_on_host(self, row: int, buffers: list[int]) -> int:
        task, places = self._rows[row]
        addresses = [buffers[number] + offset for number, offset in places]
        if type(task) is HostCall:
            arrays = [
                GpuData(self._context, None, address, *extent[2:])
                for address, extent in zip(addresses, task.arrays, strict=True)
            ]
            assert task.op.compute is not None
            with CPU:
                result = task.op.compute(*map(onp.asarray, arrays[: task.inputs]), **task.attrs)
            for data, values in zip(arrays[task.inputs :], task.op.results(result), strict=True):
                data[...] = values
            return row + 1
        found = onp.empty(1, INT64 if task.action is Action.LOAD else BOOL)
        self._context.card.download(addresses[-1], found)
        if task.action is Action.LOAD:
            buffers[places[0][0]] = found.item()
        return row + 1 if task.action is Action.LOAD or found.item() else task.number
