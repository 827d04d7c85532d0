"""INT8 conversion under MXNet's names: all of `minigluon.quantization`, and that of symbols."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from minigluon import np, quantization
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.state import modes
from minigluon.core.types import as_tuple
from minigluon.formats.mxnet import symbol as symbol_file
from minigluon.formats.mxnet.model import Model
from minigluon.formats.params import without_role
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.quantized_ranges import CALIBRATED, quantize_to_range
from minigluon.quantization import *
from minigluon.quantization import CalibrationCollector, preparation
from minigluon.quantization.blocks import FEW_BATCHES
from minigluon.quantization.calibration import Batches, as_input, collected_ranges, tensor_names
from minigluon.quantization.choice import choose_forms
from minigluon.quantization.converter import Converter
from minigluon.quantization.network import unused
from minigluon.quantization.options import CALIB_MODES, FULL, TENSOR_WISE, Options
from minigluon.sym.symbol import Symbol, fromjson

__all__ = ["calib_graph", "quantize_graph", "quantize_model", "quantize_model_onednn"]
__all__ += quantization.__all__

Params = Mapping[str, Any]
Quantized = tuple[Symbol, dict[str, ndarray], dict[str, ndarray]]
_ROUNDING = "_quantize"  # after a tensor's name, the name of the node that rounds it


def quantize_model(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    data_names: Sequence[str] = ("data",),
    device: Device | None = None,
    excluded_sym_names: Sequence[str] | None = None,
    excluded_op_names: Sequence[str] | None = None,
    calib_mode: str = "entropy",
    calib_data: Iterable[Any] | None = None,
    num_calib_batches: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = TENSOR_WISE,
    logger: Any = None,
    *,
    percentile: float | None = None,
    max_error: float | None = None,
    label_names: Sequence[str] | None = None,
    num_calib_examples: int | None = None,
    ctx: Device | None = None,
) -> Quantized:
    """`quantize_net` for a symbol: the INT8 symbol, its arguments and its auxiliary states.

    Args:
        data_names: The variables that the fields of a batch are for. If `calib_data` is a
            `DataIter` that has all these names, its own order counts.
        excluded_sym_names: Nodes to leave in float.
        label_names: Variables that get zeros in calibration, besides those named "...label".
        num_calib_examples: 1.x's limit on the calibration data, rounded up to whole batches.
    """
    options = Options(
        quantized_dtype,
        quantize_mode,
        quantize_granularity,
        exclude_layers=excluded_sym_names,
        exclude_operators=excluded_op_names,
        calib_mode=calib_mode,
        percentile=percentile,
        max_error=max_error,
        logger=logger,
    )
    with resolve_device(device, ctx), modes(recording=False, training=False):
        model, arrays = _source(sym, arg_params, aux_params)
        if calib_mode == "none" and calib_data is None:
            choose_forms(converter := _uncalibrated(model, arrays, options))
            return _written(converter)
        if calib_data is None:
            raise ArgumentError(f"calib_mode={calib_mode!r} needs calib_data")
        names = as_tuple(data_names)
        batches = Batches(calib_data, num_calib_batches, names)
        arrays = {name: array for name, array in arrays.items() if name not in names}
        if num_calib_examples is not None:
            enough = math.ceil(num_calib_examples / max(1, len(batches.first[0])))
            batches.limit = min(enough, batches.limit or enough)
        if calib_mode == "none":
            batches.limit = batches.limit or FEW_BATCHES
        feed = _Feed(model, arrays, names, as_tuple(label_names or ()))
        if preparation.has_foreign_bodies(model.graph):
            model = feed.without_foreign_bodies(batches.first)
        converter = Converter(model, arrays, options)
        converter.calibrate(map(feed.inputs, batches), batches.count)
        choose_forms(converter)
        return _written(converter)


quantize_model_onednn = quantize_model


def quantize_graph(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    device: Device | None = None,
    excluded_sym_names: Sequence[str] | None = None,
    excluded_op_names: Sequence[str] | None = None,
    calib_mode: str = "entropy",
    quantized_dtype: str = "int8",
    quantize_mode: str = FULL,
    quantize_granularity: str = TENSOR_WISE,
    LayerOutputCollector: Any = None,
    logger: Any = None,
    *,
    ctx: Device | None = None,
) -> tuple[Symbol, dict[str, ndarray], dict[str, ndarray], CalibrationCollector | None]:
    """`quantize_model` without calibration, and a collector for doing that by hand.

    Give the collector those of `sym.get_internals()` that its `include_layers` names, then call
    `calib_graph`. With `calib_mode="none"` there is no collector.
    """
    options = Options(
        quantized_dtype,
        quantize_mode,
        quantize_granularity,
        exclude_layers=excluded_sym_names,
        exclude_operators=excluded_op_names,
        calib_mode=calib_mode,
        LayerOutputCollector=LayerOutputCollector,
        logger=logger,
    )
    with resolve_device(device, ctx), modes(recording=False, training=False):
        converter = _uncalibrated(*_source(sym, arg_params, aux_params), options)
        choose_forms(converter)
        collector = None if calib_mode == "none" else options.collector()
        if collector is not None:
            collector.include_layers = tensor_names(converter.writer().plan, converter.names)
        return *_written(converter), collector


def calib_graph(
    qsym: Symbol,
    arg_params: Params,
    aux_params: Params,
    collector: CalibrationCollector | None,
    calib_mode: str = "entropy",
    logger: Any = None,
) -> Quantized:
    """What `quantize_graph` gave, with the collector's ranges. The parameters stay as they are.

    The collector knows its own method, so of `calib_mode` it only matters that it is not "none".
    """
    check_choice("calib_mode", calib_mode, *CALIB_MODES[1:])
    ranges = collected_ranges(collector) if collector is not None else {}
    model, nodes, calibrated = qsym.model(), [], []
    for node in model.graph.nodes:
        name = model.labels[node].name.removesuffix(_ROUNDING)
        attrs = {}
        if node.op is quantize_to_range and name in ranges:
            calibrated.append(name)
            if any(ranges[name]):  # zeros say nothing of the values to come
                attrs = dict(zip(CALIBRATED, ranges[name], strict=True))
        nodes.append(replace(node, attrs=node.attrs | attrs))
    if not calibrated:
        raise ArgumentError(
            "the collector has a range for no tensor of this symbol; call its collect() with "
            "those that its include_layers names"
        )
    if logger is not None:
        logger.info("Calibrated %s", ", ".join(calibrated))
    names = [model.labels[node].name for node in model.graph.nodes]
    result = _symbol(replace(model, graph=replace(model.graph, nodes=nodes)), names)
    return result, dict(arg_params), dict(aux_params)


def _source(symbol: Symbol, *params: Params) -> tuple[Model, dict[str, ndarray]]:
    """The symbol's graph with each node's name as its scope, and the arrays."""
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, got {type(symbol).__name__}; see quantize_net")
    model = symbol.model()
    nodes = [replace(node, scope=model.labels[node].name) for node in model.graph.nodes]
    renewed: dict[Node | Value, Node | Value] = dict(zip(model.graph.nodes, nodes, strict=True))
    labels = {renewed.get(item, item): label for item, label in model.labels.items()}
    arrays = {without_role(n): as_input(x) for part in params for n, x in (part or {}).items()}
    return replace(model, graph=replace(model.graph, nodes=nodes), labels=labels), arrays


def _uncalibrated(model: Model, arrays: Params, options: Options) -> Converter:
    return Converter(replace(model, graph=preparation.unfused(model.graph)), arrays, options)


class _Feed:
    """Makes the inputs of a graph from a batch's fields."""

    def __init__(
        self, model: Model, arrays: Params, data_names: Sequence[str], label_names: Sequence[str]
    ) -> None:
        self._model, self._arrays, self._data_names = model, arrays, data_names
        self._inputs = [value for value in model.graph.inputs if value.name not in arrays]
        free = [value.name for value in self._inputs]
        for name in set(data_names) - set(free):
            raise ArgumentError(f"data_names has {name!r}, but the symbol's inputs are {free}")
        for name in set(free) - {*data_names, *label_names}:
            if not name.endswith("label"):
                raise ArgumentError(f"{name!r} is in neither the parameters nor data_names")

    def _typed(self, model: Model, fields: Sequence[Any]) -> tuple[dict[str, ndarray], Any]:
        if len(fields) < len(self._data_names):
            raise ArgumentError(f"a batch has {len(fields)} fields; expected {self._data_names}")
        data = dict(zip(self._data_names, tree.flatten([*map(as_input, fields)])[0], strict=False))
        given = {**self._arrays, **data}.items()
        shapes, dtypes = ({n: getattr(x, part) for n, x in given} for part in ("shape", "dtype"))
        return data, model.infer_types(shapes, dtypes)

    def inputs(self, fields: Sequence[Any]) -> list[ndarray]:
        data, types = self._typed(self._model, fields)
        return [data[v.name] if v.name in data else np.zeros(*types[v]) for v in self._inputs]

    def without_foreign_bodies(self, fields: Sequence[Any]) -> Model:
        copy = symbol_file.loads(symbol_file.dumps(self._model))  # its values may be given types
        for value, kind in self._typed(copy, fields)[1].items():
            value.known_type = kind
        graph = preparation.without_foreign_bodies(copy.graph)
        by_name = {value.name: value for value in graph.inputs}
        graph.inputs = [by_name[value.name] for value in self._model.graph.inputs]
        labels: Any = {by_name[value.name]: self._model.labels[value] for value in self._inputs}
        return replace(self._model, graph=graph, labels=labels)


def _written(converter: Converter) -> Quantized:
    model, weights = converter.writer().write().as_model(converter.model)
    arrays = {name: array.as_nd_ndarray() for name, array in weights.items()}
    result = _symbol(model, _node_names(model.graph, converter.names))
    states = result.list_auxiliary_states()
    arguments = {name: array for name, array in arrays.items() if name not in states}
    return result, arguments, {name: arrays[name] for name in states}


def _node_names(graph: Graph, tensors: Mapping[Value, str]) -> Iterator[str]:
    """A node that makes one of the original's tensors keeps its name."""
    taken = {node.scope for node in graph.nodes}
    for node in graph.nodes:
        if node.output in tensors:
            yield node.scope or node.op.name
            continue
        name = f"{node.scope}_{node.op.name}"
        if node.op is quantize_to_range and node.inputs[0] in tensors:
            name = tensors[node.inputs[0]] + _ROUNDING
        name = unused(name, taken)
        taken.add(name)
        yield name


def _symbol(model: Model, names: Iterable[str]) -> Symbol:
    """Through a file's text, which spells out each node's attributes."""
    labels: Any = {value: model.label(value) for value in model.graph.inputs}
    read = symbol_file.loads(symbol_file.dumps(replace(model, labels=labels)))
    for node, name in zip(read.graph.nodes, names, strict=True):
        node.scope, read.labels[node] = name, replace(read.labels[node], name=name)
    return fromjson(symbol_file.dumps(read))
