"""The order of the passes."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.backends.cpu import gemm, pooling
from minigluon.backends.cpu.conv_stencil_fusion import band
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.passes import attention, canonicalize, decompose, gather, int8
from minigluon.compiler.passes.fold_batch_norm import fold_batch_norm
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.passes.loops import gates
from minigluon.graph.constants import split_constants
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import rewrite
from minigluon.ops.activation import softmax
from minigluon.ops.normalization import batch_norm


def optimize(
    graph: Graph, fixed: Sequence[bool], target: Target, careful: bool
) -> tuple[Graph, Graph]:
    """A graph that prepares the fixed inputs, and the graph of kernels that runs on every call.

    The second takes the other inputs, then the first one's outputs. If `careful`, it has no kernel
    that may raise the alarm.
    """
    layers = [fold_batch_norm, int8.quantize_before_max_pooling, *gates.RULES]
    graph = rewrite(graph, [*layers, *decompose.tidying(softmax, batch_norm)])
    small = [*gather.RULES, *canonicalize.RULES, *int8.rules(target)]
    graph = rewrite(graph, [*decompose.tidying(softmax), *small])
    graph = rewrite(graph, [attention.rule(target)])
    large = [*decompose.IN_PLACE, *gemm.rules(target, careful), *pooling.RULES]
    graph = rewrite(graph, [*decompose.tidying(), *small, *large], fixed=fixed)
    weights = [value for value, is_fixed in zip(graph.inputs, fixed, strict=True) if is_fixed]
    preparation, main = split_constants(graph, weights)
    return preparation, band(fuse(main), target)
