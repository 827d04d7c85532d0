"""A block's traced, optimized and backward graphs, and the reasons for its retraces."""

from __future__ import annotations

from dataclasses import dataclass, field

from minigluon.compiler.function import GraphFunction
from minigluon.core.array import ndarray
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.state import modes, state
from minigluon.debug.picture import Picture
from minigluon.debug.table import Table
from minigluon.graph.ir import Graph, Value
from minigluon.graph.specialization import at_samples
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.hybridize.cache import CachedGraph, signature_of


@dataclass(eq=False, repr=False)
class ShownGraph(Graph):
    """A graph that prints as text, shows as a table in a notebook, and can be drawn."""

    weights: list[Value] = field(default_factory=list)

    def __repr__(self) -> str:
        return str(self)

    def table(self) -> Table:
        """A row for each node."""
        rows = [
            (
                node.label,
                *(", ".join(str(v.type) for v in values) for values in (node.outputs, node.inputs)),
                node.scope,
            )
            for node in self.nodes
        ]
        return Table(("operator", "results", "inputs", "block"), rows)

    def picture(self, *, hide_weights: bool = True) -> Picture:
        """Draw the graph, with a box for each node."""
        return Picture.of(self, set(self.weights) if hide_weights else ())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _shown(graph: Graph, data: int) -> ShownGraph:
    return ShownGraph(graph.inputs, graph.nodes, graph.outputs, graph.guards, graph.inputs[data:])


def traced(
    block: Block, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[CachedGraph, list[ndarray]]:
    """Trace a call afresh, leaving the block's cache alone. Return the graph and the arrays."""
    arrays, signature = signature_of(args, kwargs)
    graph = CachedGraph(block, signature, arrays)
    if graph.undo is not None:
        graph.undo()
    if graph.function is None and graph.effect:
        raise TraceError(f"{type(block).__name__} has no graph while {graph.effect}")
    if graph.function is None:
        raise TraceError(
            f"{type(block).__name__} has no graph while blocks inside it have hooks, a size "
            "depends on the data in a loop or a branch, or it spans several devices"
        )
    return graph, arrays


def _compiled(graph: CachedGraph) -> GraphFunction:
    if not isinstance(graph.function, GraphFunction):
        raise TraceError("this graph is compiled in segments: a size in it depends on the data")
    return graph.function


def traced_graph(block: Block, /, *args: object, **kwargs: object) -> ShownGraph:
    """The graph of `block(*args, **kwargs)` in the current mode, as it was traced."""
    graph, arrays = traced(block, args, kwargs)
    return _shown(at_samples(graph.traced.graph), len(arrays))


def optimized_graph(block: Block, /, *args: object, **kwargs: object) -> ShownGraph:
    """The graph after all passes: each `fused` node is one kernel, and weights come prepared."""
    graph, arrays = traced(block, args, kwargs)
    function = _compiled(graph)
    recorded = function.recorded([*arrays, *graph.traced.captured]) if state.recording else None
    return _shown((recorded.forward if recorded else function.inference).optimized[1], len(arrays))


def backward_graph(block: Block, /, *args: object, **kwargs: object) -> ShownGraph:
    """The graph that computes the wanted gradients of such a call under `autograd.record()`."""
    with modes(recording=True, training=True):
        graph, arrays = traced(block, args, kwargs)
    recorded = _compiled(graph).recorded([*arrays, *graph.traced.captured])
    if recorded is None:
        raise GradientError("no argument or parameter of this call wants a gradient")
    backward = recorded.whole_backward()
    return _shown(backward.graph, len(backward.graph.inputs) - len(backward.saved))


def retraces(block: Block) -> Table:
    """The latest traces of each hybridized block in the tree, and the reason for each."""
    rows = [
        (path[:-1] or type(block).__name__, number, reason)
        for path, each in block._walk_blocks()
        if isinstance(each, HybridBlock)
        for number, reason in each._graph_cache.history.entries
    ]
    return Table(("block", "trace", "reason"), rows)
