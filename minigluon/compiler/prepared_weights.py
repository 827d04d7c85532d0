"""What follows from weights alone, computed once and shared by every graph that needs the same."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Mapping, Sequence

from minigluon.core.array import Storage, ndarray
from minigluon.core.types import Data
from minigluon.graph.ir import Graph, Value

# A back end's way to get the outputs of a graph from its inputs, each row-major.
Compute = Callable[[Graph, Sequence[ndarray]], Mapping[Value, Data]]


class Prepared:
    """A row-major constant. It keeps its sources alive, so that their ids stay theirs."""

    def __init__(self, data: Data, sources: Sequence[tuple[Data, Storage]]) -> None:
        self.data, self._sources = data, sources


_by_recipe: weakref.WeakValueDictionary[bytes, Prepared] = weakref.WeakValueDictionary()


def prepare(graph: Graph, weights: Sequence[ndarray], compute: Compute) -> list[Prepared]:
    """Compute the outputs of `graph` for the weights as they are now, or find them in the cache."""
    recipes = {
        value: _digest(id(array._data), id(array._storage), array._storage.version)
        for value, array in zip(graph.inputs, weights, strict=True)
    }
    for node in graph.nodes:
        inputs = [recipes[value] for value in node.inputs]
        for index, value in enumerate(node.outputs):
            recipes[value] = _digest(id(compute), node.op.name, node.attrs, inputs, index)
    distinct = {recipes[value]: value for value in graph.outputs}  # a loop may repeat a layer
    found = {recipe: _by_recipe.get(recipe) for recipe in distinct}
    missing = [distinct[recipe] for recipe, prepared in found.items() if prepared is None]
    sources = [(array._data, array._storage) for array in weights]
    for value, data in compute(graph.pruned(missing), weights).items():
        found[recipes[value]] = _by_recipe[recipes[value]] = Prepared(data, sources)
    return [prepared for value in graph.outputs if (prepared := found[recipes[value]])]


def _digest(*recipe: object) -> bytes:
    return hashlib.blake2b(repr(recipe).encode(), digest_size=16).digest()
