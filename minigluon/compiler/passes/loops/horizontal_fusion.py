"""Fewer kernels in a loop's body, where each one costs the threads a meeting in every step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.primitives import fused
from minigluon.core.types import Shape
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import copy

_MOST_ARRAYS, _MOST_STAGES = 24, 64  # bound a kernel's addresses and its compile time
_REACH = 32  # nodes


def _map_shape(node: Node, device: Capabilities) -> Shape | None:
    """The shape that a kernel walks, if it is elementwise and nothing else."""
    if node.op is not fused:
        return None
    is_map = all(map(device.is_fusible, node.attrs["body"].nodes))
    return node.output.type.shape if is_map else None


def _with_copies(body: Graph, first: int, device: Capabilities) -> Graph:
    """With a kernel for each output from `first` on that is an input, such as a saved state."""
    head, tail = body.outputs[:first], body.outputs[first:]
    copies = {value: Value(value.type) for value in tail if value in body.inputs}
    nodes = [Node(copy, (source,), {}, (result,)) for source, result in copies.items()]
    kernels = fuse(Graph(list(copies), nodes, list(copies.values())), device).nodes
    return Graph(body.inputs, [*body.nodes, *kernels], [*head, *(copies.get(x, x) for x in tail)])


def merge_maps(body: Graph, first: int, device: Capabilities) -> Graph:
    """Elementwise kernels of one shape become one, such as those of the gates' gradients.

    `fuse` leaves them apart if their results go different ways. The earlier one moves to the later.
    `first` is the number of the first stacked output.
    """
    body, nodes = _with_copies(body, first, device), list[Node]()
    for position, node in enumerate(body.nodes):
        index = _partner(nodes, node, device)
        if index is None:
            nodes.append(node)
        else:
            needed = Graph([], body.nodes[position + 1 :], body.outputs).uses()
            nodes.append(_merged(nodes.pop(index), node, needed))
    return replace(body, nodes=nodes)


def _partner(nodes: list[Node], node: Node, device: Capabilities) -> int | None:
    """The number of a recent kernel that can wait for this one, and fits in it."""
    shape, read = _map_shape(node, device), set[Value]()
    for index in range(len(nodes))[::-1][:_REACH] if shape is not None else ():
        earlier = nodes[index]
        if _map_shape(earlier, device) == shape and read.isdisjoint(earlier.outputs):
            arrays = {*earlier.inputs, *earlier.outputs, *node.inputs, *node.outputs}
            count = len(earlier.attrs["body"].nodes) + len(node.attrs["body"].nodes)
            if len(arrays) <= _MOST_ARRAYS and count <= _MOST_STAGES:
                return index
        read.update(earlier.inputs)
    return None


def _merged(first: Node, second: Node, needed: Collection[Value]) -> Node:
    inputs = [x for x in dict.fromkeys(first.inputs + second.inputs) if x not in first.outputs]
    outputs = [x for x in first.outputs + second.outputs if x in needed]
    body = Graph(inputs, [*first.attrs["body"].nodes, *second.attrs["body"].nodes], outputs)
    return Node(fused, tuple(inputs), {"body": body}, tuple(outputs), first.scope)
