"""Lowering loops and branches: their bodies' steps in line, between control steps.

A body reads and writes through cursors, so rows and states are used where they lie.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from minigluon.compiler.control import ZERO, Action, Control, assign, jump, value
from minigluon.compiler.lowering import Fallback, KernelCall, LoweringTable
from minigluon.compiler.memory_plan import ALIGNMENT
from minigluon.compiler.passes.loops.bodies import native_branch, native_loop
from minigluon.compiler.view import Buffer, View
from minigluon.core.sizes import same
from minigluon.core.types import INT64, ArrayType, rounded_up
from minigluon.graph.control_flow.loop import parts
from minigluon.graph.ir import Graph, Node, Value

Step: TypeAlias = KernelCall | Fallback | Control
Path: TypeAlias = tuple[Node, ...]  # the loops and branches around a step, then its own node


def inline_bodies(
    origins: Sequence[tuple[Node, KernelCall | Fallback]],
    table: LoweringTable[Any, Any],
    around: Path = (),
) -> list[tuple[Path, Step]]:
    """The steps of a lowered graph, with the body of each loop and branch inlined."""
    steps: list[tuple[Path, Step]] = []
    for node, step in origins:
        listing = _Listing((*around, node), table)
        if not isinstance(step, Fallback):
            listing.add(step)
        elif step.op is native_loop:
            _add_loop(listing, step)
        elif step.op is native_branch:
            _add_branch(listing, step)
        else:
            listing.add(step)
        steps += listing.steps
    return steps


class _Listing:
    """The steps of one node."""

    def __init__(self, path: Path, table: LoweringTable[Any, Any]) -> None:
        self.path, self.table = path, table
        self.steps: list[tuple[Path, Step]] = []

    def add(self, *steps: Step) -> None:
        self.steps += [(self.path, step) for step in steps]

    def copy(self, source: View, destination: View) -> None:
        if not same(destination.size, 0):
            self.add(self.table.copy(source, destination))

    def clear(self, destination: View) -> None:
        zero = View.allocate(ArrayType((), INT64))  # whose bytes are 0 in any dtype
        self.add(Control(Action.STORE, [zero, value()]))
        self.copy(replace(zero, dtype=destination.dtype), destination)

    def point(self, cursor: View, rows: View, index: Buffer = ZERO) -> View:
        """Set a cursor to a row of an array."""
        start = replace(rows, offset=rows.offset - cursor.offset)
        self.add(assign(cursor.buffer, start, index, rows.strides[0]))
        return cursor

    def row(self, rows: View, index: Buffer = ZERO) -> View:
        """A new cursor, set to a row of an array."""
        cursor = View.strided(ArrayType(rows.shape[1:], rows.dtype), rows.strides[1:])
        return self.point(cursor, rows, index)


class _Body:
    """A lowered body. Say where its results go, then `finish` it."""

    def __init__(
        self,
        listing: _Listing,
        graph: Graph,
        inputs: Sequence[View],
        results: Sequence[Value],
        donated: Mapping[Value, View] | None = None,
    ) -> None:
        self._listing = listing
        distinct = list(dict.fromkeys(results))
        self._origins, views = listing.table.lower(graph.pruned(distinct), inputs, donated)
        self.made = dict(zip(distinct, views, strict=True))
        self.placed: set[Value] = set()
        self._copies: list[tuple[View, View]] = []

    def deliver(self, result: Value, rows: View, index: Buffer = ZERO) -> View:
        """Put a result in a row of an array: compute it there if possible, or else copy it."""
        view = self.made[result]
        if result not in self.placed and view.fills_buffer and view.has_strides(rows.strides[1:]):
            self.placed.add(result)
            return self._listing.point(view, rows, index)
        self._copies.append((view, self._listing.row(rows, index)))
        return self._copies[-1][1]

    def finish(self) -> None:
        listing = self._listing
        listing.steps += inline_bodies(self._origins, listing.table, listing.path)
        for source, destination in self._copies:
            listing.copy(source, destination)


def _as_rows(view: View, count: int = 1, stride: int = 0) -> View:
    return replace(view, shape=(count, *view.shape), strides=(stride, *view.strides))


def _add_branch(listing: _Listing, step: Fallback) -> None:
    test, *inputs = step.inputs

    def add_side(graph: Graph) -> None:
        body = _Body(listing, graph, inputs, graph.outputs)
        for result, output in zip(graph.outputs, step.outputs, strict=True):
            body.deliver(result, _as_rows(output))
        body.finish()

    otherwise, end = Control(Action.LABEL), Control(Action.LABEL, step.views)
    listing.add(Control(Action.JUMP_UNLESS, [test], label=otherwise))
    add_side(step.attrs["then"])
    listing.add(jump(end), otherwise)
    add_side(step.attrs["otherwise"])
    listing.add(end)


def _double_buffer(kind: ArrayType) -> View:
    """A double buffer for a state: steps take turns to read one row and write the other."""
    row = View.allocate(kind)
    stride = rounded_up(row.buffer.size, ALIGNMENT)
    return _as_rows(replace(row, buffer=Buffer(2 * stride)), 2, stride)


def _add_start(listing: _Listing, step: Fallback, rows: Buffer, end: Control) -> None:
    """Set `rows` to the most steps. A loop that may stop early first clears its outputs."""
    (limit, go, *_), (_, *results), attrs = step.inputs, step.outputs, step.attrs
    listing.add(assign(rows, value(plus=attrs["length"])))
    if attrs["whole"]:
        return
    for stack in results[attrs["states"] : len(results) - attrs["saved"]]:
        listing.clear(stack)
    given, unlimited = Buffer(0), Control(Action.LABEL)
    listing.add(
        Control(Action.LOAD, [value(given), limit]),
        Control(Action.JUMP_UNLESS_LESS, [value(given), value(rows)], label=unlimited),
        assign(rows, value(given)),
        unlimited,
        Control(Action.JUMP_UNLESS, [go], label=end),
    )


def _add_loop(listing: _Listing, step: Fallback) -> None:
    """`while taken < rows`: point cursors at the row, run the body, point at the new states."""
    attrs, graph = step.attrs, step.attrs["body"]
    first, sequences, constants = parts(step.inputs[2:], **attrs)
    (steps,), finals, stacks = parts(step.outputs, 1, len(first))
    (again,), following, outputs = parts(graph.outputs, 1, len(first))
    buffers = [_double_buffer(view.type) for view in first]
    # A step reads again what the one before it read, so all of this lives from start to end.
    start, end = (Control(Action.LABEL, [*step.views, *buffers]) for _ in range(2))
    top = Control(Action.LABEL)
    rows, taken, row, parity = (Buffer(0) for _ in range(4))

    listing.add(start, assign(taken, value()), assign(parity, value()))
    states = [listing.row(buffer) for buffer in buffers]
    for source, state in zip(first, states, strict=True):
        listing.copy(source, state)
    _add_start(listing, step, rows, end)

    listing.add(
        top,
        Control(Action.JUMP_UNLESS_LESS, [value(taken), value(rows)], label=end),
        assign(row, value(rows, -1), taken, -1) if attrs["reverse"] else assign(row, value(taken)),
        assign(parity, value(plus=1), parity, -1),
    )
    inputs = [*states, *(listing.row(sequence, row) for sequence in sequences), *constants]
    # A state that lies in its own buffer may be updated there, as a key-value cache is.
    counts = Counter(graph.outputs)
    donated = {new: old for new, old in zip(following, states, strict=True) if counts[new] == 1}
    results = graph.outputs[1:] if attrs["whole"] else graph.outputs
    body = _Body(listing, graph, inputs, results, donated)
    body.placed.update(new for new, old in donated.items() if body.made[new].buffer is old.buffer)
    for result, stack in zip(outputs, stacks, strict=True):
        body.deliver(result, stack, row)
    left = [  # a state that is an output too, or was updated in place, is read from there
        body.made[result]
        if result in body.placed and body.made[result].is_row_major
        else body.deliver(result, buffer, parity)
        for result, buffer in zip(following, buffers, strict=True)
    ]
    body.finish()
    listing.add(*(assign(state.buffer, view) for state, view in zip(states, left, strict=True)))
    listing.add(assign(taken, value(taken, 1)))
    if not attrs["whole"]:
        listing.add(Control(Action.JUMP_UNLESS, [body.made[again]], label=end))
    listing.add(jump(top), end, Control(Action.STORE, [steps, value(taken)]))

    for state, final in zip(states, finals, strict=True):
        listing.copy(state, final)
    listing.add(Control(Action.LABEL, end.views))
