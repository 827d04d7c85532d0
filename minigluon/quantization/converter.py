"""The steps from a float graph to an INT8 one: prepare, calibrate, choose, plan and write."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.formats.mxnet.model import Model
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.convolution import convolution
from minigluon.ops.indexing import embedding
from minigluon.quantization import layers
from minigluon.quantization.calibration import Calibration, calibrate, tensor_names
from minigluon.quantization.conversion import Writer
from minigluon.quantization.forms import DYNAMIC, FLOAT, STATIC, WEIGHTS, Form, Kind
from minigluon.quantization.network import graphs_in, nodes_in, unused
from minigluon.quantization.options import Options
from minigluon.quantization.plan import Plan, plan_graph
from minigluon.quantization.preparation import has_foreign_bodies, prepare
from minigluon.quantization.scheme import Scheme
from minigluon.quantization.smoothing import Smoothing, smoothings


class Converter:
    """A float model made ready to be written as INT8, with each of its layers in any form.

    Attributes:
        names: What collectors call each tensor: an input's name, or `LAYER_output`.
        layer_names: What the report and `exclude_layers` call each layer, in order.
        layers: Those that can be quantized.
        forms: Of each of those. At first it is the fastest; `choice.py` changes it.
        reasons: Why a layer does not have its fastest form.
    """

    def __init__(self, model: Model, arrays: Mapping[str, ndarray], options: Options) -> None:
        self.model, self.options, self.calibration = model, options, Calibration()
        self.names = _tensor_names(model.graph)
        self.network = prepare(model.graph, arrays)
        self.layer_names = layers.layer_names(nodes_in(self.network.graph))
        self._exclusions = layers.Exclusions(
            list(nodes_in(model.graph)),
            self.layer_names,
            options.exclude_layers,
            options.exclude_layers_match,
            options.exclude_operators,
        )
        self._smart = options.quantize_mode == "smart"
        self.reasons = {
            node: self._exclusions.reason(node) or layers.obstacle(self.network, node, self._smart)
            for node in self.layer_names
        }
        self.layers = [node for node, reason in self.reasons.items() if reason is None]
        if not self.layers:
            first = [*self.reasons.items()][:5]
            why = "".join(f"; '{self.layer_names[node]}': {text}" for node, text in first)
            if has_foreign_bodies(model.graph):
                why += "; a symbol's loops and branches are only opened if there is calib_data"
            raise ArgumentError(
                f"the network has no float32 convolution or dense layer left to quantize{why}"
            )
        self.check_weights()
        self.smoothings: dict[Node, Smoothing] = {}
        self._mixing = layers.mixing_products(nodes_in(self.network.graph))
        self.forms = {layer: self.ladder(layer)[0] for layer in self.layers}
        for layer in (layer for layer, form in self.forms.items() if form == FLOAT):
            self.reasons[layer] = "it has no weights, and attention is one kernel in float"
        if options.logger is not None:
            names = (self.layer_names[x] for x, form in self.forms.items() if form != FLOAT)
            options.logger.info("Quantizing %s", ", ".join(names))

    def check_weights(self) -> None:
        for weight in (x.inputs[1] for x in self.layers if x.op not in layers.MATMULS):
            if not np.isfinite(self.network.weights[weight]).all():
                raise ArgumentError(f"'{weight.name}' holds NaN or infinity")

    def ladder(self, layer: Node) -> list[Form]:
        """The forms that the options and the calibration leave a layer, the fastest first."""
        options, calibration = self.options, self.calibration
        if layer.op is embedding:
            return [WEIGHTS] if options.converts_all else [WEIGHTS, FLOAT]
        if layer.op in layers.MATMULS and not options.converts_all:
            return [FLOAT]
        # Before calibration, a static layer's range is still to come.
        has_ranges = options.calib_mode != "none" and layer not in self._mixing
        if calibration.samples:
            has_ranges &= all(value in calibration.ranges for value in layers.activations(layer))
        if has_ranges and options.fixes_ranges:
            return [STATIC]
        # A shifted input's calibrated range is too tight to trust, so a dense layer turns dynamic.
        # A convolution would gain little by that.
        smoothed, is_static = layer in self.smoothings, has_ranges and layer.op is convolution
        forms = [STATIC if has_ranges else DYNAMIC]
        forms.append(Form(Kind.STATIC if is_static else Kind.DYNAMIC, smoothed))
        if not options.converts_all:
            forms += Form(Kind.WEIGHTS, smoothed and layer.op is not convolution), FLOAT
        return list(dict.fromkeys(forms))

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
        """With `calib_mode="none"` the ranges are dropped, and the other statistics kept."""
        full = self._plan([x for x in self.layers if self.forms[x] != FLOAT], lambda value: True)
        collector = self.options.collector()
        self.calibration = calibrate(self.network, full, self.names, collector, batches, count)
        if self.options.calib_mode == "none":
            self.calibration.ranges = {}
        elif self.options.logger is not None:
            self.options.logger.info("Calibrated %s", ", ".join(tensor_names(full, self.names)))
        if self.options.quantized_dtype == "uint8":
            self._expect_unsigned_inputs()
        elif not self.options.fixes_ranges:
            self.smoothings = smoothings(self.network, self.layers, self.calibration)
        self.forms = {layer: self.ladder(layer)[0] for layer in self.layers}

    def _expect_unsigned_inputs(self) -> None:
        """The result of a converted layer is exempt: it has the type that its range needs."""
        made = {x.output for x in self.layers}
        for layer in self.layers:
            if layer.op not in layers.WITH_WEIGHTS or layer.inputs[0] in made:
                continue
            if (low := self.calibration.ranges.get(layer.inputs[0], (0, 0))[0]) < 0:
                raise ArgumentError(
                    f"the input of layer '{self.layer_names[layer]}' goes down to {low:.3g}, "
                    "which uint8 cannot hold; use quantized_dtype='auto'"
                )

    def _with_ties(self, forms: Mapping[Node, Form]) -> dict[Node, Form]:
        """An embedding stays in float if its table is kept in float anyway."""
        nodes = nodes_in(self.network.graph)
        in_float = {x for node in nodes if forms.get(node, FLOAT) == FLOAT for x in node.inputs}
        tied = (x for x in forms if x.op is embedding and x.inputs[1] in in_float)
        return {**forms, **dict.fromkeys(() if self.options.converts_all else tied, FLOAT)}

    def writer(
        self,
        forms: Mapping[Node, Form] | None = None,
        kind: type[Writer] = Writer,
        *,
        unties: bool = False,
    ) -> Writer:
        """By default for the converter's own `forms`. If it `unties`, a table may be kept twice."""
        forms = self.forms if forms is None else forms
        forms = forms if unties else self._with_ties(forms)
        static = [layer for layer, form in forms.items() if form == STATIC]
        ranges = self.calibration.ranges
        planned = self._plan(static, ranges.__contains__)
        if coarsening := planned.coarsening(ranges):
            planned = self._plan(static, ranges.__contains__, coarsening)
        return kind(
            self.network, planned, Scheme(self.options, self.calibration, forms, self.smoothings)
        )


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
