"""Quantization-aware training: a float network that rounds wherever its INT8 form will."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from minigluon import np
from minigluon.core.device import Device
from minigluon.core.op import Attrs
from minigluon.core.registry import OPS
from minigluon.core.state import modes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.nn.block import Block
from minigluon.ops.quantized_ranges import simulate_int8, simulate_int8_weight
from minigluon.ops.quantized_rows import simulate_int8_rows
from minigluon.quantization import layers
from minigluon.quantization.blocks import (
    NetworkBlock,
    QuantizedBlock,
    Recipe,
    device_for,
    recipe_for,
)
from minigluon.quantization.calibration import as_input
from minigluon.quantization.choice import estimate_forms
from minigluon.quantization.conversion import Integers, Writer
from minigluon.quantization.forms import Kind
from minigluon.quantization.options import unlimited


class _Simulator(Writer):
    """Its "integers" are floats that have been rounded, and need no scale."""

    def round(self, value: Value, scope: str, attrs: Attrs) -> Integers:
        rounded = self.emit(simulate_int8, [value], scope, **attrs).output
        return Integers(rounded, rounded)

    def noted_ranges(self, graph: Graph) -> dict[Value, Attrs]:
        return {}

    def floats(self, value: Value, scope: str) -> Value:
        return self.integers[value].values

    def shared_scale(self, parts: Sequence[Integers], scope: str) -> Value:
        return parts[0].scale

    def layer(self, node: Node) -> Node:
        if node.op not in layers.MATMULS:
            inputs = (
                self._input(node),
                self._rounded_weight(self.scheme.owner(node)),
                *node.inputs[2:],
            )
        elif node in self.plan.layers:
            inputs = tuple(self.integers[value].values for value in node.inputs)
        else:
            inputs = node.inputs[0], self._columns(node)  # the left operand keeps 15 bits
        return replace(node, inputs=inputs)

    def _columns(self, node: Node) -> Value:
        def turned(x: Value) -> Value:
            swapped = self.emit(OPS["swapaxes"], [x], node.scope, dim1=-1, dim2=-2).output
            return x if node.attrs.get("transpose_b") else swapped

        rows = [turned(node.inputs[1])]
        return turned(self.emit(simulate_int8_rows, rows, node.scope, out_type="int8").output)

    def _apply(self, name: str, x: Value, constant: Any, node: Node) -> Value:
        value = self.result.add(f"{node.inputs[1].name}_smoothing", np.array(constant, "float32"))
        return self.emit(OPS[name], [x, value], node.scope).output

    def _input(self, node: Node) -> Value:
        form, smoothing = self.scheme.form(node), self.scheme.smoothing(node)
        if not form.is_integer:
            return node.inputs[0]
        if form.kind is Kind.STATIC:
            x = self.static_input(node).values
        else:
            rounding = self.input_rounding(node)
            x = self.emit(simulate_int8_rows, [self.smoothed(node)], node.scope, **rounding).output
        if smoothing is None:
            return x
        x = self._apply("multiply", x, smoothing.factor, node)
        return self._apply("add", x, smoothing.shift, node)

    def _rounded_weight(self, node: Node) -> Value:
        weight, common, factors = (
            node.inputs[1],
            self.scheme.common_part(node),
            self.parameters.weight_factors(node),
        )
        steps = [("subtract", "add", common), ("multiply", "true_divide", factors)]
        steps = [step for step in steps if step[-1] is not None]
        for there, _, constant in steps:
            weight = self._apply(there, weight, constant, node)
        attrs = {
            "per_row": self.scheme.per_row(node),
            "small_pairs": self.parameters.small_pairs(node),
        }
        weight = self.emit(simulate_int8_weight, [weight], node.scope, **attrs).output
        for _, back, constant in reversed(steps):
            weight = self._apply(back, weight, constant, node)
        return weight


class AwareBlock(NetworkBlock):
    """What `quantization_aware` returns. Train it like any block, then `convert` it."""

    def __init__(self, recipe: Recipe) -> None:
        network = recipe.converter.writer(kind=_Simulator).write()
        names = {weight: value.name for weight, value in network.closed()[1].items()}
        fixed = recipe.converter.model.frozen
        frozen = {
            name
            for weight, name in names.items()
            if weight.name in fixed
            or weight not in recipe.converter.network.weights
            or network.weights[weight].dtype.kind != "f"
        }
        super().__init__(network, recipe, frozen)
        self._weight_names = names

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """In predict mode, like the INT8 block: recurrent layers have a dropout of their own."""
        with modes(training=False):
            return super().forward(*args, **kwargs)

    def convert(self) -> QuantizedBlock:
        """The INT8 block with the present weights, which computes what this one simulates."""
        converter = copy.copy(self._recipe.converter)
        with modes(recording=False), self._recipe.device:
            weights = {
                weight: as_input(self._reg_params[name].list_data()[0].detach().copy())
                for weight, name in self._weight_names.items()
            }
            converter.network = replace(converter.network, weights=weights)
            converter.check_weights()
        return QuantizedBlock(replace(self._recipe, converter=converter))


def quantization_aware(
    network: Block,
    calib_data: Iterable[Any] | None = None,
    *,
    data_shapes: Sequence[Any] | None = None,
    num_calib_batches: int | None = None,
    device: Device | None = None,
    ctx: Device | None = None,
    **options: Any,
) -> AwareBlock:
    """A trainable copy of `network` that rounds its weights and activations as INT8 will.

    It is for fine-tuning: BatchNorm keeps its statistics, dropout is off, and calibrated ranges
    stay as they are. Gradients pass through the rounding, by `round_ste`. The options are those
    of `quantize_net`; `calib_mode` is "naive" unless it is given. No layer leaves INT8 for the
    sake of accuracy, so there is no `max_error`.
    """
    with device_for(network, device or ctx):
        recipe = recipe_for(network, unlimited(options), calib_data, data_shapes, num_calib_batches)
        estimate_forms(recipe.converter)
        recipe.converter.calibration.means.clear()  # training corrects the biases
        return AwareBlock(recipe)
