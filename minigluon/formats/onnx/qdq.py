"""INT8 graphs restated in the QDQ form that ONNX runtimes fuse.

Our layers read integers and give floats. In QDQ form every operator works on floats, and each of
its inputs and results passes through QuantizeLinear and DequantizeLinear. A runtime computes in
integers only what is wrapped on all sides, and prefers uint8 activations.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Attrs, Op, Trait
from minigluon.core.state import modes
from minigluon.core.types import UINT8
from minigluon.graph.control_flow.branch import cond
from minigluon.graph.control_flow.loop import scan
from minigluon.graph.edits import moved, moved_guards, new_node, with_bodies
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops import quantized, quantized_ranges as ranges
from minigluon.ops.activation import relu
from minigluon.ops.convolution import convolution
from minigluon.ops.elementwise import clip, copy, maximum, rint
from minigluon.ops.linear import fully_connected
from minigluon.ops.pooling import pooling
from minigluon.ops.quantized_weights import dequantize_weight


class Grid(NamedTuple):
    """The floats that uint8 stands for."""

    step: float
    zero: int


def _rounded(x: ndarray, step: float, zero: int) -> Any:
    return rint(x / step).clip(-zero, 255 - zero) * step


def _of_rounded(layer: Op) -> Op:
    """A layer on floats that lie on a grid, with an INT8 weight, its scales and a float bias."""

    def own(attrs: Attrs) -> Attrs:
        return {name: attrs[name] for name in layer.attrs}

    def formula(x: ndarray, weight: ndarray, scales: ndarray, *bias: ndarray, **attrs: Any) -> Any:
        return layer(x, dequantize_weight(weight, scales), *bias, **own(attrs))

    def infer(x: Any, weight: Any, scales: Any, *bias: Any, **attrs: Any) -> Any:
        return layer.result_types([x, weight.with_dtype(x.dtype), *bias], own(attrs))[0]

    attrs = layer.attrs | qdq.attrs | quantized.PAIRS | {"is_rounded": False}
    return Op(f"qdq_{layer.name}", attrs=attrs, infer=infer, formula=formula, in_files=False)


qdq = Op(
    "qdq", attrs={"step": 1.0, "zero": 0}, infer=lambda x, **_: x, formula=_rounded, in_files=False
)
_LAYERS: dict[AnyOp, Op] = {
    quantized.quantized_convolution: _of_rounded(convolution),
    quantized.quantized_fully_connected: _of_rounded(fully_connected),
}


def _grid(out_type: str, zero_point: int, **calibration: Any) -> Grid:
    dtype = ranges.chosen_dtype(out_type, **calibration)
    with modes(recording=False, trace=None):
        low, high = (ranges.number(calibration[name]) for name in ranges.CALIBRATED)
        step = float(ranges.scale_for(dtype, low, high, zero_point).item())
    return Grid(step, zero_point if dtype == UINT8 else 128)


def _widest_grid(**calibration: Any) -> Grid:
    low, high = (calibration[name] for name in ranges.CALIBRATED)
    return _grid("uint8", ranges.zero_point_for(low, high) if low < 0 else 0, **calibration)


def _with_readers_noted(graph: Graph) -> Graph:
    """Tell each convolution whether its result is rounded, perhaps after a ReLU or clipping."""
    uses, rounded = graph.uses(), set[Value]()
    for node in reversed(graph.nodes):
        is_clamp = node.op in (relu, clip) and node.output in rounded
        if (node.op is qdq or is_clamp) and uses[node.inputs[0]] == 1:
            rounded.add(node.inputs[0])
    nodes = [
        replace(x, attrs=x.attrs | {"is_rounded": x.output in rounded})
        if x.op in _LAYERS.values()
        else x
        for x in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def in_qdq_form(graph: Graph) -> Graph:
    """Only calibrated integers are restated. Those that nothing else reads drop out."""
    nodes: list[Node] = []
    floats: dict[Value, Value] = {}  # for integers, what they stand for
    grids: dict[Value, Grid] = {}  # of those integers, and of their scales

    def emit(op: AnyOp, inputs: list[Value], like: Node, **attrs: Any) -> Value:
        nodes.append(new_node(op, inputs, like.scope, **attrs))
        return nodes[-1].output

    for original in graph.nodes:
        node = replace(original, attrs={k: moved(v, floats) for k, v in original.attrs.items()})
        found = {grids.get(value) for value in node.inputs[: 2 if node.op in _LAYERS else None]}
        grid = found.pop() if len(found) == 1 else None
        is_max_pooling = node.op is pooling and node.attrs["pool_type"] == "max"
        if node.op in (cond, scan):
            node = with_bodies(node, in_qdq_form)
        elif node.op is ranges.quantize_to_range and ranges.is_calibrated(**node.attrs):
            grids |= dict.fromkeys(node.outputs, grid := _grid(**node.attrs))
            floats[node.output] = emit(qdq, [node.inputs[0]], node, **grid._asdict())
        elif node.op is ranges.calibrated_range and ranges.is_calibrated(**node.attrs):
            node = replace(node, op=qdq, attrs=_widest_grid(**node.attrs)._asdict())
        elif grid is None:
            pass
        elif node.op is maximum and floats.keys().isdisjoint(node.inputs):
            grids[node.output] = grid
        elif node.inputs[0] not in floats:
            pass
        elif is_max_pooling or Trait.MOVEMENT in node.op.traits:
            carried = emit(node.op, [floats[value] for value in node.inputs], node, **node.attrs)
            grids[node.output], floats[node.output] = (
                grid,
                emit(qdq, [carried], node, **grid._asdict()),
            )
        elif node.op is quantized.dequantize:
            node = replace(node, op=copy, inputs=(floats[node.inputs[0]],), attrs=dict(copy.attrs))
        elif node.op in _LAYERS:
            attrs = {name: x for name, x in node.attrs.items() if name in _LAYERS[node.op].attrs}
            inputs = floats[node.inputs[0]], *node.inputs[2:]
            node = replace(node, op=_LAYERS[node.op], inputs=inputs, attrs=attrs | grid._asdict())
        nodes.append(node)
    if not grids and not any(node.bodies for node in nodes):
        return graph
    graph = replace(graph, nodes=nodes, guards=moved_guards(graph.guards, floats))
    return _with_readers_noted(graph.pruned())
