"""Quantization-aware training: a float network that rounds wherever its INT8 form will."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.device import Device
from minigluon.core.state import modes
from minigluon.graph.ir import Node, Value
from minigluon.nn.block import Block
from minigluon.ops.quantized_ranges import simulate_int8, simulate_int8_weight
from minigluon.quantization import layers
from minigluon.quantization.blocks import (
    NetworkBlock,
    QuantizedBlock,
    Recipe,
    device_for,
    recipe_for,
)
from minigluon.quantization.calibration import as_input
from minigluon.quantization.conversion import Integers, Writer
from minigluon.quantization.converter import Options


class _Simulator(Writer):
    """Its "integers" are floats that have been rounded, and need no scale."""

    def round(self, value: Value, scope: str) -> Integers:
        rounded = self.emit(simulate_int8, [value], scope, **self.rounding(value)).output
        return Integers(rounded, rounded)

    def floats(self, value: Value, scope: str) -> Value:
        return self.integers[value].values

    def shared_scale(self, parts: Sequence[Integers], scope: str) -> Value:
        return parts[0].scale

    def layer(self, node: Node) -> Node:
        inputs = list(node.inputs)
        for position, value in enumerate(layers.activations(node)):
            inputs[position] = self.integers[value].values
        if node.op not in layers.MATMULS:
            per_row = self.per_row(node)
            inputs[1] = self.emit(
                simulate_int8_weight, inputs[1:2], node.scope, per_row=per_row
            ).output
        return replace(node, inputs=tuple(inputs))


class AwareBlock(NetworkBlock):
    """What `quantization_aware` returns. Train it like any block, then `convert` it."""

    def __init__(self, recipe: Recipe) -> None:
        network = recipe.converter.writer(kind=_Simulator).write()
        names = {weight: value.name for weight, value in network.closed()[1].items()}
        fixed = recipe.converter.model.frozen
        frozen = {
            name
            for weight, name in names.items()
            if weight.name in fixed or network.weights[weight].dtype.kind != "f"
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
    of `quantize_net`; `calib_mode` is "naive" unless it is given.
    """
    with device_for(network, device or ctx):
        recipe = recipe_for(network, Options(**options), calib_data, data_shapes, num_calib_batches)
        recipe.converter.calibration.means.clear()  # training corrects the biases
        return AwareBlock(recipe)
