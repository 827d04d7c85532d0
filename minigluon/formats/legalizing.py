"""Rewriting operators that MXNet lacks into ones that it has, so that it can open our files."""

from __future__ import annotations

from typing import Any

from minigluon.core.indexing import ELLIPSIS
from minigluon.formats import legal_control_flow
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import Match, rewrite, rule
from minigluon.ops.indexing import slice_
from minigluon.ops.regions import slice_ranges
from minigluon.ops.shape import expand_dims, squeeze

_ALL = (None, None, None)


@rule(slice_)
def index_by_ranges(match: Match) -> Any:
    """MXNet's `slice` keeps every axis; those that an integer removes or None adds come after."""
    (x,), subscript = match.inputs, match.attrs["subscript"]
    skipped = x.ndim - sum(item is not None and not isinstance(item, str) for item in subscript)
    items = [i for item in subscript for i in ([_ALL] * skipped if _is_rest(item) else [item])]
    indices = [item for item in items if item is not None]
    ranges = [i if isinstance(i, tuple) else (i, None if i == -1 else i + 1, None) for i in indices]
    if ranges:
        begin, end, step = zip(*ranges, strict=True)
        x = slice_ranges(x, begin=begin, end=end, step=step)
    removed = tuple(axis for axis, item in enumerate(indices) if not isinstance(item, tuple))
    x = squeeze(x, axis=removed) if removed else x
    for axis, item in enumerate(i for i in items if i is None or isinstance(i, tuple)):
        x = expand_dims(x, axis=axis) if item is None else x
    return x


def _is_rest(item: Any) -> bool:
    return isinstance(item, str) and item == ELLIPSIS


def legalize(graph: Graph) -> Graph:
    return rewrite(graph, [index_by_ranges, *legal_control_flow.rules(legalize)], portable=True)
