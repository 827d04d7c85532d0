"""`quantize_net`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from minigluon import np
from minigluon.compiler.folding import fold_batch_norm
from minigluon.core import tree
from minigluon.core.array import as_array
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, UnsupportedError, check_choice
from minigluon.core.state import modes
from minigluon.formats import spellings
from minigluon.graph.faces import plain
from minigluon.graph.ir import Graph, Node
from minigluon.graph.rewrite import rewrite
from minigluon.nn.block import Block
from minigluon.nn.cache import signature_of
from minigluon.nn.exporting import capture
from minigluon.nn.symbol_block import SymbolBlock
from minigluon.quantization import conversion
from minigluon.quantization.calibration import observe_inputs


def quantize_net(
    network: Block,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    exclude_layers: Sequence[str] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Iterable[Any] | None = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_batches: int | None = None,
    device: Device | None = None,
    LayerOutputCollector: Any = None,
    logger: Any = None,
    *,
    ctx: Device | None = None,
) -> SymbolBlock:
    """A new block whose convolutions and dense layers compute in INT8. `network` stays as it is.

    Args:
        quantized_dtype: Of activations. "auto" is "uint8" where calibration saw nothing negative,
            and "int8" elsewhere. Weights are always int8.
        quantize_granularity: "channel-wise" gives each unit of a dense layer its own weight
            scale, as every convolution filter has.
        exclude_layers: Paths of blocks to leave in float, such as "features.0".
        exclude_layers_match: Regular expressions that find such paths.
        exclude_operators: "Convolution" or "FullyConnected".
        calib_data: Batches, such as a `DataLoader`. Fields after the network's inputs are ignored.
        data_shapes: The shape of each input. It is needed without `calib_data`, or if fields of
            a batch are to fill optional arguments of `forward`.
        calib_mode: "naive" takes each activation's range from the calibration data; values outside
            it saturate. "none" finds the range on every call.
        logger: Is told which layers are quantized.
    """
    check_choice("quantized_dtype", quantized_dtype, "auto", "int8", "uint8")
    check_choice("quantize_granularity", quantize_granularity, "tensor-wise", "channel-wise")
    check_choice("quantize_mode", quantize_mode, "full", "smart")
    check_choice("calib_mode", calib_mode, "none", "naive", "entropy", "custom")
    if quantize_mode == "smart" or calib_mode in ("entropy", "custom") or LayerOutputCollector:
        raise UnsupportedError(
            "quantize_net supports quantize_mode='full' with calib_mode 'naive' or 'none'"
        )
    if calib_mode == "naive" and calib_data is None:
        raise ArgumentError("calib_mode='naive' needs calib_data")
    if calib_mode == "none" and quantized_dtype == "uint8":
        raise ArgumentError(
            "quantized_dtype='uint8' needs calibration, to see that nothing is negative"
        )

    with modes(recording=False, training=False), resolve_device(device, ctx):
        batches = _batches(network, calib_data, data_shapes, num_calib_batches)
        first = next(batches, None)
        if first is None:
            raise ArgumentError("calib_data holds no samples")
        inputs, signature = signature_of(tuple(first), {})
        model, arrays = capture(network, signature)
        graph = rewrite(model.graph, [fold_batch_norm], portable=True)
        layers = conversion.quantizable(graph, graph.inputs[len(inputs) :])
        layers = _without_excluded(
            graph, layers, exclude_layers, exclude_layers_match, exclude_operators
        )
        if logger is not None:
            logger.info("Quantizing %s", ", ".join(node.scope or node.op.name for node in layers))
        ranges = None
        if calib_mode == "naive":
            ranges = observe_inputs(graph, arrays, layers, itertools.chain([first], batches))
        scheme = conversion.Scheme(quantized_dtype, quantize_granularity == "channel-wise", ranges)
        graph, arrays = conversion.bake(conversion.convert(graph, layers, scheme), arrays)
        block = SymbolBlock.with_values(replace(model, graph=graph, frozen=set(arrays)), arrays)
        block(*first)  # so that it can be exported at once
        return block


def _batches(
    network: Block, data: Iterable[Any] | None, shapes: Sequence[Any] | None, limit: int | None
) -> Iterator[list[Any]]:
    """The network's inputs, batch by batch."""
    if data is None:
        if not shapes:
            raise ArgumentError("quantize_net needs calib_data or data_shapes to trace the network")
        yield [np.zeros(getattr(shape, "shape", shape)) for shape in shapes]
        return
    if hasattr(data, "shape"):
        raise TypeError("calib_data must give batches: pass a DataLoader, or a list such as [x]")
    for batch in itertools.islice(data, limit):
        fields = batch.data if hasattr(batch, "label") else batch  # an mx.io.DataBatch
        fields = fields if isinstance(fields, list | tuple) else [fields]
        count = len(shapes) if shapes else network._count_inputs(len(fields))
        yield [_as_input(field) for field in fields[:count]]


def _as_input(field: Any) -> Any:
    """Nested arrays, such as a cell's states, stay nested."""
    arrays, structure = tree.flatten(field)
    return tree.unflatten(structure, map(plain, arrays)) if arrays else as_array(field)


def _without_excluded(
    graph: Graph,
    layers: list[Node],
    paths: Sequence[str] | None,
    patterns: Sequence[str] | None,
    operators: Sequence[str] | None,
) -> list[Node]:
    if any(isinstance(names, str) for names in (paths, patterns, operators)):
        raise TypeError("give the layers or operators to exclude in a list")

    def is_under(node: Node, path: str) -> bool:
        return f"{node.scope}.".startswith(f"{path}.")

    for path in paths or ():
        if not any(is_under(node, path) for node in graph.nodes):
            raise ArgumentError(
                f"there is no layer {path!r}; these can be quantized: {[n.scope for n in layers]}"
            )
    for name in operators or ():
        if name not in spellings.by_name():
            raise ArgumentError(
                f"there is no operator {name!r}; 'Convolution' and 'FullyConnected' are quantized"
            )
    kept = [
        node
        for node in layers
        if not any(is_under(node, path) for path in paths or ())
        and not any(re.search(pattern, node.scope) for pattern in patterns or ())
        and node.op.spellings[0].name not in (operators or ())
    ]
    if not kept:
        raise ArgumentError(
            "the network has no float32 convolution or dense layer left to quantize"
        )
    return kept
