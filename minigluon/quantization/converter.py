"""The steps from a float graph to an INT8 one: prepare, choose, calibrate, plan and write."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.formats.mxnet.model import Model
from minigluon.graph.ir import Graph, Node, Value
from minigluon.quantization import layers
from minigluon.quantization.calibration import Calibration, calibrate, tensor_names
from minigluon.quantization.collectors import CalibrationCollector, collector_for
from minigluon.quantization.conversion import Scheme, Writer
from minigluon.quantization.network import graphs_in, nodes_in, unused
from minigluon.quantization.plan import Plan, plan_graph
from minigluon.quantization.preparation import has_foreign_bodies, prepare

CALIB_MODES = "none", "naive", "entropy", "percentile", "mse", "custom"
DEFAULT_PERCENTILE = 99.99


@dataclass(frozen=True)
class Options:
    """The arguments of `quantize_net` that say how to convert."""

    quantized_dtype: str = "auto"
    quantize_mode: str = "full"
    quantize_granularity: str = "tensor-wise"
    exclude_layers: Sequence[str] | None = None
    exclude_layers_match: Sequence[str] | None = None
    exclude_operators: Sequence[str] | None = None
    calib_mode: str = "naive"
    LayerOutputCollector: Any = None
    percentile: float | None = None
    logger: Any = None

    def __post_init__(self) -> None:
        check_choice("calib_mode", self.calib_mode, *CALIB_MODES)
        check_choice("quantized_dtype", self.quantized_dtype, "auto", "int8", "uint8")
        check_choice("quantize_mode", self.quantize_mode, "full", "smart")
        check_choice(
            "quantize_granularity", self.quantize_granularity, "tensor-wise", "channel-wise"
        )
        if (self.calib_mode == "custom") != (self.LayerOutputCollector is not None):
            raise ArgumentError("calib_mode='custom' and a LayerOutputCollector go together")
        if self.percentile is not None and self.calib_mode != "percentile":
            raise ArgumentError("a percentile needs calib_mode='percentile'")
        if self.percentile is not None and not 0 < self.percentile <= 100:
            raise ArgumentError(f"percentile is {self.percentile}; expected above 0, up to 100")

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a converted block needs neither, and a logger is often the module `logging`."""
        return vars(self) | {"logger": None, "LayerOutputCollector": None}

    def collector(self) -> CalibrationCollector:
        if self.calib_mode != "custom":
            percentile = self.percentile or DEFAULT_PERCENTILE
            return collector_for(
                self.calib_mode, percentile, unsigned=self.quantized_dtype != "int8"
            )
        custom: CalibrationCollector = self.LayerOutputCollector
        if isinstance(custom, type) or not hasattr(custom, "post_collect"):
            raise ArgumentError(
                f"LayerOutputCollector is {custom!r}; expected an instance of a subclass of "
                "CalibrationCollector"
            )
        return custom


class Converter:
    """A float model made ready to be written as INT8, with any of its layers left in float.

    Attributes:
        names: What collectors call each tensor: an input's name, or `LAYER_output`.
        reasons: For each layer in order, why it stays in float, or None.
    """

    def __init__(self, model: Model, arrays: Mapping[str, ndarray], options: Options) -> None:
        self.model, self.options, self.calibration = model, options, Calibration()
        self.names = _tensor_names(model.graph)
        self._exclusions = layers.Exclusions(
            list(nodes_in(model.graph)),
            options.exclude_layers,
            options.exclude_layers_match,
            options.exclude_operators,
        )
        self._smart = options.quantize_mode == "smart"
        self.network = prepare(model.graph, arrays)
        self.reasons = {
            node: self._exclusions.reason(node) or layers.obstacle(self.network, node, self._smart)
            for node in filter(layers.is_layer, nodes_in(self.network.graph))
        }
        self.layers = [node for node, reason in self.reasons.items() if reason is None]
        if not self.layers:
            why = "".join(f"; '{node.scope}': {text}" for node, text in [*self.reasons.items()][:5])
            if has_foreign_bodies(model.graph):
                why += "; a symbol's loops and branches are only opened if there is calib_data"
            raise ArgumentError(
                f"the network has no float32 convolution or dense layer left to quantize{why}"
            )
        self.check_weights()
        if options.logger is not None:
            names = (layer.scope or layer.op.name for layer in self.layers)
            options.logger.info("Quantizing %s", ", ".join(names))

    def check_weights(self) -> None:
        for weight in (x.inputs[1] for x in self.layers if x.op not in layers.MATMULS):
            if not np.isfinite(self.network.weights[weight]).all():
                raise ArgumentError(f"'{weight.name}' holds NaN or infinity")

    def _plan(
        self,
        chosen: Collection[Node],
        calibrated: Callable[[Value], bool],
        on_floats: Collection[Node] = (),
    ) -> Plan:
        def is_excluded(node: Node) -> bool:
            return node in on_floats or self._exclusions.reason(node) is not None

        plan = Plan(dict.fromkeys(chosen))
        for graph in graphs_in(self.network.graph):
            plan_graph(plan, graph, self.network.weights, calibrated, is_excluded, self._smart)
        return plan

    def calibrate(self, batches: Iterable[Sequence[ndarray]], count: int | None) -> None:
        full = self._plan(self.layers, lambda value: True)
        collector = self.options.collector()
        self.calibration = calibrate(self.network, full, self.names, collector, batches, count)
        if self.options.logger is not None:
            self.options.logger.info("Calibrated %s", ", ".join(tensor_names(full, self.names)))

    def writer(self, in_float: Collection[Node] = (), kind: type[Writer] = Writer) -> Writer:
        chosen = [layer for layer in self.layers if layer not in in_float]
        per_channel = self.options.quantize_granularity == "channel-wise"
        scheme = Scheme(self.options.quantized_dtype, per_channel, self.calibration)
        ranges = self.calibration.ranges
        planned = self._plan(chosen, ranges.__contains__)
        if coarsening := planned.coarsening(ranges):
            planned = self._plan(chosen, ranges.__contains__, coarsening)
        return kind(self.network, planned, scheme)


def _tensor_names(graph: Graph) -> dict[Value, str]:
    """For a symbol, these are the names of its `get_internals()`."""
    wished = {value: value.name for value in graph.inputs}
    for node in nodes_in(graph):
        stem = node.scope or node.op.name
        for index, value in enumerate(node.outputs):
            wished[value] = f"{stem}_output{index if node.outputs[1:] else ''}"
        for body in node.bodies.values():
            wished |= {value: f"{stem}_input{index}" for index, value in enumerate(body.inputs)}
    taken: set[str] = set()
    for value, name in wished.items():
        wished[value] = unused(name, taken)
        taken.add(wished[value])
    return wished
