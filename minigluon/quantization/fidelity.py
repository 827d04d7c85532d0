"""How far a converted network's outputs are from the float network's."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.core.registry import OPS
from minigluon.core.state import modes
from minigluon.core.types import Data
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.activation import log_softmax
from minigluon.ops.indexing import embedding
from minigluon.quantization.layers import is_layer, is_softmax
from minigluon.quantization.network import nodes_in

_FEWEST_SCORES = 8
_OUTLYING = 3  # a sample's norm over the median's
# Their results jump at the least change of their inputs.
_SELECTIONS = {
    OPS[name]
    for name in (
        *("argmax", "argmin", "argsort", "topk", "box_nms", "multibox_detection"),
        *("classic_argmax", "classic_argmin", "classic_argmax_channel", "classic_argsort"),
    )
}


def _judged_values(graph: Graph) -> list[Value]:
    """The outputs, or where those are probabilities or selections, what they are made from."""
    producers, computed = graph.producers(), set[Value]()
    for node in graph.nodes:
        if is_layer(node) or node.bodies or not computed.isdisjoint(node.inputs):
            computed.update(node.outputs)

    def stand_ins(output: Value) -> list[Value]:
        pending, tail, heads = [output], set[Node](), []
        while pending:
            node = producers[value := pending.pop()]
            if is_layer(node) or node.bodies:
                heads.append(value)
            elif node not in tail:
                tail.add(node)
                pending += (x for x in node.inputs if x in computed)
        if any(node.op in _SELECTIONS or node.op.dynamic for node in tail):
            return heads
        last = producers[output]
        return [last.inputs[0] if is_softmax(last) and len(last.inputs) < 3 else output]

    found = (value for output in graph.outputs if output in computed for value in stand_ins(output))
    return list(dict.fromkeys(found))


def _energy(x: Data) -> float:
    flat = onp.ravel(x)
    return float(onp.einsum("i,i", flat, flat, dtype=float))


def _ratio(lost: float, whole: float) -> float:
    if math.isnan(lost):
        return math.inf
    return math.sqrt(lost / whole) if whole else math.inf if lost else 0.0


def relative_error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """The RMS of the differences over that of `expected`. Infinite if the shapes differ."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return math.inf
    pairs = zip(actual, expected, strict=True)
    lost = sum(_energy(onp.subtract(a, b, dtype=onp.promote_types(b.dtype, "f"))) for a, b in pairs)
    return _ratio(lost, sum(map(_energy, expected)))


def _divergence(actual: Sequence[Data], expected: Sequence[Data]) -> float:
    """The mean KL divergence between the softmaxes of rows of scores."""
    with modes(recording=False):
        ours, theirs = (
            [log_softmax(np.array(x, "float32")) for x in xs] for xs in (actual, expected)
        )
        total = sum(float((np.exp(b) * (b - a)).sum()) for a, b in zip(ours, theirs, strict=True))
    return max(total, 0) / sum(x.size // x.shape[-1] for x in expected)


def _evened(actual: list[Data], expected: list[Data]) -> tuple[list[Data], list[Data]]:
    """With outlying samples scaled down, or one of them would hide the error of all others."""
    if not all(x.ndim > 1 and x.size and x.dtype.kind == "f" for x in expected):
        return actual, expected
    sizes = [
        onp.linalg.norm(x.reshape(len(x), -1).astype(float), axis=1).reshape(
            -1, *[1] * (x.ndim - 1)
        )
        for x in expected
    ]
    most = _OUTLYING * onp.median(onp.concatenate(sizes, None))
    if not 0 < most < max(size.max() for size in sizes):
        return actual, expected
    factors = [(most / onp.maximum(size, most)).astype("float32") for size in sizes]
    return [*map(onp.multiply, actual, factors)], [*map(onp.multiply, expected, factors)]


def output_error(
    actual: Sequence[Data], expected: Sequence[Data], vocabularies: Container[int] = ()
) -> float:
    """The error of one output over some batches: the worst of three measures.

    The first is the relative error. Scores often share a large offset that means nothing, so long
    rows are also compared without their means. For rows as long as a vocabulary, the third is the
    root of the KL divergence, which is about the share by which perplexity rises.
    """
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return math.inf
    masks = [~onp.isfinite(x) for x in expected]  # such as scores that the network rules out

    def filled(arrays: Sequence[Data], value: float) -> list[Data]:
        return [
            onp.where(m, value, x) if m.any() else x for m, x in zip(masks, arrays, strict=True)
        ]

    ours, theirs = _evened(filled(actual, 0), filled(expected, 0))
    error, whole = relative_error(ours, theirs), sum(map(_energy, theirs))
    lengths = [x.shape[-1] if x.ndim else 0 for x in expected]
    if not 0 < error < math.inf or min(lengths) < _FEWEST_SCORES:
        return error
    ours, theirs = ([x - x.mean(-1, keepdims=True) for x in xs] for xs in (ours, theirs))
    if sum(map(_energy, theirs)) > 1e-8 * whole:
        error = max(error, relative_error(ours, theirs))
    if lengths[0] in vocabularies:
        error = max(error, math.sqrt(_divergence(filled(actual, -1e30), filled(expected, -1e30))))
    return error


class Yardstick:
    """Compares the `values` that stand for a graph's outputs, in two versions of the graph."""

    def __init__(self, graph: Graph) -> None:
        self.values = _judged_values(graph)
        tables = [node.attrs for node in nodes_in(graph) if node.op is embedding]
        widths = {attrs["output_dim"] for attrs in tables}
        self._vocabularies = {attrs["input_dim"] for attrs in tables} - widths

    def error(self, actual: Sequence[Sequence[Data]], expected: Sequence[Sequence[Data]]) -> float:
        """The largest error of any value. Both arguments list the values of each batch."""
        pairs = zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True)
        return max((output_error(*pair, self._vocabularies) for pair in pairs), default=0.0)
