"""Op hooks: a graph that runs operator by operator, and shows each one's arrays to a callback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.compiler.function import Invocation, apply_writes, check_writes
from minigluon.compiler.variants import Sizes
from minigluon.core.array import ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.core.state import modes
from minigluon.graph.interpreter import Environment, NodeResult, interpret, run_node
from minigluon.graph.ir import Graph, Node
from minigluon.graph.specialization import specialized


class OpHook(NamedTuple):
    callback: Callable[[str, str, ndarray], object]
    monitors_inputs: bool


class HookedFunction(Invocation):
    """Stands in for a `GraphFunction` while its block has an op hook."""

    def __init__(
        self, hook: OpHook, graph: Graph, written: Sequence[int], counter: int | None
    ) -> None:
        if any(node.op.dynamic for node in graph.nodes):
            raise UnsupportedError(
                "an op hook cannot follow a size that comes from the data, as in x[mask]; "
                "use register_forward_hook on the blocks of interest"
            )
        super().__init__(counter, keys=0)
        self._hook, self.graph, self._written = hook, graph, written

    def compile(self, arrays: list[ndarray], sizes: Sizes = ()) -> None:
        """There is nothing to get ready."""

    def _call(self, arrays: list[ndarray], sizes: Sizes) -> list[ndarray]:
        check_writes(arrays, self._written)
        graph = specialized(self.graph, sizes)
        numbers = {node: number for number, node in enumerate(graph.nodes)}

        def visit(node: Node, known: Environment) -> NodeResult:
            name = f"node_{numbers[node]}"
            for n, value in enumerate(node.inputs if self._hook.monitors_inputs else ()):
                self._report(f"{name}_input{n}", node, known[value])
            results = node.op.results(result := run_node(node, known))
            for n, array in enumerate(results):
                self._report(f"{name}_output{n if len(results) > 1 else ''}", node, array)
            return result

        with modes(training=False):  # the trace has applied the mode
            outputs = [x.copy() for x in interpret(graph, arrays, visit)]
        return apply_writes(arrays, self._written, outputs)

    def _report(self, name: str, node: Node, array: ndarray) -> None:
        operator = next((spelling.name for spelling in node.op.spellings), node.op.name)
        with modes(recording=False):
            self._hook.callback(name, operator, array.copy())
