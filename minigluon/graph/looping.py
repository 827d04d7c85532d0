"""The one loop behind `foreach` and `while_loop`: Python's `while`, or a node with a body.

A step maps (states..., a row of each sequence...) to (go on?, new states..., outputs...).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Op
from minigluon.core.state import state
from minigluon.core.types import INT64, ArrayType, Data
from minigluon.graph.autodiff import dependents
from minigluon.graph.bodies import Body, Flat, emit, runner, with_gradients, write_back
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Value
from minigluon.graph.tracer import Trace
from minigluon.ops.creation import full, full_like
from minigluon.ops.shape import expand_dims

_NO_LIMIT = 2**62


class Looped(NamedTuple):
    steps: ndarray  # how many were taken
    states: list[ndarray]
    outputs: list[ndarray]  # a row for each possible step; zeros for those not taken


def always() -> ndarray:
    return call("full", shape=(), value=True, dtype="bool")


def iterate(
    step: Flat,
    states: Sequence[ndarray],
    sequences: Sequence[ndarray] = (),
    *,
    length: int | None = None,
    go: ndarray | None = None,
    limit: ndarray | None = None,
    reverse: bool = False,
) -> Looped:
    """Take steps while `go` holds, over the first `limit` of `length` rows, or back over them.

    `length` is that of the sequences unless it is given.
    """
    lengths = [array.type.shape[:1] for array in sequences]
    if () in lengths or len(set(lengths)) > 1:
        shapes = " and ".join(str(array.type.shape) for array in sequences)
        raise ShapeError(f"cannot loop over shape {shapes}; expected first axes of one length")
    go = always() if go is None else go
    limit = full(shape=(), value=_NO_LIMIT, dtype="int64") if limit is None else limit
    run = _in_python if state.trace is None else _in_graph
    return run(step, list(states), sequences, length, go, limit, reverse)


def _step_types(states: Sequence[ndarray], sequences: Sequence[ndarray]) -> list[ArrayType]:
    return [*(x.type for x in states), *(x.type.with_shape(x.type.shape[1:]) for x in sequences)]


def _rows(length: int, limit: Any, reverse: bool) -> range:
    return range(min(length, int(limit)))[:: -1 if reverse else 1]


def _in_python(
    step: Flat,
    states: list[ndarray],
    sequences: Sequence[ndarray],
    length: int | None,
    go: ndarray,
    limit: ndarray,
    reverse: bool,
) -> Looped:
    """Steps get and give copies, so that what one writes to in place is its own, as in a graph."""
    length = len(sequences[0]) if length is None else length
    rows: dict[int, list[ndarray]] = {}
    for row in _rows(length, limit, reverse):
        if not go:
            break
        go, *results = step(
            *(x.copy() for x in states), *(call("slice", x, subscript=(row,)) for x in sequences)
        )
        states, rows[row] = (
            results[: len(states)],
            [expand_dims(x, axis=0) for x in results[len(states) :]],
        )
    if rows:
        blank = [x.type for x in next(iter(rows.values()))]
    else:  # only a trace can tell what the outputs would have been
        trace = Trace()
        trace.for_types = True
        with trace.active():
            results = list(step(*map(trace.input, _step_types(states, sequences))))
        blank = [x.type.with_shape((1, *x.type.shape)) for x in results[1 + len(states) :]]
    outputs = []
    for index, kind in enumerate(blank):
        taken = [rows[row][index] for row in sorted(rows)]
        rest = full(shape=(length - len(rows), *kind.shape[1:]), value=0, dtype=kind.dtype.name)
        outputs.append(call("concatenate", *taken, rest, dim=0))
    return Looped(
        full(shape=(), value=len(rows), dtype="int64"), [x.copy() for x in states], outputs
    )


def _in_graph(
    step: Flat,
    states: list[ndarray],
    sequences: Sequence[ndarray],
    length: int | None,
    go: ndarray,
    limit: ndarray,
    reverse: bool,
) -> Looped:
    """Outer arrays that a step writes to, such as running statistics, become more states."""
    body, count = Body(step, _step_types(states, sequences)), len(states)
    again, *results = body.results
    before, after = ([str(x.type) for x in arrays] for arrays in (states, results[:count]))
    if before != after:
        raise ShapeError(
            f"a step turns the states {before} into {after}; in a graph, each must keep its "
            "shape and dtype"
        )
    constants = [x for x in body.captured if not any(x is other for other in body.written)]
    graph = body.graph(
        [*body.arguments[:count], *body.written, *body.arguments[count:], *constants],
        [again, *results[:count], *body.written, *results[count:]],
    )
    carried, end = count + len(body.written), len(graph.outputs) - 1
    if state.recording and not state.trace.portable:  # type: ignore[union-attr]
        graph.outputs += graph.inputs[:carried]  # backward needs the states of every step
    attrs = {"states": carried, "sequences": len(sequences), "length": length, "reverse": reverse}
    inputs = limit, go, *states, *body.written, *sequences, *constants
    steps, *finals = emit(loop, scan, *inputs, body=graph, **attrs)
    write_back(body.written, finals[count:carried], [(graph, 1 + count)])
    return Looped(steps, finals[:count], finals[carried:end])


def _parts(inputs: Sequence[Any], states: int, sequences: int, **_: Any) -> tuple[Any, Any, Any]:
    """States, sequences and constants."""
    return inputs[:states], inputs[states : states + sequences], inputs[states + sequences :]


def _types(
    limit: Any, go: Any, *inputs: Any, body: Any, length: int | None, **attrs: Any
) -> list[ArrayType]:
    states, sequences, _ = _parts(inputs, **attrs)
    rows = sequences[0].shape[0] if length is None else length
    kinds = [value.type for value in body.outputs[1:]]
    stacked = [kind.with_shape((rows, *kind.shape)) for kind in kinds[len(states) :]]
    return [ArrayType((), INT64), *kinds[: len(states)], *stacked]


def _compute(
    limit: Data, go: Data, *inputs: Data, body: Any, reverse: bool, **attrs: Any
) -> list[Any]:
    states, sequences, constants = _parts(inputs, **attrs)
    length = len(sequences[0]) if attrs["length"] is None else attrs["length"]
    outputs = [
        onp.zeros(*kind)
        for kind in _types(limit, go, *inputs, body=body, **attrs)[1 + len(states) :]
    ]
    step, count = runner(body, constants), 0
    for row in _rows(length, limit, reverse):
        if not go:
            break
        go, *results = step([*states, *(sequence[row, ...] for sequence in sequences)])
        states, count = results[: len(states)], count + 1
        for output, value in zip(outputs, results[len(states) :], strict=True):
            output[row] = value
    return [count, *(x.copy() for x in states), *outputs]


def _differentiable_states(body: Graph, wanted: Sequence[bool], states: int) -> list[bool]:
    """A state needs a gradient if it is wanted, or if any step makes it from one that does."""
    needed = list(wanted)
    while True:
        reached = dependents(body, list(compress(body.inputs, needed)))
        found = [
            need or value in reached
            for need, value in zip(needed[:states], body.outputs[1:], strict=False)
        ]
        if found == needed[:states]:
            return needed
        needed[:states] = found


def _gradient(
    wanted: Sequence[bool],
    heads: Any,
    results: Any,
    limit: Any,
    go: Any,
    *inputs: ndarray,
    body: Graph,
    **attrs: Any,
) -> list[ndarray | None]:
    """A loop the other way. Its states are the gradients of the states and of the constants."""
    count = attrs["states"]
    needed = _differentiable_states(body, wanted[2:], count)
    states, sequences, constants = _parts(inputs, **attrs)
    of_states, of_sequences, of_constants = _parts(needed, **attrs)
    arrived = [head is not None for head in heads[1 + count :]]
    ends: list[Value] = [
        *compress(body.outputs[1:], of_states),
        *compress(body.outputs[1 + count :], arrived),
    ]
    gradients = with_gradients(body, list(compress(body.inputs, needed)), ends)
    carried, summed = sum(of_states), sum(of_constants)

    def step(*arrays: ndarray) -> list[ndarray]:
        dstates, totals, rows = _parts(arrays, carried, summed)
        seen, doutputs = rows[: count + len(sequences)], rows[count + len(sequences) :]
        found = gradients([*seen, *constants], [*dstates, *doutputs])
        pairs = zip(found, compress([*seen, *constants], needed), strict=True)
        dstates, drows, shares = _parts(
            [_or_zeros(dx, x) for dx, x in pairs], carried, sum(of_sequences)
        )
        return [always(), *dstates, *map(ndarray.__add__, totals, shares), *drows]

    last = compress(map(_or_zeros, heads[1:], states), of_states)
    totals = (_or_zeros(None, x) for x in compress(constants, of_constants))
    history = results[len(results) - count :]
    back = iterate(
        step,
        [*last, *totals],
        [*history, *sequences, *compress(heads[1 + count :], arrived)],
        limit=results[0],
        reverse=not attrs["reverse"],
    )
    found = iter([*back.states[:carried], *back.outputs, *back.states[carried:]])
    return [None, None, *(next(found) if need else None for need in needed)]


def _or_zeros(gradient: ndarray | None, like: ndarray) -> ndarray:
    result: ndarray = full_like(like, fill_value=0) if gradient is None else gradient
    return result


def _retrace(
    limit: ndarray, go: ndarray, *inputs: ndarray, body: Graph, **attrs: Any
) -> list[ndarray]:
    states, sequences, constants = _parts(inputs, **attrs)
    steps, finals, outputs = iterate(
        lambda *arrays: interpret(body, [*arrays, *constants]),
        states,
        sequences,
        length=attrs["length"],
        go=go,
        limit=limit,
        reverse=attrs["reverse"],
    )
    return [steps, *finals, *outputs]


# Inputs: the most steps, whether to start, states, sequences, and the body's other inputs.
loop = Op(
    "loop",
    attrs={"body": REQUIRED, "states": 0, "sequences": 0, "length": None, "reverse": False},
    infer=_types,
    compute=_compute,
    grad=_gradient,
    outputs=lambda body, **_: len(body.outputs),
    in_files=False,
)
scan = Op("scan", attrs=loop.attrs, formula=_retrace, outputs=loop.outputs)
