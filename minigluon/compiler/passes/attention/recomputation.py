"""Computing long attention's scores again in its backward pass, so that neither stores them."""

from __future__ import annotations

from dataclasses import replace

from minigluon.compiler.passes.attention.fusion import is_along_keys
from minigluon.core.op import Trait
from minigluon.core.sizes import same, typical
from minigluon.core.types import FLOAT32
from minigluon.graph.autodiff import Backward
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.activation import softmax
from minigluon.ops.creation import full
from minigluon.ops.linear import matmul
from minigluon.ops.random import standard_uniform

FEWEST_SCORES = 1 << 16  # for each head; fewer stay in cache, and are cheaper to keep


def _score_nodes(start: Node, graph: Graph, producers: dict[Value, Node]) -> set[Node]:
    """Find the nodes from a matmul through a softmax up to the next matmul, or else none."""
    shape, found = start.output.type.shape, {start}
    following, readers = {start.output}, set[Node]()
    for node in graph.nodes:
        if not following.isdisjoint(node.inputs):
            is_inside = Trait.POINTWISE in node.op.traits
            (found if is_inside else readers).add(node)
            following.update(node.outputs * is_inside)
    pending = [value for node in found for value in node.inputs]
    while pending:
        node = producers.get(value := pending.pop())  # type: ignore[assignment]
        if node is None or node in found:
            continue
        is_repeatable = node.op in (matmul, standard_uniform) or Trait.POINTWISE in node.op.traits
        is_constant = node.op is full and not value.type.shape  # `masks.py` must see which are 0
        if is_constant or (is_repeatable and same(value.type.shape[-2:], shape[-2:])):
            found.add(node)
            pending += () if node.op is matmul else node.inputs
    is_attention = {x.op for x in readers} == {matmul} and matmul in (x.op for x in found)
    return found if is_attention and following.isdisjoint(graph.outputs) else set()


def recompute_scores(graph: Graph, backward: Backward) -> Backward:
    """Restate a VJP of `graph` to save what the scores follow from, and not the scores."""
    starts = [x for x in graph.nodes if x.op is softmax and is_along_keys(x) and _is_long(x.output)]
    producers = graph.producers() if starts else {}
    repeated = set[Node]().union(*(_score_nodes(start, graph, producers) for start in starts))
    if not repeated:
        return backward
    nodes = [*filter(repeated.__contains__, graph.nodes), *backward.graph.nodes]
    joint = replace(backward.graph, nodes=nodes).pruned()
    heads = joint.inputs[: len(joint.inputs) - len(backward.saved)]
    own = {*heads, *joint.producers()}
    saved = [value for value in joint.uses() if value not in own]
    return Backward(replace(joint, inputs=[*heads, *saved]), saved, backward.reached)


def _is_long(scores: Value) -> bool:
    queries, keys = typical(scores.type.shape[-2:])
    return scores.type.dtype == FLOAT32 and queries * keys >= FEWEST_SCORES
