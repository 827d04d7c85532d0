"""Running a graph in which a size depends on the data, and so cannot be planned ahead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.state import modes
from minigluon.graph.interpreter import Arrays, interpret, run_node
from minigluon.graph.ir import Graph, Node
from minigluon.graph.writes import apply_writes, check_writes
from minigluon.ops.elementwise import detach


@dataclass
class InterpretedFunction:
    """Calls a portable graph's operators eagerly. Its last outputs go to the `written` inputs."""

    graph: Graph
    written: Sequence[int]

    def __call__(self, arrays: list[ndarray]) -> list[ndarray]:
        check_writes(arrays, self.written)
        # The tape must keep the values that are about to be overwritten.
        inputs = [x.copy() if index in self.written else x for index, x in enumerate(arrays)]
        with modes(training=False):
            outputs = [array.copy() for array in interpret(self.graph, inputs, _run_or_detach)]
        return apply_writes(arrays, self.written, outputs)

    def compile(self, arrays: list[ndarray]) -> None:
        """There is nothing to compile ahead: each large operator compiles when it runs."""


def _run_or_detach(node: Node, arrays: Arrays) -> Any:
    return arrays[node.inputs[0]].detach() if node.op is detach else run_node(node, arrays)
