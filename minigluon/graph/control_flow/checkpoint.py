"""Gradient checkpointing: a node that saves only its inputs, and runs again for its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.graph.control_flow.body import Body, gradient_graph, replay, write_back
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph


def checkpointed(function: Callable[[], Any]) -> Any:
    """Trace `function()` into the body of a checkpoint, and return its result.

    The position in the random stream is one of the body's inputs, so it draws the same again.
    """
    structure: tree.Structure = None

    def flat() -> list[ndarray]:
        nonlocal structure
        arrays, structure = tree.flatten(function(), records=True)
        return arrays

    body = Body(flat)
    graph = body.graph(body.captured, [*body.results, *body.written])
    results = checkpoint(*body.captured, body=graph) if graph.outputs else ()
    for array, value in zip(body.written, results[len(body.results) :], strict=True):
        write_back(array, value, body)
    return tree.unflatten(structure, results)


def _vjp(
    wanted: Sequence[bool],
    heads: Sequence[ndarray | None],
    results: Arrays,
    *inputs: ndarray,
    body: Graph,
) -> list[ndarray | None]:
    arrived = list(compress(body.outputs, [head is not None for head in heads]))
    joint, reached = gradient_graph(body, list(compress(body.inputs, wanted)), arrived)
    gradients = interpret(joint, [*inputs, *(head for head in heads if head is not None)])
    return [*map(dict(zip(reached, gradients, strict=True)).get, body.inputs)]


checkpoint = Op[Arrays](
    "checkpoint",
    attrs={"body": REQUIRED},
    infer=lambda *inputs, body: [value.type for value in body.outputs],
    formula=lambda *inputs, body: replay(body, inputs),
    grad=_vjp,
    outputs=lambda body: len(body.outputs),
    in_files=False,
)
