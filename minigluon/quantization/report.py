"""What conversion did to each layer, as a table and as a plot."""

from __future__ import annotations

import html
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.compiler.primitives import fused
from minigluon.core.array import ndarray
from minigluon.core.types import Data
from minigluon.debug.profiler import profile
from minigluon.debug.table import Table
from minigluon.graph.ir import Node, Value
from minigluon.quantization.collectors import Range
from minigluon.quantization.conversion import Writer
from minigluon.quantization.converter import Converter
from minigluon.quantization.layers import activations
from minigluon.quantization.network import Network

_TIMED_CALLS = 3
_ROW, _LETTER, _BARS = 16, 7, 200  # the plot's measures, in pixels
_INT8_COLOR, _FLOAT_COLOR = "#0072b2", "#e69f00"


@dataclass(frozen=True)
class LayerReport:
    """One row of a `Report`.

    Attributes:
        dtype: That of the input's integers; "float" for a layer that stayed so.
        range: The input's calibrated (min, max); None if it is found at run time, or not needed.
        error: The RMS error of the result, as a share of the float result's RMS. It includes what
            earlier layers lost. None if the layer did not run, or not as often as in float.
        seconds: In one call, with what is fused into the layer. Layers of one block share its time.
            None if it has no steps of its own, as in a loop, or if the block is not hybridized.
        reason: Why the layer stayed in float; None if it did not.
    """

    name: str
    operator: str
    dtype: str
    range: Range | None
    error: float | None
    seconds: float | None
    reason: str | None


@dataclass(repr=False)
class Report:
    """Prints as a table, and adds a plot in a notebook. Iterate over it for its `layers`."""

    layers: list[LayerReport]
    error: float  # of the network's outputs, measured as a layer's is
    seconds: float  # of one call

    def __iter__(self) -> Iterator[LayerReport]:
        return iter(self.layers)

    def table(self) -> Table:
        """A row for each layer and one for the whole network: what printing the report shows."""

        def row(layer: LayerReport) -> tuple[str, ...]:
            span = "" if layer.range is None else "{:.3g} to {:.3g}".format(*layer.range)
            error = "" if layer.error is None else f"{layer.error:6.2%}"
            spent = "" if layer.seconds is None else f"{layer.seconds * 1e3:7.3f}"
            return layer.name, layer.operator, layer.dtype, span, error, spent, layer.reason or ""

        whole = LayerReport("(network)", "", "", None, self.error, self.seconds, None)
        header = "layer", "operator", "type", "input range", " error", "     ms", "in float because"
        return Table(header, [*map(row, [*self.layers, whole])])

    def __repr__(self) -> str:
        return repr(self.table())

    def svg(self) -> str:
        """Bars for each layer's error and time: blue for INT8, orange for float."""
        columns = {
            "error, up to {:.2%}": [layer.error or 0 for layer in self.layers],
            "time, up to {:.3g} ms": [(layer.seconds or 0) * 1e3 for layer in self.layers],
        }
        labels = _ROW + _LETTER * max((len(layer.name) for layer in self.layers), default=0)
        parts = [
            f'<text x="0" y="{(row + 2) * _ROW - 4}">{html.escape(layer.name)}</text>'
            for row, layer in enumerate(self.layers)
        ]
        for column, (title, values) in enumerate(columns.items()):
            left, longest = labels + column * _BARS, max(filter(math.isfinite, [0, *values]))
            parts.append(f'<text x="{left}" y="{_ROW - 4}">{title.format(longest)}</text>')
            for row, (layer, value) in enumerate(zip(self.layers, values, strict=True)):
                width = (_BARS - _ROW) * min(1, value / (longest or 1))
                parts.append(
                    f'<rect x="{left}" y="{(row + 1) * _ROW + 2}" width="{width:.1f}" '
                    f'height="{_ROW - 4}" fill="{_FLOAT_COLOR if layer.reason else _INT8_COLOR}"/>'
                )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{labels + 2 * _BARS}" '
            f'height="{(len(self.layers) + 1) * _ROW}" font-size="11" font-family="sans-serif" '
            f'fill="currentColor">{"".join(parts)}</svg>'
        )

    def _repr_html_(self) -> str:
        return self.svg() + self.table()._repr_html_()


def relative_error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """The RMS of the differences over that of `expected`. Infinite if the shapes differ."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return math.inf
    pairs = zip(actual, expected, strict=True)
    lost = sum(float(onp.square(onp.subtract(a, b, dtype=float)).sum()) for a, b in pairs)
    whole = sum(float(onp.square(b, dtype=float).sum()) for b in expected)
    return math.sqrt(lost / whole) if whole else math.inf if lost else 0.0


def traced(
    network: Network, values: Sequence[Value], inputs: Sequence[ndarray]
) -> tuple[list[Data], Mapping[Value, list[Data]]]:
    """The network's outputs, and what each of these values was whenever it was made."""
    seen: dict[Value, list[Data]] = defaultdict(list)

    def keeper(value: Value) -> Callable[[ndarray], None]:
        return lambda array: seen[value].append(array.asnumpy())

    outputs = network.runner([(value, keeper(value)) for value in values])(inputs)
    return [array.asnumpy() for array in outputs], seen


def _seconds(block: Any, inputs: Sequence[ndarray]) -> tuple[float, dict[str, float]]:
    """The best time of some calls, and of their steps by block, so that a pause mars neither."""
    block(*inputs)
    calls = []
    for _ in range(_TIMED_CALLS):
        with profile() as steps:
            start = time.perf_counter()
            block(*inputs)
            total = time.perf_counter() - start
        by_scope: dict[str, float] = defaultdict(float)
        for step in steps.timings:
            if not step.node.bodies or step.node.op is fused:
                by_scope[step.node.scope] += step.end - step.start
        calls.append((total, by_scope))
    totals, parts = zip(*calls, strict=True)
    return min(totals), {scope: min(part[scope] for part in parts) for scope in parts[0]}


def _input(writer: Writer, layer: Node) -> tuple[str, Range | None]:
    if layer not in writer.plan.layers:
        return "float", None
    if not activations(layer):
        return "int8", None
    attrs = writer.rounding(layer.inputs[0])
    ends = attrs.get("min_calib_range", math.nan), attrs.get("max_calib_range", math.nan)
    return attrs["out_type"].replace("auto", "int8"), ends if "min_calib_range" in attrs else None


def measure(
    block: Any, converter: Converter, in_float: Mapping[Node, str], inputs: Sequence[ndarray]
) -> Report:
    total, seconds = _seconds(block, inputs)
    writer, results = converter.writer(in_float), [layer.output for layer in converter.reasons]
    expected, exact = traced(converter.network, results, inputs)
    actual, rounded = traced(writer.write(), results, inputs)
    calls = Counter(layer.scope for layer in converter.reasons)
    rows = []
    for layer, reason in converter.reasons.items():
        ours, theirs = rounded[layer.output], exact[layer.output]
        rows.append(
            LayerReport(
                layer.scope or layer.op.name,
                layer.op.name,
                *_input(writer, layer),
                relative_error(ours, theirs) if 0 < len(ours) == len(theirs) else None,
                seconds[layer.scope] / calls[layer.scope] if layer.scope in seconds else None,
                reason or in_float.get(layer),
            )
        )
    return Report(rows, relative_error(actual, expected), total)
