"""The order of the passes."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.compiler import attention, integers, pools, products, selecting, simplify, staging
from minigluon.compiler.banding import band
from minigluon.compiler.folding import fold_batch_norm
from minigluon.compiler.fusion import fuse
from minigluon.compiler.loops import narrowing
from minigluon.graph.constants import split_constants
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import rewrite
from minigluon.kernels.target import Target
from minigluon.ops.activation import softmax
from minigluon.ops.normalization import batch_norm


def optimize(
    graph: Graph, fixed: Sequence[bool], target: Target, careful: bool
) -> tuple[Graph, Graph]:
    """A graph that prepares the fixed inputs, and the graph of kernels that runs on every call.

    The second takes the other inputs, then the first one's outputs. If `careful`, it has no kernel
    that may raise the alarm.
    """
    layers = [fold_batch_norm, integers.quantize_before_max_pooling, *narrowing.RULES]
    graph = rewrite(graph, [*layers, *simplify.tidying(softmax, batch_norm)])
    small = [*selecting.RULES, *staging.RULES, *integers.rules(target)]
    graph = rewrite(graph, [*simplify.tidying(softmax), *small])
    graph = rewrite(graph, [attention.rule(target)])
    large = [*simplify.IN_PLACE, *products.rules(target, careful), *pools.RULES]
    graph = rewrite(graph, [*simplify.tidying(), *small, *large], fixed=fixed)
    weights = [value for value, is_fixed in zip(graph.inputs, fixed, strict=True) if is_fixed]
    preparation, main = split_constants(graph, weights)
    return preparation, band(fuse(main), target)
