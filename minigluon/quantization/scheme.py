"""All that has been decided about a conversion: each layer's form, and how ranges are rounded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from minigluon.core.op import Attrs
from minigluon.core.types import Data
from minigluon.graph.ir import Node
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import fully_connected
from minigluon.ops.quantized_ranges import (
    zero_point_for,
)
from minigluon.quantization.calibration import Calibration
from minigluon.quantization.collectors import Range
from minigluon.quantization.forms import FLOAT, Form
from minigluon.quantization.options import Options
from minigluon.quantization.smoothing import Smoothing

_ONE_SIDED = 4  # the ratio of a range's ends from which a zero point gains two thirds of a bit


def rounding_for(span: Range, dtype: str) -> Attrs:
    """The attributes of `quantize_to_range` for a range, and a `quantized_dtype`."""
    low, high = span
    attrs = {"out_type": "uint8", "min_calib_range": low, "max_calib_range": high}
    if dtype == "int8" or -low * _ONE_SIDED > high:
        return attrs | {"out_type": "int8"}
    return attrs | {"zero_point": zero_point_for(low, high) if low < 0 else 0}


def step_for(span: Range, dtype: str) -> float:
    """About what one integer stands for in that rounding."""
    low, high = span
    is_signed = rounding_for(span, dtype)["out_type"] == "int8"
    return max(-low, high) / 127 if is_signed else (high - min(low, 0)) / 255


@dataclass(frozen=True)
class Scheme:
    options: Options
    calibration: Calibration
    forms: Mapping[Node, Form]  # a layer without one stays in float
    smoothings: Mapping[Node, Smoothing]

    def form(self, node: Node) -> Form:
        return self.forms.get(node, FLOAT)

    def smoothing(self, layer: Node) -> Smoothing | None:
        return self.smoothings[layer] if self.form(layer).smoothed else None

    def per_row(self, layer: Node) -> bool:
        return layer.op is not fully_connected or self.options.dense_per_channel

    def owner(self, layer: Node) -> Node:
        """The layer whose integers this one reads: for an embedding, any that is tied to it."""
        forms = self.forms.items() if layer.op is embedding else ()
        tied = (x for x, form in forms if x.op is fully_connected and form != FLOAT)
        return next((x for x in tied if x.inputs[1] is layer.inputs[1]), layer)

    def common_part(self, layer: Node) -> Data | None:
        smoothing = self.smoothing(layer)
        return None if smoothing is None else smoothing.common
