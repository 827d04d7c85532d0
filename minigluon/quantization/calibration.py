"""Finding the range that each value takes on real data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.formats.symbol import Model
from minigluon.graph.ir import Graph, Node, Value
from minigluon.nn.symbol_block import SymbolBlock


class Range(NamedTuple):
    low: float = math.inf
    high: float = -math.inf


def observe_inputs(
    graph: Graph,
    arrays: Mapping[str, ndarray],
    layers: Sequence[Node],
    batches: Iterable[list[ndarray]],
) -> dict[Value, Range]:
    """The smallest and largest value that each layer's data input takes, one batch at a time."""
    scopes = {node.inputs[0]: node.scope for node in layers}
    structure = list, None, (tree.ARRAY,) * len(scopes)
    probe = SymbolBlock.with_values(Model(graph.pruned(list(scopes)), structure), arrays)
    ranges = dict.fromkeys(scopes, Range())
    for number, batch in enumerate(batches):
        for value, array in zip(scopes, probe(*batch), strict=True):
            if not array.size:
                continue
            low, high = float(array.min()), float(array.max())
            if not math.isfinite(low + high):
                raise ArgumentError(
                    f"in calibration batch {number}, the input of layer '{scopes[value]}' ranges "
                    f"from {low} to {high}; expected finite values"
                )
            ranges[value] = Range(min(low, ranges[value].low), max(high, ranges[value].high))
    if Range() in ranges.values():
        raise ArgumentError("calib_data holds no samples")
    return ranges
