"""Branches as If, loops over sequences as Scan, and other loops as Loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from minigluon.core.types import BOOL, INT64
from minigluon.formats.onnx.builder import Builder, Extent, Layout, Tensor
from minigluon.formats.onnx.table import writes
from minigluon.formats.onnx.translator import Body
from minigluon.ops.creation import full


@writes("cond")
def _cond(g: Builder, y: Layout, test: Tensor, *inputs: Tensor, then: Body, otherwise: Body) -> Any:
    return g.several(
        "If",
        [value.type.dtype for value in then.graph.outputs],
        test.cast(BOOL),
        then_branch=g.subgraph([], lambda: then(*inputs)),
        else_branch=g.subgraph([], lambda: otherwise(*inputs)),
    )


@writes("function")
def _function(g: Builder, y: Layout, *arrays: Tensor, backward: Body, results: int) -> Any:
    return arrays[:results]


@dataclass
class _Loop:
    """A step maps (states..., a row of each sequence..., constants...) to (go on?, states...,
    outputs...). Both forms give the number of steps, the last states and the stacked outputs.
    """

    g: Builder
    body: Body
    states: Sequence[Tensor]
    sequences: Sequence[Tensor]
    constants: Sequence[Tensor]
    reverse: bool

    def _variables(self, count: int) -> list[Tensor]:
        layouts = self.body.layouts(self.body.graph.inputs[:count])
        return [self.g.variable("step", layout) for layout in layouts]

    def never_stops(self) -> bool:
        node = self.body.graph.producers().get(self.body.graph.outputs[0])
        return node is not None and node.op is full and node.attrs["value"] == 1

    def as_scan(self) -> list[Tensor]:
        dtypes = [value.type.dtype for value in self.body.graph.outputs[1:]]
        count, stacked = len(self.sequences), len(dtypes) - len(self.states)
        variables = self._variables(len(self.states) + count)
        results = self.g.several(
            "Scan",
            dtypes,
            *(*self.states, *self.sequences),
            body=self.g.subgraph(variables, lambda *x: self.body(*x, *self.constants)[1:]),
            num_scan_inputs=count,
            scan_input_directions=[1] * count if self.reverse else None,
            scan_output_directions=[1] * stacked if self.reverse and stacked else None,
        )
        return [self.g.tensor(self.sequences[0].shape[0]), *results]

    def _step(self, row: Extent, states: Sequence[Tensor]) -> list[Tensor]:
        rows = [self.g("Gather", sequence, row) for sequence in self.sequences]
        return self.body(*states, *rows, *self.constants)

    def as_loop(self, length: Extent, limit: Tensor, go: Tensor) -> list[Tensor]:
        g, count = self.g, len(self.states)
        most = g("Max", g("Min", limit.cast(INT64), length), 0)

        def step(number: Tensor, _: Tensor, steps: Tensor, *states: Tensor) -> list[Tensor]:
            again, *results = self._step(most - 1 - number if self.reverse else number, states)
            return [again.cast(BOOL), steps + 1, *results]

        counters = [g.variable("step", Layout((), dtype)) for dtype in (INT64, BOOL, INT64)]
        steps, *results = g.several(
            "Loop",
            [INT64, *(value.type.dtype for value in self.body.graph.outputs[1:])],
            *(most, go.cast(BOOL), 0, *self.states),
            body=g.subgraph([*counters, *self._variables(count)], step),
        )
        outputs = []
        for index, taken in enumerate(results[count:], 1 + count):
            row = self._row_shape(index, taken, steps)

            def rows(size: Extent, row: Tensor = row) -> Tensor:
                return g("Concat", [size], row, axis=0)

            before = most - steps if self.reverse else 0
            taken_rows = taken.reshape(rows(steps))
            ordered = (
                g("Slice", taken_rows, [-1], [-(2**63)], [0], [-1]) if self.reverse else taken_rows
            )
            head, tail = (
                g.full(rows(n), 0, taken.dtype) for n in (before, length - steps - before)
            )
            outputs.append(g("Concat", head, ordered, tail, axis=0))
        return [steps, *results[:count], *outputs]

    def _row_shape(self, index: int, taken: Tensor, steps: Tensor) -> Tensor:
        """Without any step, Loop does not know a free size; a trial step then tells it."""
        g, (layout,) = self.g, self.body.layouts([self.body.graph.outputs[index]])
        if None not in layout.sizes:
            return g.tensor(layout.sizes)
        return g.several(
            "If",
            [INT64],
            steps > 0,
            then_branch=g.subgraph([], lambda: [g("Shape", taken, start=1)]),
            else_branch=g.subgraph([], lambda: [g("Shape", self._step(0, self.states)[index])]),
        )[0]


@writes("scan")
def _scan(
    g: Builder, y: Layout, limit: Tensor, go: Tensor, *inputs: Tensor, body: Body, **attrs: Any
) -> list[Tensor]:
    count, end = attrs["states"], attrs["states"] + attrs["sequences"]
    loop = _Loop(g, body, inputs[:count], inputs[count:end], inputs[end:], attrs["reverse"])
    length = loop.sequences[0].shape[0] if attrs["length"] is None else attrs["length"]
    starts = go.data is not None and go.data.all()
    unlimited = limit.data is not None and limit.data >= 2**31
    if attrs["length"] is None and length != 0 and starts and unlimited and loop.never_stops():
        return loop.as_scan()
    return loop.as_loop(length, limit, go)
