"""Eager calls of the fused recurrent operator: a long one runs as a graph, and so does backward."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from minigluon.core.array import ndarray
from minigluon.core.op import Attrs
from minigluon.core.state import state
from minigluon.core.types import ArrayType
from minigluon.graph.control_flow.rnn import rnn
from minigluon.graph.tracer import COUNTER, Trace
from minigluon.ops.recurrent import engines

if TYPE_CHECKING:
    from minigluon.compiler.function import GraphFunction

_MANY_STEPS = 8  # for fewer, compiling a graph would not pay


@functools.lru_cache(maxsize=128)
def _function(
    types: tuple[ArrayType, ...], attrs: tuple[Any, ...], recording: bool, training: bool
) -> GraphFunction:
    from minigluon.compiler.function import GraphFunction  # noqa: PLC0415 (loads LLVM)

    trace = Trace()
    with trace.active(recording=recording, training=training):
        results = rnn(*map(trace.input, types), **dict(attrs))
    draws = id(COUNTER) in trace.captured  # for dropout
    graph = trace.graph([*results, *[COUNTER] * draws])
    counter = len(types) if draws else None
    # All layers of these types share the graph, so it keeps no weights prepared.
    return GraphFunction(graph, [False] * len(graph.inputs), [len(types)] * draws, counter)


def _run(arrays: Sequence[ndarray], attrs: Attrs) -> Sequence[ndarray] | None:
    if state.trace is not None or len(arrays[0]) < _MANY_STEPS:
        return None
    types = tuple([array.type for array in arrays])
    function = _function(types, tuple(attrs.items()), state.recording, state.training)
    return function([*arrays, *[COUNTER] * (len(function.graph.inputs) - len(arrays))])


def install() -> None:
    """Fill the operator's slot."""
    engines.compiled = _run
