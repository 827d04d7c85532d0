"""Bodies: the graphs that loop and branch nodes hold, and how they are traced and run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from minigluon.core.array import ndarray, wrap
from minigluon.core.errors import ShapeError, TraceError
from minigluon.core.op import AnyOp
from minigluon.core.state import modes, state
from minigluon.core.types import ArrayType, Data
from minigluon.graph.autodiff import differentiate
from minigluon.graph.interpreter import Environment, NodeResult, interpret, run_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.tracer import Trace
from minigluon.ops.creation import full
from minigluon.ops.elementwise import detach

Flat = Callable[..., Sequence[ndarray]]  # from arrays to arrays


class Body:
    """A function traced inside the current trace. `captured` are the outer arrays that it uses."""

    def __init__(self, function: Flat, types: Iterable[ArrayType] = ()) -> None:
        parent = state.trace
        assert isinstance(parent, Trace)
        self._trace = Trace(exportable=parent.exportable, parent=parent)
        self.arguments = [self._trace.input(kind) for kind in types]
        with self._trace.active(), parent.outermost.tracing_body(function):
            self.results = list(function(*self.arguments))
            for array in self.results:
                self._trace.value_of(array)
        pairs = self._trace.captured.values()
        self.captured = [outer for outer, _ in pairs]
        self.written = [outer for outer, inner in pairs if inner._storage.version]
        for array in self.written:
            if sum(other._storage is array._storage for other in self.captured) > 1:
                raise TraceError(
                    "the body of a loop or branch writes to memory that it also reaches through "
                    "another array, which a graph cannot follow; use a copy"
                )

    def graph(self, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> Graph:
        """Build the graph on these inputs. An outer array as an output gives its final value."""
        stand_ins = [self._trace.stand_in(array) for array in inputs]
        graph = self._trace.graph(outputs)
        order = [*self.arguments, *(inner for _, inner in self._trace.captured.values())]
        entering = dict(zip(map(id, order), graph.inputs, strict=True))
        graph.inputs = [entering[id(array)] for array in stand_ins]
        return graph

    def writes(self, array: ndarray) -> bool:
        """Whether this outer array is among the `written`."""
        return any(array is other for other in self.written)

    def records(self, array: ndarray) -> bool:
        """Whether it leaves a value in this outer array that is on the tape."""
        return self.writes(array) and self._trace.value_of(array) not in self._trace.detached


def refuse_shapes(message: str) -> NoReturn:
    """Raise for shapes that eager code would take, and a graph cannot."""
    assert isinstance(state.trace, Trace)
    state.trace.refuse(ShapeError(message))


def write_back(array: ndarray, value: ndarray, *bodies: Body) -> None:
    """Give an outer array the value that the bodies left in it.

    What they wrote off the tape, such as running statistics, stays off it.
    """
    array._assign(value if any(body.records(array) for body in bodies) else detach(value))


def emit(
    primitive: AnyOp, composite: AnyOp, *inputs: ndarray, **attrs: object
) -> tuple[ndarray, ...]:
    """Add a node with bodies. The composite is retraced by its decomposition for each use."""
    assert isinstance(state.trace, Trace)
    return tuple((composite if state.trace.exportable else primitive)(*inputs, **attrs))


def gradient_graph(
    body: Graph, variables: Sequence[Value], heads: Sequence[Value], known: Sequence[Value] = ()
) -> tuple[Graph, list[Value]]:
    """Return the body's VJP as a graph, and the variables whose gradients it gives.

    It takes the body's inputs, its `known` values and the head gradients, and recomputes the rest.
    """
    backward, given = differentiate(body, variables, heads), set(known)
    inputs = [*body.inputs, *known, *backward.graph.inputs[: len(heads)]]
    nodes = [node for node in body.nodes if not given.issuperset(node.outputs)]
    joint = Graph(inputs, [*nodes, *backward.graph.nodes], backward.graph.outputs)
    return joint.pruned(), backward.reached


def zeros_of(kind: ArrayType) -> ndarray:
    return full(shape=kind.shape, value=0, dtype=kind.dtype.name)


def run_body(body: Graph, inputs: Sequence[Data]) -> list[Data]:
    """Compute a body's results in NumPy, one operator at a time."""
    with modes(recording=False, training=False):
        return [x._data.copy() for x in interpret(body, [*map(wrap, inputs)])]


def replay(body: Graph, inputs: Sequence[ndarray]) -> list[ndarray]:
    """Interpret a body. In a trace, its nodes keep their scopes."""

    def visit(node: Node, arrays: Environment) -> NodeResult:
        trace = state.trace
        if not (node.scope and isinstance(trace, Trace)):
            return run_node(node, arrays)
        with trace.within(node.scope):
            return run_node(node, arrays)

    return interpret(body, inputs, visit)
