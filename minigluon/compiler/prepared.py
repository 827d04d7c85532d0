"""Folded and packed weights, computed once and shared by every graph that needs the same."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence

import numpy as onp

from minigluon.compiler.memory import ALIGNMENT
from minigluon.core.array import Storage, ndarray
from minigluon.core.dispatch import evaluate
from minigluon.core.state import modes
from minigluon.core.types import UINT8, Data
from minigluon.graph.ir import Graph, Value


class Prepared:
    """A row-major constant. It keeps its sources alive, so that their ids stay theirs."""

    def __init__(self, data: Data, sources: Sequence[tuple[Data, Storage]]) -> None:
        self.data, self._sources = data, sources


_by_recipe: weakref.WeakValueDictionary[bytes, Prepared] = weakref.WeakValueDictionary()


def prepare(graph: Graph, weights: Sequence[ndarray]) -> list[Prepared]:
    """The outputs of `graph` for the weights as they are now."""
    recipes = {
        value: _digest(id(array._data), id(array._storage), array._storage.version)
        for value, array in zip(graph.inputs, weights, strict=True)
    }
    for node in graph.nodes:
        inputs = [recipes[value] for value in node.inputs]
        for index, value in enumerate(node.outputs):
            recipes[value] = _digest(node.op.name, node.attrs, inputs, index)
    found = {value: _by_recipe.get(recipes[value]) for value in graph.outputs}
    missing = [value for value, prepared in found.items() if prepared is None]
    sources = [(array._data, array._storage) for array in weights]
    for value, data in _compute(graph.pruned(missing), weights).items():
        found[value] = _by_recipe[recipes[value]] = Prepared(data, sources)
    return [prepared for value in graph.outputs if (prepared := found[value])]


def _digest(*recipe: object) -> bytes:
    return hashlib.blake2b(repr(recipe).encode(), digest_size=16).digest()


def _compute(graph: Graph, weights: Sequence[ndarray]) -> dict[Value, Data]:
    """In NumPy, since this runs once; each intermediate is freed after its last use."""
    values = {value: array._data for value, array in zip(graph.inputs, weights, strict=True)}
    uses, wanted = graph.uses(), set(graph.outputs)
    with modes(reference=True):
        for node in graph.nodes:
            result = evaluate(node.op, [values[value] for value in node.inputs], node.attrs)
            for value, data in zip(node.outputs, node.op.results(result), strict=True):
                values[value] = _aligned(data) if value in wanted else data
            uses.subtract(node.inputs)
            for value in node.inputs:
                if not uses[value]:
                    values.pop(value, None)
    return {value: onp.asarray(values[value], order="C") for value in graph.outputs}


def _aligned(data: Data) -> Data:
    """A copy on which no vector load straddles two cache lines."""
    memory = onp.empty(data.nbytes + ALIGNMENT, UINT8)
    result: Data = onp.ndarray(data.shape, data.dtype, memory.data, -memory.ctypes.data % ALIGNMENT)
    result[...] = data
    return result
