"""`quantize_weights`: a copy of a network whose matrices are stored in 8 or 4 bits."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as onp

from minigluon import nn, np
from minigluon.core.array import ndarray
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, DTypeError, check_choice
from minigluon.core.state import modes
from minigluon.core.types import FLOAT32, Data, Shape
from minigluon.graph.edits import new_node
from minigluon.graph.ir import Node, Value
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import as_rows, fully_connected
from minigluon.ops.quantized_weights import dequantize_weight, restore_columns
from minigluon.quantization import rounding
from minigluon.quantization.blocks import FEW_BATCHES, device_for, traced_on
from minigluon.quantization.calibration import Batches
from minigluon.quantization.network import nodes_in
from minigluon.quantization.preparation import prepare

AnyBlock = TypeVar("AnyBlock", bound=nn.Block)
# After a weight's name, those of the inputs of `dequantize_weight` and of `restore_columns`.
_ROWS, _COLUMNS = ("", "_scale", "_zero_point"), ("_spread", "_mean")


class Stored(nn.Parameter):
    """Integers or their scales, which neither train nor change their dtype."""

    def __init__(self, name: str, values: Data, devices: Sequence[Device]) -> None:
        super().__init__(name, "null", values.shape, values.dtype, differentiable=False)
        self._adopt(values, tuple(devices))

    def cast(self, dtype: Any) -> None:
        if np.dtype(dtype) != FLOAT32:
            raise DTypeError(f"'{self.name}' is quantized, and its layer computes in float32 only")


@dataclass(eq=False)
class QuantizedWeight:
    """Stands where a layer had its `Parameter`, and gives the floats that its parts stand for."""

    parts: dict[str, Stored]  # by the ends of their names
    shape: Shape
    dtype = FLOAT32
    has_shape = True

    @property
    def attrs(self) -> dict[str, Any]:
        return {"columns": self.shape[1] if _ROWS[-1] in self.parts else None}

    def data(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        rows, columns = (
            [self.parts[end].data(device or ctx) for end in ends if end in self.parts]
            for ends in (_ROWS, _COLUMNS)
        )
        matrix = dequantize_weight(*rows, **self.attrs)
        return restore_columns(matrix, *columns) if columns else matrix

    def set_data(self, data: Any) -> NoReturn:
        raise ArgumentError(
            "a quantized weight cannot be set; set the float network's, and convert"
        )


def quantize_weights(
    network: AnyBlock,
    bits: int = 8,
    *,
    group_size: int | None = None,
    calib_data: Iterable[Any] | None = None,
    num_calib_batches: int | None = None,
    exclude_layers: Sequence[str] = (),
) -> AnyBlock:
    """A hybridized copy of `network` whose dense layers and embeddings store narrow weights.

    They still compute in float32, so little accuracy is lost, and a call with few rows, which
    mostly reads weights, is faster. The copy has the network's class and methods, such as
    `generate`. Tied layers stay tied. `network` stays as it is.

    Args:
        bits: 8, with a scale for each unit; or 4, with a scale and a zero point for each group of
            a unit's weights. Embeddings, and layers that are tied to one, always keep 8.
        group_size: For 4 bits, a multiple of 8; by default 32.
        calib_data: Batches, as for `quantize_net`. With them, weights are rounded so that their
            errors cancel on such inputs, which matters most with 4 bits.
        num_calib_batches: By default, 16 at most.
        exclude_layers: Paths of blocks whose weights stay in float, wherever else they are used.
    """
    if not isinstance(network, nn.Block):
        raise TypeError(f"expected a block, got {type(network).__name__}")
    check_choice("bits", bits, 8, 4)
    if group_size is not None and (bits != 4 or group_size not in range(8, 1025, 8)):
        raise ArgumentError(
            f"group_size is {group_size!r} with {bits} bits; expected 4 bits, and a multiple of 8 "
            "up to 1024"
        )
    if calib_data is None and num_calib_batches is not None:
        raise ArgumentError("num_calib_batches needs calib_data")
    is_table = _matrices(network, exclude_layers)
    moments: dict[nn.Parameter, Data] = {}
    if calib_data is not None:
        limit = FEW_BATCHES if num_calib_batches is None else num_calib_batches
        moments = _second_moments(network, Batches(calib_data, limit), is_table)
    weights = {}
    for param in is_table:
        values, seen = param.list_data()[0].asnumpy(), moments.pop(param, None)
        if not onp.isfinite(values).all():
            name = next(name for name, each in network.collect_params().items() if each is param)
            raise ArgumentError(f"'{name}' holds NaN or infinity")
        ends = (*_ROWS[:2], *_COLUMNS) if is_table[param] else _ROWS
        if is_table[param]:
            arrays = rounding.to_standardized_bytes(values, seen)
        elif bits == 8:
            arrays = rounding.to_bytes(values, seen)
        else:
            arrays = rounding.to_nibbles(values, seen, group_size or 32)
        pairs = zip(ends, arrays, strict=False)
        parts = {end: Stored(param.name + end, x, param.list_device()) for end, x in pairs}
        weights[id(param)] = QuantizedWeight(parts, values.shape)
    result = copy.deepcopy(network, dict(weights))  # which puts each in its parameter's place
    for block in {block for _, block in result._walk_blocks()}:
        _register_parts(block)
    result.hybridize()
    return result


def _readers(block: nn.Block) -> list[tuple[str, nn.Parameter, bool]]:
    """A block's own layers: the path of each, its weight, and whether it looks rows up."""
    if isinstance(block, nn.Dense | nn.Embedding) and isinstance(block.weight, nn.Parameter):
        return [("", block.weight, isinstance(block, nn.Embedding))]
    nodes = block._model.graph.nodes if isinstance(block, nn.SymbolBlock) else ()
    return [
        (f"{node.scope}.", block.params[node.inputs[1].name], node.op is embedding)
        for node in nodes
        if node.op in (fully_connected, embedding) and node.inputs[1].name in block.params
    ]


def _matrices(network: nn.Block, excluded: Sequence[str]) -> dict[nn.Parameter, bool]:
    """The weights to quantize, and whether each is an embedding's table."""
    if isinstance(excluded, str):
        raise TypeError("give the layers to exclude in a list")
    blocks = list(network._walk_blocks())
    readers = [
        (path + own, param, is_table)
        for path, block in blocks
        for own, param, is_table in _readers(block)
    ]
    paths = [path for path, _ in blocks] + [path for path, _, _ in readers]
    for name in excluded:
        if not any(path.startswith(f"{name}.") for path in paths):
            known = [path[:-1] for path, _, _ in readers]
            raise ArgumentError(f"there is no layer {name!r}; these can be quantized: {known}")
    starts = tuple(f"{name}." for name in excluded)
    kept = {param for path, param, _ in readers if path.startswith(starts)}
    found: dict[nn.Parameter, bool] = defaultdict(bool)
    for _, param, is_table in readers:
        if param not in kept and param.dtype == FLOAT32 and param.list_data()[0].size:
            found[param] |= is_table
    if not found:
        raise ArgumentError("the network has no float32 dense layer or embedding left to quantize")
    return dict(found)


def _second_moments(
    network: nn.Block, batches: Batches, wanted: Mapping[nn.Parameter, bool]
) -> dict[nn.Parameter, Data]:
    """For each weight, Σ x xᵀ over the rows that it multiplies."""
    params, sums = network.collect_params(), dict[nn.Parameter, Data]()

    def add(layer: Node, param: nn.Parameter, x: ndarray) -> None:
        rows = as_rows(x, layer.attrs["flatten"])
        product = (rows.T @ rows).asnumpy()
        if not onp.isfinite(product).all():
            raise ArgumentError(f"in calibration, the input of layer '{layer.scope}' is not finite")
        sums[param] = sums.get(param, 0) + product

    with device_for(network, None), modes(recording=False, training=False):
        model, arrays, _, inputs = traced_on(network, batches)
        prepared, watchers = prepare(model.graph, arrays), []
        for layer in (node for node in nodes_in(prepared.graph) if node.op is fully_connected):
            param, weight = params.get(layer.inputs[1].name), prepared.weights.get(layer.inputs[1])
            if param and param in wanted and weight is not None and weight.shape == param.shape:
                watchers.append((layer.inputs[0], functools.partial(add, layer, param)))
        run = prepared.runner(watchers)
        for batch in inputs:
            run(batch)
    return sums


def _register_parts(block: nn.Block) -> None:
    """Make the parts of a block's quantized weights its parameters."""
    for name, weight in list[tuple[str, Any]](block.params.items()):
        if not isinstance(weight, QuantizedWeight):
            continue
        parts = {name + end: part for end, part in weight.parts.items()}
        if taken := (parts.keys() - {name}) & block.params.keys():
            raise ArgumentError(f"{type(block).__name__} has a parameter '{min(taken)}' already")
        block.params.update(parts)
        if isinstance(block, nn.SymbolBlock):
            _dequantize_in_graph(block, name, weight)


def _dequantize_in_graph(block: nn.SymbolBlock, name: str, weight: QuantizedWeight) -> None:
    """Put the nodes of `QuantizedWeight.data` in the place of a graph's input."""
    model, graph = block._model, block._model.graph
    (exact,) = (value for value in graph.inputs if value.name == name)
    stored = {end: Value(x.list_data()[0].type, name + end) for end, x in weight.parts.items()}
    rows, columns = ([stored[end] for end in ends if end in stored] for ends in (_ROWS, _COLUMNS))
    nodes = [new_node(dequantize_weight, rows, "", **weight.attrs)]
    if columns:
        nodes.append(new_node(restore_columns, [nodes[0].output, *columns], ""))
    nodes[-1].outputs = (exact,)
    inputs = [*(value for value in graph.inputs if value is not exact), *stored.values()]
    graph = replace(graph, inputs=inputs, nodes=[*nodes, *graph.nodes])
    frozen = model.frozen | {value.name for value in stored.values()}
    block._model, block._quantized = replace(model, graph=graph, frozen=frozen), True
