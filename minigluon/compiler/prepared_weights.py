"""What follows from weights alone, computed once and shared by every graph that needs the same.

A weight that is only rearranged need not be kept as well, and becomes dormant.
"""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as onp

from minigluon.compiler.primitives import laid_out
from minigluon.core.array import Storage, ndarray
from minigluon.core.dispatch import evaluate
from minigluon.core.dormant import make_dormant
from minigluon.core.types import Data
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.shape import reshape, transpose

# A back end's way to get a graph's outputs from its inputs, each row-major and once it is done.
Compute = Callable[[Graph, Sequence[ndarray]], Iterable[tuple[Value, Data]]]

_LARGE = 1 << 16  # elements, from which a second copy of a weight matters


class Prepared:
    """A row-major constant. It keeps its sources alive, so that their ids stay theirs."""

    def __init__(self, data: Data, sources: Sequence[tuple[Storage, Data | None]]) -> None:
        self.data, self._sources = data, sources


_by_recipe: weakref.WeakValueDictionary[bytes, Prepared] = weakref.WeakValueDictionary()


def prepare(graph: Graph, weights: Sequence[ndarray], compute: Compute) -> list[Prepared]:
    """Compute the outputs of `graph` for the weights as they are now, or find them in the cache."""
    sources = [(x._storage, x._data if x._storage.has_views else None) for x in weights]
    recipes = {
        value: _digest(id(storage), id(part), storage.version)
        for value, (storage, part) in zip(graph.inputs, sources, strict=True)
    }
    for node in graph.nodes:
        inputs = [recipes[value] for value in node.inputs]
        for index, value in enumerate(node.outputs):
            recipes[value] = _digest(id(compute), node.op.name, node.attrs, inputs, index)
    distinct = {recipes[value]: value for value in graph.outputs}  # a loop may repeat a layer
    found = {recipe: _by_recipe.get(recipe) for recipe in distinct}
    missing = graph.pruned([distinct[recipe] for recipe, x in found.items() if x is None])
    arrays = dict(zip(graph.inputs, weights, strict=True))
    producers, uses = missing.producers(), missing.uses()
    for value, data in compute(missing, weights):
        found[recipes[value]] = _by_recipe[recipes[value]] = prepared = Prepared(data, sources)
        views = _views_before(value, producers, uses) if isinstance(data, onp.ndarray) else []
        if views and views[0].inputs[0] in arrays and onp.may_share_memory(*_blank(views)):
            make_dormant(arrays[views[0].inputs[0]], functools.partial(_restored, prepared, views))
    return [each for value in graph.outputs if (each := found[recipes[value]])]


def _views_before(
    value: Value, producers: Mapping[Value, Node], uses: Counter[Value]
) -> list[Node]:
    """If a large value is a dense copy of a view, return the nodes that make that view."""
    node = producers.get(value)
    while node and node.op is reshape:
        node = producers.get(node.inputs[0])
    if not (node and node.op is laid_out and value.type.size >= _LARGE):
        return []
    views, source = list[Node](), node.inputs[0]
    while (node := producers.get(source)) and node.op in (reshape, transpose):
        views, source = [node, *views], node.inputs[0]
    return views if uses[source] == 1 else []


def _blank(views: Sequence[Node]) -> tuple[Data, Data]:
    """Make an empty weight, and apply the nodes to it. A `reshape` may have to copy it, though."""
    whole = view = onp.empty(*views[0].inputs[0].type)
    for node in views:
        view = evaluate(node.op, [view], node.attrs)
    return whole, view


def _restored(prepared: Prepared, views: Sequence[Node]) -> Data:
    whole, view = _blank(views)
    view[...] = prepared.data.reshape(view.shape)
    return whole


def _digest(*recipe: object) -> bytes:
    return hashlib.blake2b(repr(recipe).encode(), digest_size=16).digest()
