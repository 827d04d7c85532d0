"""The loop behind `foreach` and `while_loop`: Python's `while`, or a node with a body.

A step maps (states..., a row of each sequence...) to (continue?, new states..., outputs...).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.device import HOST, current_device
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.state import state
from minigluon.core.types import BOOL, INT64, ArrayType, Data
from minigluon.graph.autodiff import dependents
from minigluon.graph.control_flow.body import (
    Body,
    Flat,
    emit,
    gradient_graph,
    refuse_shapes,
    replay,
    run_body,
    write_back,
    zeros_of,
)
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Value
from minigluon.graph.tracer import Trace
from minigluon.ops.convolution import convolution
from minigluon.ops.creation import full
from minigluon.ops.linear import fully_connected, matmul
from minigluon.ops.shape import expand_dims

_T = TypeVar("_T")
_NO_LIMIT = 2**62
_GEMMS = (fully_connected, matmul, convolution)


class LoopResult(NamedTuple):
    steps: ndarray  # how many were taken
    states: list[ndarray]  # the final carry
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
) -> LoopResult:
    """Take steps while `go` holds, over the first `limit` of `length` rows, or back over them.

    `length` is that of the sequences unless it is given.
    """
    lengths = [array.type.shape[:1] for array in sequences]
    if () in lengths or any(own != lengths[0] for own in lengths):
        shapes = " and ".join(str(array.type.shape) for array in sequences)
        raise ShapeError(f"cannot loop over shape {shapes}; expected first axes of one length")
    if length is None and not sequences:
        raise ShapeError("a loop has neither a length nor a sequence; expected one of them")
    if length is not None and (length < 0 or any(own != (length,) for own in lengths)):
        raise ShapeError(f"cannot take {length} steps over sequences of lengths {lengths}")
    go = always() if go is None else go
    limit = full(shape=(), value=_NO_LIMIT, dtype="int64") if limit is None else limit
    run = _iterate_eagerly if state.trace is None else _trace_loop
    gpus = (x.device for x in (*states, *sequences) if x.device.memory != HOST)
    with next(gpus, current_device()):
        return run(step, list(states), sequences, length, go, limit, reverse)


def for_each(
    step: Flat, states: Sequence[ndarray], sequences: Sequence[ndarray], *, reverse: bool
) -> tuple[list[ndarray], list[ndarray]]:
    """Scan `step` over every row, with no condition. Return the final states and the outputs."""
    result = iterate(lambda *arrays: [always(), *step(*arrays)], states, sequences, reverse=reverse)
    return result.states, result.outputs


def _step_types(states: Sequence[ndarray], sequences: Sequence[ndarray]) -> list[ArrayType]:
    return [*(x.type for x in states), *(x.type.with_shape(x.type.shape[1:]) for x in sequences)]


def length_of(sequences: Sequence[ndarray | ArrayType | Data], length: int | None) -> int:
    """The most steps that a loop can take: `length`, or else that of its sequences."""
    return sequences[0].shape[0] if length is None else length


def _rows(length: int, limit: ndarray | Data, reverse: bool) -> range:
    return range(min(length, int(limit)))[:: -1 if reverse else 1]


def _iterate_eagerly(
    step: Flat,
    states: list[ndarray],
    sequences: Sequence[ndarray],
    length: int | None,
    go: ndarray,
    limit: ndarray,
    reverse: bool,
) -> LoopResult:
    """Run the loop in Python. Steps get and give copies, so writes stay local, as in a graph."""
    length, sequences = length_of(sequences, length), [x.copy() for x in sequences]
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
    return LoopResult(
        full(shape=(), value=len(rows), dtype="int64"), [x.copy() for x in states], outputs
    )


def _trace_loop(
    step: Flat,
    states: list[ndarray],
    sequences: Sequence[ndarray],
    length: int | None,
    go: ndarray,
    limit: ndarray,
    reverse: bool,
) -> LoopResult:
    """Add a loop node. Outer arrays that a step writes, such as running statistics, are carried."""
    body, count = Body(step, _step_types(states, sequences)), len(states)
    again, *results = body.results
    if [x.type for x in states] != [x.type for x in results[:count]]:
        before, after = ([str(x.type) for x in arrays] for arrays in (states, results[:count]))
        refuse_shapes(
            f"a step turns the states {before} into {after}; in a graph, each must keep its "
            "shape and dtype"
        )
    constants = [x for x in body.captured if not body.writes(x)]
    graph = body.graph(
        [*body.arguments[:count], *body.written, *body.arguments[count:], *constants],
        [again, *results[:count], *body.written, *results[count:]],
    )
    carried, end = count + len(body.written), len(graph.outputs) - 1
    attrs = {"states": carried, "sequences": len(sequences), "length": length, "reverse": reverse}
    trace = state.trace
    assert isinstance(trace, Trace)
    if not trace.exportable:
        saved = _residuals(graph, carried, len(constants)) if state.recording else []
        graph.outputs += saved
        attrs |= {"saved": len(saved), "whole": _has_full_trip_count(trace, limit, go, graph)}
    inputs = limit, go, *states, *body.written, *sequences, *constants
    steps, *finals = emit(loop, scan, *inputs, body=graph, **attrs)
    for array, value in zip(body.written, finals[count:carried], strict=True):
        write_back(array, value, body)
    return LoopResult(steps, finals[:count], finals[carried:end])


def _has_full_trip_count(trace: Trace, limit: ndarray, go: ndarray, body: Graph) -> bool:
    """Whether the graph shows that nothing can stop the loop early."""
    least = {trace.value_of(limit): _NO_LIMIT, trace.value_of(go): 1, body.outputs[0]: 1}
    filled = (node for node in (*trace.nodes, *body.nodes) if node.op is full)
    numbers = {node.output: node.attrs["value"] for node in filled}
    return all(numbers.get(value, 0) >= number for value, number in least.items())


def _residuals(body: Graph, states: int, constants: int) -> list[Value]:
    """Choose what to save for the VJP: the states, and what would take a GEMM to recompute.

    The compiler stacks only those of them that the gradient then reads.
    """
    varying, costly = set(body.inputs[: len(body.inputs) - constants]), set[Value]()
    saved = body.inputs[:states]
    for node in body.nodes:
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if node.op in _GEMMS or not costly.isdisjoint(node.inputs):
            costly.update(node.outputs)
            saved += () if node.op.view or node.bodies else node.outputs
    return saved


def parts(
    inputs: Sequence[_T], states: int, sequences: int, **_: object
) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
    """Split a loop's operands into states, sequences and constants."""
    return inputs[:states], inputs[states : states + sequences], inputs[states + sequences :]


def _infer(
    limit: ArrayType | Data,
    go: ArrayType | Data,
    *inputs: ArrayType | Data,
    body: Graph,
    length: int | None,
    **attrs: Any,
) -> list[ArrayType]:
    states, sequences, _ = parts(inputs, **attrs)
    found = [ArrayType(x.shape, x.dtype) for x in (limit, go, body.outputs[0].type)]
    if found != [((), INT64), ((), BOOL), ((), BOOL)]:
        raise ShapeError(
            f"its limit and conditions are {', '.join(map(str, found))}; expected one int64 and "
            "two booleans, each of shape ()"
        )
    rows = length_of(sequences, length)
    kinds = [value.type for value in body.outputs[1:]]
    stacked = [kind.with_shape((rows, *kind.shape)) for kind in kinds[len(states) :]]
    return [ArrayType((), INT64), *kinds[: len(states)], *stacked]


def _compute(
    limit: Data, go: Data, *inputs: Data, body: Graph, reverse: bool, **attrs: Any
) -> list[int | Data]:
    states, sequences, constants = parts(inputs, **attrs)
    length = length_of(sequences, attrs["length"])
    outputs = [
        onp.zeros(*kind)
        for kind in _infer(limit, go, *inputs, body=body, **attrs)[1 + len(states) :]
    ]
    count = 0
    for row in _rows(length, limit, reverse):
        if not go:
            break
        go, *results = run_body(body, [*states, *(x[row, ...] for x in sequences), *constants])
        states, count = results[: len(states)], count + 1
        for output, value in zip(outputs, results[len(states) :], strict=True):
            output[row] = value
    return [count, *(x.copy() for x in states), *outputs]


def _differentiable_states(body: Graph, wanted: Sequence[bool], states: int) -> list[bool]:
    """Extend `wanted` to each state that some step computes from a wanted input."""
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


def _vjp(
    wanted: Sequence[bool],
    heads: Sequence[ndarray | None],
    results: Arrays,
    limit: ndarray,
    go: ndarray,
    *inputs: ndarray,
    body: Graph,
    **attrs: Any,
) -> list[ndarray | None]:
    """Run the body's VJP in a loop of the opposite direction.

    It carries the gradients of the states, and the running sums of those of the constants.
    Its sequences are what the forward steps read or saved, and the gradients of their outputs.
    Its outputs are the gradients of the sequences.
    """
    count = attrs["states"]
    if count and not attrs["saved"]:  # it is part of a gradient itself: run it again, saving states
        body = replace(body, outputs=[*body.outputs, *body.inputs[:count]])
        attrs, heads = attrs | {"saved": count}, (*heads, *[None] * count)
        results = loop(limit, go, *inputs, body=body, **attrs)
    needed = _differentiable_states(body, wanted[2:], count)
    states, sequences, constants = parts(inputs, **attrs)
    of_states, of_sequences, of_constants = parts(needed, **attrs)
    arrived = [head is not None for head in heads[1 + count :]]
    ends: list[Value] = [
        *compress(body.outputs[1:], of_states),
        *compress(body.outputs[1 + count :], arrived),
    ]
    variables = list(compress(body.inputs, needed))
    first = len(results) - attrs["saved"]
    stacks = dict(zip(body.outputs[first:], results[first:], strict=True))
    known = [value for value in stacks if value not in body.inputs]
    joint, reached = gradient_graph(body, variables, ends, known)
    carried, summed = sum(of_states), sum(of_constants)
    dstates, doutputs, _ = parts(joint.inputs[len(body.inputs) + len(known) :], carried, len(ends))
    # Of the stacked values, the backward loop takes only those that it reads.
    stacks |= zip(body.inputs[count:], sequences, strict=False)
    stacks |= zip(doutputs, (dy for dy in heads[1 + count :] if dy is not None), strict=True)
    uses = joint.uses()
    rows = [value for value in stacks if uses[value]]
    joint.inputs = [*dstates, *rows, *parts(body.inputs, **attrs)[2]]

    def step(*arrays: ndarray) -> list[ndarray]:
        dstates, totals, seen = parts(arrays, carried, summed)
        found = dict(zip(reached, interpret(joint, [*dstates, *seen, *constants]), strict=True))
        gradients = [found[x] if x in found else zeros_of(x.type) for x in variables]
        dstates, drows, shares = parts(gradients, carried, sum(of_sequences))
        return [always(), *dstates, *map(ndarray.__add__, totals, shares), *drows]

    last = [
        zeros_of(x.type) if dx is None else dx for dx, x in zip(heads[1:], states, strict=False)
    ]
    back = iterate(
        step,
        [
            *compress(last, of_states),
            *(zeros_of(x.type) for x in compress(constants, of_constants)),
        ],
        [stacks[value] for value in rows],
        length=length_of(sequences, attrs["length"]),
        limit=None if attrs["whole"] else results[0],
        reverse=not attrs["reverse"],
    )
    found = iter([*back.states[:carried], *back.outputs, *back.states[carried:]])
    return [None, None, *(next(found) if need else None for need in needed)]


def _retrace(
    limit: ndarray, go: ndarray, *inputs: ndarray, body: Graph, **attrs: Any
) -> list[ndarray]:
    states, sequences, constants = parts(inputs, **attrs)
    steps, finals, outputs = iterate(
        lambda *arrays: replay(body, [*arrays, *constants]),
        states,
        sequences,
        length=attrs["length"],
        go=go,
        limit=limit,
        reverse=attrs["reverse"],
    )
    return [steps, *finals, *outputs]


_ATTRS = {"body": REQUIRED, "states": 0, "sequences": 0, "length": None, "reverse": False}

# Inputs: the most steps, whether to start, states, sequences, and the body's other inputs.
# The last `saved` outputs are residuals. The VJP reads only the rows of steps that were taken.
# A `whole` loop is known to take a step for every row.
loop = Op[Arrays](
    "loop",
    attrs=_ATTRS | {"saved": 0, "whole": False},
    infer=_infer,
    compute=_compute,
    grad=_vjp,
    outputs=lambda body, **_: len(body.outputs),
    in_files=False,
)
scan = Op[Arrays]("scan", attrs=_ATTRS, formula=_retrace, outputs=loop.outputs)
