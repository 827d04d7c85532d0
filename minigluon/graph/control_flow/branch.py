"""The branch behind `cond`: Python's `if`, or a node with two bodies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.state import state
from minigluon.core.types import ArrayType, Data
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
from minigluon.graph.ir import Graph


def as_condition(test: ndarray) -> ndarray:
    """Convert an array of one element to a boolean scalar."""
    if test.type.size != 1:
        raise ShapeError(f"the condition has shape {test.type.shape}; expected one element")
    return (test.reshape(()) if test.ndim else test).astype(bool, copy=False)


def choose(
    test: ndarray, then: Flat, otherwise: Flat, inputs: Sequence[ndarray] = ()
) -> list[ndarray]:
    """Return copies of the results of `then()` if `test` holds, or else of `otherwise()`.

    Those of `inputs` that only the other side reads get a gradient of zero.
    """
    test = as_condition(test)
    if state.trace is None:
        recorded = [x for x in inputs if x._is_on_tape()]  # not statistics, which may yet move
        return [tied(array, *recorded) for array in (then() if test else otherwise())]
    bodies = Body(then), Body(otherwise)
    first, second = ([array.type for array in body.results] for body in bodies)
    if first != second:
        refuse_shapes(
            f"one branch gives {[*map(str, first)]} and the other {[*map(str, second)]}; in a "
            "graph, both must give the same shapes and dtypes"
        )
    captured = list({id(x): x for body in bodies for x in body.captured}.values())
    written = list({id(x): x for body in bodies for x in body.written}.values())
    graphs = [body.graph(captured, [*body.results, *written]) for body in bodies]
    results = emit(branch, cond, test, *captured, then=graphs[0], otherwise=graphs[1])
    for array, value in zip(written, results[len(first) :], strict=True):
        left = value
        if sum(other._storage is array._storage for other in written) > 1:
            # The side that does not write to it writes to another view, and that must stay.
            sides = (value, array) if bodies[0].writes(array) else (array, value)
            left = call("where", test, *sides)
        write_back(array, left, *bodies)
    # Whatever `backward` would reach eagerly, it must reach here. A file has its own rule.
    is_tied = inputs and state.recording and not state.trace.exportable  # type: ignore[attr-defined]
    return [tied(array, *inputs) if is_tied else array for array in results[: len(first)]]


def _infer(test: ArrayType, *inputs: ArrayType, then: Graph, otherwise: Graph) -> list[ArrayType]:
    return [value.type for value in then.outputs]


def _compute(test: Data, *inputs: Data, then: Graph, otherwise: Graph) -> list[Data]:
    return run_body(then if test else otherwise, inputs)


def _vjp(
    wanted: Sequence[bool],
    heads: Sequence[ndarray | None],
    results: Arrays,
    test: ndarray,
    *inputs: ndarray,
    **bodies: Graph,
) -> list[ndarray | None]:
    """Branch on the same test between the bodies' VJPs. Inputs that a side ignores get zeros."""
    arrived = [head is not None for head in heads]

    def backward(body: Graph) -> Flat:
        variables = list(compress(body.inputs, wanted[1:]))
        joint, reached = gradient_graph(body, variables, list(compress(body.outputs, arrived)))

        def run() -> list[ndarray]:
            gradients = interpret(joint, [*inputs, *(dy for dy in heads if dy is not None)])
            found = dict(zip(reached, gradients, strict=True))
            return [found[x] if x in found else zeros_of(x.type) for x in variables]

        return run

    found = iter(choose(test, backward(bodies["then"]), backward(bodies["otherwise"])))
    return [None, *(next(found) if want else None for want in wanted[1:])]


def _retrace(test: ndarray, *inputs: ndarray, then: Graph, otherwise: Graph) -> list[ndarray]:
    return choose(test, lambda: replay(then, inputs), lambda: replay(otherwise, inputs), inputs)


# A copy of the first input that puts the others on the tape too.
tied = Op(
    "tied",
    infer=lambda x, *others: x,
    compute=lambda x, *others: x.copy(),
    grad=[lambda dy, *_: dy],
    in_files=False,
)

# Inputs: the test, then those of both bodies.
branch = Op[Arrays](
    "branch",
    attrs={"then": REQUIRED, "otherwise": REQUIRED},
    infer=_infer,
    compute=_compute,
    grad=_vjp,
    outputs=lambda then, otherwise: len(then.outputs),
    in_files=False,
)
cond = Op[Arrays]("cond", attrs=branch.attrs, formula=_retrace, outputs=branch.outputs)
