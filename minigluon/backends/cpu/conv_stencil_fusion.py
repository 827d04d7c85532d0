"""Conv-stencil fusion: the pass that merges a convolution with the stencil that alone reads it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from minigluon.backends.cpu.kernels.conv_stencil import Window, can_fuse
from minigluon.backends.cpu.kernels.gemm import PANEL_BYTES
from minigluon.backends.cpu.kernels.stencil import MOST_TAPS
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.primitives import gemm
from minigluon.compiler.primitives import COMBINERS, assemble, fused, laid_out, windows
from minigluon.core.op import AnyOp
from minigluon.core.sizes import same, surely_at_most
from minigluon.core.types import FLOAT64, normalize_axes
from minigluon.graph.ir import Graph, Node, Value


def geometry(between: Sequence[Node]) -> list[Window]:
    """The window on each axis, from the nodes that pad an image (if any) and take its windows."""
    first, attrs = between[0], between[-1].attrs
    sizes = first.inputs[-1].type.shape[2:]
    before = (
        [start for start, _, _ in first.attrs["regions"][0][2:]] if first.op is assemble else (0, 0)
    )
    columns = (attrs[name] for name in ("count", "stride", "kernel", "dilate"))
    return list(map(Window, sizes, before, *columns))


def _is_padding(node: Node) -> bool:
    regions, piece = node.attrs["regions"], node.inputs[-1].type.shape
    is_box = len(regions) == 1 and len(regions[0]) == 4 and node.attrs["shape"][:2] == piece[:2]
    return is_box and all(
        type(x) is tuple and None not in x and x[0] >= 0 and x[2] == 1 for x in regions[0]
    )


def _is_convolution(node: Node) -> bool:
    anchors = [each for each in node.attrs["body"].nodes if each.op is gemm]
    if len(node.outputs) > 1 or [each.attrs["roles"] for each in anchors] != ["rcrr"]:
        return False
    panels = anchors[0].inputs[1].type
    is_shallow = surely_at_most(math.prod(panels.shape[1:]) * panels.dtype.itemsize, PANEL_BYTES)
    has_windows = any(each.op is windows for each in node.attrs["body"].nodes)
    return is_shallow and panels.dtype != FLOAT64 and not has_windows


def _is_stencil(node: Node, views: Value) -> bool:
    """Whether it reduces over the taps of these windows, and stores nothing that has taps."""
    anchors = [each for each in node.attrs["body"].nodes if each.op in COMBINERS]
    shape = views.type.shape
    return (
        len(anchors) == 1
        and same(anchors[0].inputs[0].type.shape, shape)
        and sorted(normalize_axes(anchors[0].attrs["axis"], 6)) == [4, 5]
        and surely_at_most(shape[4] * shape[5], MOST_TAPS)
        and all(same(value.type.shape, shape[:4]) for value in node.outputs)
    )


def fuse_conv_stencil(graph: Graph, target: Target) -> Graph:
    """Fuse each such pair into one kernel, which stands where the stencil did."""
    producers, uses = graph.producers(), graph.uses()

    def source(value: Value, *ops: AnyOp) -> Node | None:
        node = producers.get(value)
        return node if node and node.op in ops and uses[value] == 1 else None

    joined: dict[Node, Node | None] = {}
    for last in (node for node in graph.nodes if node.op is fused):
        views = next(filter(None, (source(value, windows) for value in last.inputs)), None)
        if not views or views.attrs["start"] != (0, 0) or not _is_stencil(last, views.output):
            continue
        halo = source(views.inputs[0], assemble, laid_out)
        between = [halo, views] if halo else [views]
        first = source(between[0].inputs[-1], fused)
        if not first or (halo and halo.op is assemble and not _is_padding(halo)):
            continue
        kind = first.output.type
        if _is_convolution(first) and can_fuse(
            target, kind.shape[1], kind.dtype, *geometry(between)
        ):
            chain = [first, *between, last]
            made = {node.output for node in chain}
            inputs = [*dict.fromkeys(x for node in chain for x in node.inputs if x not in made)]
            nodes = [*first.attrs["body"].nodes, *between, *last.attrs["body"].nodes]
            body = Graph(inputs, nodes, list(last.outputs))
            joined |= dict.fromkeys(chain)
            joined[last] = Node(fused, tuple(inputs), {"body": body}, last.outputs, first.scope)
    return replace(graph, nodes=[*filter(None, (joined.get(node, node) for node in graph.nodes))])
