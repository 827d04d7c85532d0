"""The order of the passes."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.compiler import loops, pools, products, simplify
from minigluon.compiler.folding import fold_batch_norm
from minigluon.compiler.fusion import fuse
from minigluon.graph.constants import split_constants
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import rewrite
from minigluon.kernels.target import Target


def optimize(graph: Graph, fixed: Sequence[bool], target: Target) -> tuple[Graph, Graph]:
    """A graph that prepares the fixed inputs, and the graph of kernels that runs on every call.

    The second takes the other inputs, then the first one's outputs.
    """
    graph = rewrite(graph, [fold_batch_norm, simplify.quantize_before_max_pooling, *loops.RULES])
    graph = rewrite(graph, [*simplify.rules(), *products.rules(target), *pools.RULES])
    weights = [value for value, is_fixed in zip(graph.inputs, fixed, strict=True) if is_fixed]
    preparation, main = split_constants(graph, weights)
    return preparation, fuse(main)
