"""The compiler's entry point: the phases that turn a traced graph into a graph of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.passes import (
    canonicalize,
    decompose,
    draws,
    gather,
    int8,
    promotion,
    weight_only,
)
from minigluon.compiler.passes.attention.fusion import fuse_attention
from minigluon.compiler.passes.fold_batch_norm import fold_batch_norm
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.passes.loops import gates
from minigluon.compiler.passes.loops.bodies import BodyCompiler
from minigluon.graph.constants import split_constants
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import Rule, rewrite
from minigluon.ops.activation import softmax
from minigluon.ops.normalization import batch_norm


def optimize(
    graph: Graph, fixed: Sequence[bool], device: Capabilities, direct: bool, is_body: bool = False
) -> tuple[Graph, Graph]:
    """Return a graph that prepares the fixed inputs, and the graph of kernels for every call.

    The second takes the other inputs, then the first one's outputs. For `direct`, see
    `Capabilities.layer_rules`. A body is prepared once a call, so also for that call's sizes.
    """
    graph = rewrite(graph, [decompose.inline_checkpoint])
    graph = _compile_bodies(graph, fixed, device)
    graph = _fold_layers(graph)
    graph = _canonicalize(graph, device)
    graph = fuse_attention(graph, device)
    graph = _select_kernels(graph, fixed, device, direct)
    preparation, graph = split_constants(graph, list(compress(graph.inputs, fixed)), not is_body)
    graph = fuse(graph, device)
    return preparation, device.fuse_kernels(graph)


def _compile_bodies(graph: Graph, fixed: Sequence[bool], device: Capabilities) -> Graph:
    """Optimize loop and branch bodies, by direct methods only: a stray NaN might steer them."""
    compiler = BodyCompiler(
        device, lambda body, own: optimize(body, own, device, True, is_body=True)
    )
    return compiler.compile(graph, fixed)


def _fold_layers(graph: Graph) -> Graph:
    """Decompose composites, and merge neighbouring layers while BatchNorm is still whole."""
    layers = [fold_batch_norm, int8.quantize_before_max_pooling, *weight_only.MERGING, *gates.RULES]
    return rewrite(graph, [*layers, *decompose.rules(softmax, batch_norm)])


def _canonicalize(graph: Graph, device: Capabilities) -> Graph:
    """Restate small operators as those that kernels know. Softmax stays whole for attention."""
    return rewrite(graph, [*decompose.rules(softmax), *_canonical_forms(device)])


def _select_kernels(
    graph: Graph, fixed: Sequence[bool], device: Capabilities, direct: bool
) -> Graph:
    """Rewrite layers into the back end's operators, and canonicalize what that brings in."""
    layers = [*decompose.IN_PLACE, *device.layer_rules(direct), weight_only.dequantize_first]
    return rewrite(graph, [*decompose.rules(), *_canonical_forms(device), *layers], fixed=fixed)


def _canonical_forms(device: Capabilities) -> list[Rule]:
    return [*gather.RULES, *canonicalize.RULES, *draws.RULES, *promotion.RULES, *int8.rules(device)]
