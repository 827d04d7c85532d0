"""What the executables of all back ends share: finding a call's program, and its weights."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as onp

from minigluon.compiler.prepared_weights import Compute, Prepared, prepare
from minigluon.compiler.variants import Sizes
from minigluon.compiler.versions import Version, Versions
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import CPU
from minigluon.core.locks import setting_up
from minigluon.core.state import modes, state
from minigluon.core.storage import latest_write
from minigluon.core.types import Data, memory_of, type_of
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
from minigluon.graph.specialization import specialized


@dataclass
class _Weights:
    """One state of the fixed inputs, and what each version of the program has prepared from it."""

    arrays: list[ndarray]
    writes: list[tuple[Storage, int]]
    checked_at: object = None  # the latest write when `writes` were last found the same
    prepared: dict[Version, tuple[list[Prepared], Any]] = field(default_factory=dict)


class Pinned(NamedTuple):
    """`run(inputs, last)` serves inputs of the same types and strides, until the next write."""

    run: Callable[[Sequence[Data], Any], list[Data] | None]
    prepared: list[Prepared]  # which `last` points to
    last: Any
    latest_write: object


class CompiledGraph:
    """An `Executable` that compiles a version of its graph when a call first needs it."""

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[bool],
        written: Sequence[int],
        versions: Versions,
        compute_weights: Compute,
    ) -> None:
        self.graph, self._fixed, self._written = graph, fixed, written
        self._versions, self._compute_weights = versions, compute_weights
        self._weights: _Weights | None = None

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        """The graph that prepares the weights, and the graph of kernels. See `optimize`."""
        return self._versions.optimized

    def __call__(self, arrays: Sequence[ndarray], sizes: Sizes = ()) -> list[Data]:
        """The outputs, each in new memory."""
        if state.reference:
            return self._interpret(specialized(self.graph, sizes), arrays)
        inputs = [*map(memory_of, itertools.compress(arrays, self._versions.variable))]
        version, types, binding, _ = self._versions.bound(sizes, inputs)
        if [*map(type_of, inputs)] != types:  # kernels would not notice
            raise AssertionError(f"a graph for {types} was given other types")
        weights = self._weights
        if weights is None or weights.arrays:
            weights = self._current_weights(list(itertools.compress(arrays, self._fixed)))
        ready = weights.prepared.get(version) or self._prepare(weights, version)
        outputs = binding.run(inputs, ready[1])
        return self._repeat(arrays, sizes) if outputs is None else outputs

    def pinned(self, arrays: Sequence[ndarray], sizes: Sizes) -> Pinned | None:
        """After a call, return a way to repeat it on other values, unless it needs watching."""
        inputs = [*map(memory_of, itertools.compress(arrays, self._versions.variable))]
        weights, bound = self._weights, self._versions.recent(sizes, inputs)
        if weights is None or bound is None or bound.work or bound.version not in weights.prepared:
            return None
        stamp = weights.checked_at if any(self._fixed) else latest_write[0]
        return Pinned(bound.binding.run, *weights.prepared[bound.version], stamp)

    def bound_to(self, arrays: Sequence[ndarray]) -> Callable[[], list[Data]]:
        return functools.partial(self, arrays)

    def _repeat(self, arrays: Sequence[ndarray], sizes: Sizes) -> list[Data]:
        """Run a call by direct methods. A back end that has others defines this."""
        raise NotImplementedError

    def _interpret(self, graph: Graph, arrays: Sequence[ndarray]) -> list[Data]:
        with modes(recording=False, training=False), CPU:
            on_host = [wrap(onp.asarray(array._data)) for array in arrays]
            results = [array._data.copy() for array in interpret(graph, on_host)]
        for index in reversed(self._written):
            arrays[index]._data[...] = results.pop()
        return results

    def _prepare(self, weights: _Weights, version: Version) -> tuple[list[Prepared], Any]:
        with setting_up:
            prepared = prepare(version.preparation, weights.arrays, self._compute_weights)
            ready = prepared, version.program.with_last([each.data for each in prepared])
            kept = weights.prepared.keys() & self._versions.compiled
            weights.prepared = {each: weights.prepared[each] for each in kept} | {version: ready}
        return ready

    def _current_weights(self, arrays: list[ndarray]) -> _Weights:
        weights, now = self._weights, latest_write[0]
        if weights and weights.checked_at is now and all(map(operator.is_, arrays, weights.arrays)):
            return weights
        for array in arrays:
            array._storage.captured = True
        writes = [(array._storage, array._storage.version) for array in arrays]
        if weights is None or weights.writes != writes:
            weights = self._weights = _Weights(arrays, writes)
        weights.arrays = arrays
        weights.checked_at = None if any(array._storage.is_exposed for array in arrays) else now
        return weights
