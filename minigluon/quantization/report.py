"""What conversion did to each layer, as a table and as a plot."""

from __future__ import annotations

import html
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minigluon.compiler.primitives import fused
from minigluon.core.array import ndarray
from minigluon.core.random import Stream
from minigluon.core.state import modes
from minigluon.core.types import Data
from minigluon.debug.profiler import profile
from minigluon.debug.table import Table
from minigluon.graph.ir import Node, Value
from minigluon.quantization.collectors import Range
from minigluon.quantization.conversion import Writer
from minigluon.quantization.converter import Converter
from minigluon.quantization.fidelity import Yardstick, relative_error
from minigluon.quantization.forms import FLOAT, STATIC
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
        range: The input's calibrated (min, max), which a dynamic layer does not saturate at.
            None if it has none, or the layer computes in float.
        error: The RMS error of the result, as a share of the float result's RMS. It includes what
            earlier layers lost. None if the layer did not run, or not as often as in float.
        seconds: In one call, with what is fused into the layer. Layers of one block share its time.
            None if it has no steps of its own, as in a loop, or if the block is not hybridized.
        reason: Why the layer computes in float; None if it does not.
        form: "static", "dynamic", "weight-only" or "float". ", smoothed" may follow.
    """

    name: str
    operator: str
    dtype: str
    range: Range | None
    error: float | None
    seconds: float | None
    reason: str | None
    form: str = ""


@dataclass(repr=False)
class Report:
    """Prints as a table, and adds a plot in a notebook. Iterate over it for its `layers`."""

    layers: list[LayerReport]
    error: float  # of the worst output, by the measures that `max_error` limits
    seconds: float  # of one call

    def __iter__(self) -> Iterator[LayerReport]:
        return iter(self.layers)

    def table(self) -> Table:
        """A row for each layer and one for the whole network: what printing the report shows."""

        def row(layer: LayerReport) -> tuple[str, ...]:
            span = "" if layer.range is None else "{:.3g} to {:.3g}".format(*layer.range)
            error = "" if layer.error is None else f"{layer.error:6.2%}"
            spent = "" if layer.seconds is None else f"{layer.seconds * 1e3:7.3f}"
            kind = layer.operator, layer.form, layer.dtype
            return layer.name, *kind, span, error, spent, layer.reason or ""

        whole = LayerReport("(network)", "", "", None, self.error, self.seconds, None)
        header = "layer", "operator", "form", "type", "input range", " error", "     ms"
        return Table((*header, "in float because"), [*map(row, [*self.layers, whole])])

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


def traced(
    network: Network, values: Sequence[Value], inputs: Sequence[ndarray]
) -> Mapping[Value, list[Data]]:
    """What each of these values was whenever it was made."""
    seen: dict[Value, list[Data]] = defaultdict(list)

    def keeper(value: Value) -> Callable[[ndarray], None]:
        return lambda array: seen[value].append(array.asnumpy())

    with modes(stream=Stream()):  # the same random numbers in each run
        network.runner([(value, keeper(value)) for value in values])(inputs)
    return seen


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
    form = writer.scheme.form(layer)
    if not form.is_integer:
        return "float" if activations(layer) or form == FLOAT else "int8", None
    attrs = writer.input_rounding(layer)
    span = writer.scheme.calibration.ranges.get(layer.inputs[0])
    if span and form == STATIC:  # it may share a wider one
        span = attrs["min_calib_range"], attrs["max_calib_range"]
    return attrs["out_type"].replace("auto", "int8"), span


def measure(
    block: Any,
    converter: Converter,
    writer: Writer,
    in_float: Mapping[Node, str],
    inputs: Sequence[ndarray],
) -> Report:
    total, seconds = _seconds(block, inputs)
    results = [layer.output for layer in converter.reasons]
    yardstick = Yardstick(converter.network.graph)
    watched = list(dict.fromkeys([*results, *yardstick.values]))
    exact, rounded = (traced(x, watched, inputs) for x in (converter.network, writer.write()))
    calls = Counter(layer.scope for layer in converter.reasons)
    rows = []
    for layer, reason in converter.reasons.items():
        ours, theirs, form = rounded[layer.output], exact[layer.output], writer.scheme.form(layer)
        why = in_float.get(layer) or reason or "its table is tied to a layer in float"
        rows.append(
            LayerReport(
                converter.layer_names[layer],
                layer.op.name,
                *_input(writer, layer),
                relative_error(ours, theirs) if 0 < len(ours) == len(theirs) else None,
                seconds[layer.scope] / calls[layer.scope] if layer.scope in seconds else None,
                why if form == FLOAT or (reason and not form.is_integer) else None,
                str(form),
            )
        )
    actual, expected = ([x for v in yardstick.values for x in seen[v]] for seen in (rounded, exact))
    return Report(rows, yardstick.error([actual], [expected]), total)
