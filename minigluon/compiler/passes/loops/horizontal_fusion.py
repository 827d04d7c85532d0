"""Horizontal fusion in a loop's body, where each kernel costs a thread barrier in every step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.primitives import fused
from minigluon.core.sizes import same
from minigluon.core.types import Shape
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import copy

_MOST_ARRAYS, _MOST_INSTRUCTIONS = 24, 64  # bound a kernel's addresses and its compile time
_REACH = 32  # how many nodes back to look for a partner


def _pointwise_shape(node: Node, device: Capabilities) -> Shape | None:
    """The shape that a purely pointwise kernel loops over; None for any other node."""
    if node.op is not fused:
        return None
    is_pointwise = all(map(device.is_fusible, node.attrs["body"].nodes))
    return node.output.type.shape if is_pointwise else None


def _with_copies(body: Graph, first: int, device: Capabilities) -> Graph:
    """Add a copy kernel for each output from `first` on that is an input, such as a saved state."""
    head, tail = body.outputs[:first], body.outputs[first:]
    copies = {value: Value(value.type) for value in tail if value in body.inputs}
    nodes = [Node(copy, (source,), {}, (result,)) for source, result in copies.items()]
    kernels = fuse(Graph(list(copies), nodes, list(copies.values())), device).nodes
    return Graph(body.inputs, [*body.nodes, *kernels], [*head, *(copies.get(x, x) for x in tail)])


def fuse_horizontally(body: Graph, first: int, device: Capabilities) -> Graph:
    """Merge pointwise kernels of one shape, such as those of the gates' gradients.

    `fuse` leaves them apart if their results go different ways. The earlier one moves to the later.
    `first` is the number of the first stacked output.
    """
    body, nodes = _with_copies(body, first, device), list[Node]()
    for position, node in enumerate(body.nodes):
        index = _find_partner(nodes, node, device)
        if index is None:
            nodes.append(node)
        else:
            needed = Graph([], body.nodes[position + 1 :], body.outputs).uses()
            nodes.append(_merged(nodes.pop(index), node, needed))
    return replace(body, nodes=nodes)


def _find_partner(nodes: list[Node], node: Node, device: Capabilities) -> int | None:
    """Find the index of a recent kernel that can be delayed and merged into this one."""
    shape, read = _pointwise_shape(node, device), set[Value]()
    for index in range(len(nodes))[::-1][:_REACH] if shape is not None else ():
        earlier = nodes[index]
        if same(_pointwise_shape(earlier, device), shape) and read.isdisjoint(earlier.outputs):
            arrays = {*earlier.inputs, *earlier.outputs, *node.inputs, *node.outputs}
            count = len(earlier.attrs["body"].nodes) + len(node.attrs["body"].nodes)
            if len(arrays) <= _MOST_ARRAYS and count <= _MOST_INSTRUCTIONS:
                return index
        read.update(earlier.inputs)
    return None


def _merged(first: Node, second: Node, needed: Collection[Value]) -> Node:
    inputs = [x for x in dict.fromkeys(first.inputs + second.inputs) if x not in first.outputs]
    outputs = [x for x in first.outputs + second.outputs if x in needed]
    body = Graph(inputs, [*first.attrs["body"].nodes, *second.attrs["body"].nodes], outputs)
    return Node(fused, tuple(inputs), {"body": body}, tuple(outputs), first.scope)
