"""Slices whose bounds are arrays, as in `x[i : i + 2]`, while a graph is traced.

A graph has to know the slice's size. Both bounds are restated as linear functions of the graph's
values, which must then differ by a number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from minigluon.core.array import ndarray
from minigluon.core.errors import TraceError
from minigluon.core.sizes import same, size_of
from minigluon.core.types import BOOL
from minigluon.graph.ir import Node, Value
from minigluon.graph.source import user_line
from minigluon.ops.dynamic_slice import dynamic_slice, dynamic_update_slice

if TYPE_CHECKING:
    from minigluon.graph.tracer import Trace

# For an operator, with its scalar if it has one: each input's factor, and what is added.
_LINEAR: dict[str, Callable[[Any], tuple[list[Any], Any]]] = {
    "copy": lambda _: ([1], 0),
    "detach": lambda _: ([1], 0),
    "add": lambda _: ([1, 1], 0),
    "subtract": lambda _: ([1, -1], 0),
    "add_scalar": lambda n: ([1], n),
    "radd_scalar": lambda n: ([1], n),
    "subtract_scalar": lambda n: ([1], -n),
    "rsubtract_scalar": lambda n: ([-1], n),
    "multiply_scalar": lambda n: ([n], 0),
    "rmultiply_scalar": lambda n: ([n], 0),
}


def _enclosing(trace: Trace | None) -> Iterator[Trace]:
    while trace is not None:
        yield trace
        trace = trace.parent


def _distance(trace: Trace, start: ndarray, stop: ndarray) -> int | None:
    """Return `stop - start` if it follows from the graph, by substituting back through it."""
    factors, distance = defaultdict[Value, Any](int), 0
    factors[trace.value_of(stop)] += 1
    factors[trace.value_of(start)] -= 1

    def substitute(node: Node) -> Any:
        factor = factors.pop(node.output)
        weights, offset = _LINEAR[node.op.name](size_of(node.attrs.get("scalar", 0)))
        for value, weight in zip(node.inputs, weights, strict=True):
            factors[value] += factor * weight
        return factor * offset

    for each in _enclosing(trace):
        for node in reversed(each.nodes):
            if all(same(factor, 0) for factor in factors.values()):
                return distance
            if node.output in factors and node.op.name in _LINEAR:
                distance += substitute(node)
        entering = each.inputs[len(each.inputs) - len(each.captured) :]
        for (outer, _), value in zip(each.captured.values(), entering, strict=True):
            if each.parent and value in factors:
                factors[each.parent.value_of(outer)] += factors.pop(value)
    return distance if all(same(factor, 0) for factor in factors.values()) else None


def _axes_taken(item: object) -> int:
    if isinstance(item, ndarray) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and not isinstance(item, bool))


def window_of(
    trace: Trace, x: ndarray, key: tuple[Any, ...], place: int
) -> tuple[ndarray, tuple[Any, ...]]:
    """Apply the slice at one place of a subscript. Return that view, and the subscript for it."""
    item, before, after = key[place], key[:place], key[place + 1 :]
    is_known = isinstance(item.start, ndarray) and isinstance(item.stop, ndarray)
    size = _distance(trace, item.start, item.stop) if is_known and item.step in (None, 1) else None
    if size is None:
        raise TraceError(
            f"{user_line()} slices by an array, and a graph cannot tell the size of that slice. "
            "Write x[i : i + n] with a Python number n, or mask the rest with np.where"
        )
    if any(each is Ellipsis for each in before):
        axis = x.ndim - 1 - sum(map(_axes_taken, after))
    else:
        axis = sum(map(_axes_taken, before))
    start = item.start.copy()  # the view must stay where it is when `start` is written to
    window = trace.view(
        x,
        lambda base: dynamic_slice(base, start, axis=axis, size=size),
        lambda base, values: dynamic_update_slice(base, values, start, axis=axis),
    )
    return window, (*before, slice(None), *after)
