"""A schedule ready to run on a GPU, and its binding to some sizes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as onp

from minigluon.backends.cuda.lowering import TABLE, Call
from minigluon.backends.cuda.runtime import allocator
from minigluon.backends.cuda.runtime.context import Context
from minigluon.backends.cuda.runtime.data import GpuData
from minigluon.backends.cuda.runtime.replay import HostCall, Instruction, Player, Row
from minigluon.backends.cuda.runtime.staging import Staging
from minigluon.compiler.control import Action, Control
from minigluon.compiler.control_flow import Step
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.schedule import Creation, Schedule
from minigluon.compiler.timing import run_timed
from minigluon.compiler.view import Extent, View
from minigluon.core.errors import DeviceError
from minigluon.core.state import state
from minigluon.core.types import Data
from minigluon.graph.ir import Graph

ALIGNMENT = 256  # as the driver's, for which the libraries have their fastest kernels
_address_of = operator.attrgetter("address")


class Layout(NamedTuple):
    """All that a program needs to run that may follow symbolic sizes."""

    rows: list[Row]
    creations: list[Creation]
    inputs: list[Extent]
    outputs: list[Extent]
    arena_size: int


class Program(Schedule):
    """A schedule as rows for a `Player`. An input's entry among the buffers is its `address`."""

    work = 0

    def __init__(
        self, context: Context, graph: Graph, inputs: Sequence[View], written: Sequence[int] = ()
    ) -> None:
        super().__init__(graph, inputs, TABLE, written, ALIGNMENT)
        self.context, self.written = context, [len(self.creations) + n for n in written]
        self._labels = {step: n for n, step in enumerate(self.steps) if isinstance(step, Control)}
        self.layout = Layout(
            [*map(self._row, self.steps)],
            self.creations,
            [view.extent for view in self.inputs],
            [view.extent for view in self.outputs],
            self.arena_size,
        )

    def _place(self, view: View) -> tuple[int, int]:
        number, offset = self.locate(view)
        return number, offset - self.inputs[number].offset if number < len(self.inputs) else offset

    def _row(self, step: Step) -> Row:
        if isinstance(step, Control):
            number = self._labels[step.label] if step.label else step.stride
            views = () if step.action is Action.LABEL else step.views
            return Row(Instruction(step.action, number), [*map(self._place, views)])
        places = [*map(self._place, step.views)]
        if isinstance(step, Fallback):
            extents = [view.extent for view in step.views]
            return Row(HostCall(step.op, step.attrs, extents, len(step.inputs)), places)
        assert isinstance(step, Call)
        return Row(step.task, places)

    def with_last(self, last: Sequence[Any]) -> list[int]:
        return [data.address for data in last]

    def bind(self, layout: Layout) -> Binding:
        return Binding(self, layout)


class Binding:
    """A program at some sizes, given its `layout` at those. Threads take turns to run it."""

    def __init__(self, program: Program, layout: Layout) -> None:
        self._program, self._context = program, program.context
        self._player = Player(self._context, layout.rows)
        self._created = [GpuData.of(self._context, create()) for create in layout.creations]
        self._first = [data.address for data in self._created]
        self._registers = [0] * (program.buffer_count - program.arena - 1)
        self._outputs = [x._replace(size=allocator.block_size(x.size)) for x in layout.outputs]
        self._arena_size = layout.arena_size and allocator.block_size(layout.arena_size)
        self._uploads: dict[int, tuple[bytes, GpuData]] = {}
        self._staging = Staging(self._context, layout.inputs, layout.outputs, program.written)

    def run(self, first: Sequence[Any], last: list[int]) -> list[Any]:
        """Add the program's work to the stream, and return its outputs."""
        context, take, outputs = self._context, self._context.allocator.take, []
        with context.card:
            try:
                buffers = [*self._first, *map(_address_of, first), *last]
            except AttributeError:
                buffers = [*self._first, *self._with_uploads(first), *last]
            for size, offset, shape, strides, dtype in self._outputs:
                block = take(size)
                buffers.append(address := block.address)
                outputs.append(GpuData(context, block, address + offset, shape, strides, dtype))
            arena = take(self._arena_size) if self._arena_size else None
            buffers.append(arena.address if arena else 0)
            buffers += self._registers
            if state.timings is not None:
                advance = self._player.stepper(buffers)
                run_timed(advance, self._program.paths, self._player.fallbacks, state.timings)
            elif self._player.is_worth_capturing:
                self._staging.play(self._player, buffers)
            else:
                self._player.play(buffers)
        return outputs

    def _with_uploads(self, inputs: Sequence[Any]) -> list[int]:
        pairs = enumerate(inputs)
        return [x.address if type(x) is GpuData else self._uploaded(n, x) for n, x in pairs]

    def _uploaded(self, number: int, values: Data) -> int:
        """Give an input from the host, such as a learning rate, an address that stays the same."""
        content, known = values.tobytes(), self._uploads.get(number)
        if known is None:
            if not values.flags.c_contiguous or len(self._first) + number in self._program.written:
                raise DeviceError(
                    f"a graph on {self._context.device} was given an array on the CPU, or the "
                    "gradient of one; move it with to_device"
                )
            known = self._uploads[number] = content, GpuData.of(self._context, values)
        elif known[0] != content:
            self._context.card.upload(known[1].address, onp.asarray(values))
            self._uploads[number] = content, known[1]
        return known[1].address
