"""Rewriting a float graph's convolutions and dense layers to INT8."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.state import modes
from minigluon.core.types import FLOAT32, INT8, UINT8
from minigluon.graph.constants import constant_values, split_constants
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.rewrite import Match, Rule, rewrite
from minigluon.ops import quantized
from minigluon.ops.convolution import convolution, per_channel
from minigluon.ops.linear import fully_connected
from minigluon.quantization.calibration import Range

QUANTIZED_FORMS = {
    convolution: quantized.quantized_convolution,
    fully_connected: quantized.quantized_fully_connected,
}
_ROLES = ("data", "input_scale", "weight", "weight_scale", "bias")  # of a quantized layer's inputs
_SMALLEST_SCALE = float(onp.finfo(FLOAT32).tiny)  # for values that are all zero


@dataclass(frozen=True)
class Scheme:
    dtype: str  # of activations: "int8", "uint8", or "auto" for uint8 where none is negative
    dense_per_channel: bool
    ranges: Mapping[Value, Range] | None  # None to find them at run time


def quantizable(graph: Graph, weights: Collection[Value]) -> list[Node]:
    """The float32 layers that apply fixed weights to data, and whose sums int32 can hold."""
    constant = constant_values(graph, weights)
    return [
        node
        for node in graph.nodes
        if node.op in QUANTIZED_FORMS
        and node.output.type.dtype == FLOAT32
        and node.inputs[0] not in constant
        and constant.issuperset(node.inputs[1:])
        and math.prod(node.inputs[1].type.shape[1:]) <= quantized.LONGEST_SUM
    ]


def convert(graph: Graph, layers: Sequence[Node], scheme: Scheme) -> Graph:
    chosen = set(layers)
    inputs: dict[
        Value, tuple[ndarray, ndarray]
    ] = {}  # layers with the same input share its integers

    def quantize_layer(match: Match) -> Any:
        if match.node not in chosen:
            return None
        (x, weight, *bias), source = match.inputs, match.node.inputs[0]
        if source not in inputs:
            inputs[source] = _quantize_data(x, match.node, scheme)
        per_row = match.node.op is convolution or scheme.dense_per_channel
        integers = _quantize_weight(weight, per_row)
        return QUANTIZED_FORMS[match.node.op](*inputs[source], *integers, *bias, **match.attrs)

    return rewrite(graph, [Rule(tuple(QUANTIZED_FORMS), quantize_layer)], portable=True)


def _quantize_data(x: ndarray, layer: Node, scheme: Scheme) -> tuple[ndarray, ndarray]:
    if scheme.ranges is None:
        dtype, largest = INT8, abs(x).max().reshape(1)
    else:
        low, high = scheme.ranges[layer.inputs[0]]
        if low < 0 and scheme.dtype == "uint8":
            raise ArgumentError(
                f"the input of layer '{layer.scope}' goes down to {low:.3g}, which uint8 cannot "
                "hold; use quantized_dtype='auto'"
            )
        dtype = INT8 if low < 0 or scheme.dtype == "int8" else UINT8
        largest = np.full(1, max(-low, high))
    scale = np.maximum(largest / quantized.limits(dtype)[1], _SMALLEST_SCALE)
    pair: tuple[ndarray, ndarray] = quantized.quantize(x, scale, dtype=dtype.name)
    return pair


def _quantize_weight(weight: ndarray, per_row: bool) -> tuple[ndarray, ndarray]:
    largest = abs(weight).max(range(1, weight.ndim))
    if not per_row:
        largest = np.zeros_like(largest) + largest.max()
    scales = np.maximum(largest / quantized.limits(INT8)[1], _SMALLEST_SCALE)
    return np.rint(weight / per_channel(scales, weight.ndim, axis=0)).astype(INT8), scales


def bake(graph: Graph, arrays: Mapping[str, ndarray]) -> tuple[Graph, dict[str, ndarray]]:
    """Compute all that depends on weights alone; the results become the new parameters."""
    preparation, main = split_constants(graph, [v for v in graph.inputs if v.name in arrays])
    with modes(reference=True):
        values = interpret(preparation, [arrays[value.name] for value in preparation.inputs])
    names = {value: value.name for value in preparation.inputs}
    for node in reversed(main.nodes):
        if node.op is quantized.quantize:
            names[node.inputs[1]] = f"{node.scope}.input_scale".lstrip(".")
        if node.op in QUANTIZED_FORMS.values():
            names |= {
                v: f"{node.scope}.{role}".lstrip(".")
                for v, role in zip(node.inputs, _ROLES, strict=False)
            }
    baked: dict[str, ndarray] = {}
    for value, array in zip(preparation.outputs, values, strict=True):
        value.name = _unused(names.get(value, "constant"), baked.__contains__)
        baked[value.name] = array.copy()
        if value.name.endswith("weight_scale") and not np.isfinite(array).all():
            raise ArgumentError(f"'{value.name.removesuffix('_scale')}' holds NaN or infinity")
    return main, baked


def _unused(name: str, is_taken: Callable[[str], bool]) -> str:
    candidate, number = name, 0
    while is_taken(candidate):
        number += 1
        candidate = f"{name}{number}"
    return candidate
