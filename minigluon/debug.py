"""Looking at what really runs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from minigluon.core.array import ndarray
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.state import modes, state
from minigluon.graph.dynamic import InterpretedFunction
from minigluon.graph.ir import Graph
from minigluon.nn.block import Block
from minigluon.nn.cache import CachedGraph, signature_of

if TYPE_CHECKING:
    from minigluon.compiler.function import GraphFunction

__all__ = ["backward_graph", "optimized_graph", "reference", "traced_graph"]


def reference() -> AbstractContextManager[None]:
    """A scope in which this thread runs no generated code, only the NumPy reference.

    `MINIGLUON_REFERENCE=1` does the same for a whole process.
    """
    return modes(reference=True)


def _trace(
    block: Block, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[GraphFunction, list[ndarray]]:
    arrays, signature = signature_of(args, kwargs)
    graph = CachedGraph(block, signature)
    if graph.function is None:
        raise TraceError(f"{type(block).__name__} has no graph while blocks inside it have hooks")
    if isinstance(graph.function, InterpretedFunction):
        raise TraceError(
            f"{type(block).__name__} is not compiled: a size in it depends on the data"
        )
    return graph.function, [*arrays, *graph.traced.captured]


def traced_graph(block: Block, /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of `block(*args, **kwargs)` in the current mode, as traced. Print it."""
    return _trace(block, args, kwargs)[0].graph


def optimized_graph(block: Block, /, *args: Any, **kwargs: Any) -> Graph:
    """The same after all passes: each `fused` node is one kernel, and weights come prepared."""
    function, arrays = _trace(block, args, kwargs)
    recorded = function.recorded(arrays) if state.recording else None
    return (recorded.forward if recorded else function.inference).optimized[1]


def backward_graph(block: Block, /, *args: Any, **kwargs: Any) -> Graph:
    """The graph that computes the wanted gradients of such a call, were it recorded."""
    with modes(recording=True, training=True):
        function, arrays = _trace(block, args, kwargs)
    recorded = function.recorded(arrays)
    if recorded is None:
        raise GradientError("no argument or parameter of this call wants a gradient")
    return recorded.whole_backward().graph
