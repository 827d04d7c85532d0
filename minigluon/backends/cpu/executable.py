"""The CPU's executable: runs a graph on arrays, compiling it on first use."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from minigluon.backends.cpu.kernels.target import Target, current_target
from minigluon.backends.cpu.packed_weights import Prepared, prepare
from minigluon.backends.cpu.runtime.allocator import Words
from minigluon.backends.cpu.versions import Version, Versions
from minigluon.compiler.variants import Sizes
from minigluon.core.array import Storage, ndarray
from minigluon.core.locks import setting_up
from minigluon.core.state import modes, state
from minigluon.core.storage import latest_write
from minigluon.core.types import Data, memory_of, type_of
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
from minigluon.graph.specialization import specialized


@dataclass
class _Weights:
    """One state of the fixed inputs, and what each version of the program has prepared from it."""

    arrays: list[ndarray]
    writes: list[tuple[Storage, int]]
    checked_at: object = None  # the latest write when `writes` were last found the same
    prepared: dict[Version, tuple[list[Prepared], Words]] = field(default_factory=dict)


class CpuExecutable:
    """Runs a typed graph. What depends only on `fixed` inputs is kept until one is written to.

    Its last outputs are stored over the inputs numbered in `written`, which must share no memory
    with any other input. The caller counts those writes in their storages' versions.

    Winograd's method spreads a NaN or an infinity to its neighbours. Its kernels then set the
    non-finite flag, and the call is repeated by the direct fallback, compiled without Winograd.
    """

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[bool] = (),
        target: Target | None = None,
        written: Sequence[int] = (),
        direct: bool = False,
    ) -> None:
        self.graph, self._written, self._target = graph, written, target or current_target()
        self._fixed = list(fixed) or [False] * len(graph.inputs)
        direct = direct or not self._can_repeat()
        self._versions = Versions(graph, self._fixed, written, self._target, direct)
        self._direct_fallback: CpuExecutable | None = None
        self._weights: _Weights | None = None

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        """The graph that prepares the weights, and the graph of kernels. See `optimize`."""
        return self._versions.optimized

    def _can_repeat(self) -> bool:
        uses = self.graph.uses() if self._written else {}
        reads_written = any(self.graph.inputs[index] in uses for index in self._written)
        return not reads_written and all(node.op.pure for node in all_nodes(self.graph))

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
        if outputs is not None:
            return outputs
        if self._direct_fallback is None:
            self._direct_fallback = CpuExecutable(
                self.graph, self._fixed, self._target, self._written, True
            )
        return self._direct_fallback(arrays, sizes)

    def _interpret(self, graph: Graph, arrays: Sequence[ndarray]) -> list[Data]:
        with modes(recording=False, training=False):
            results = [array._data.copy() for array in interpret(graph, arrays)]
        for index in reversed(self._written):
            arrays[index]._data[...] = results.pop()
        return results

    def _prepare(self, weights: _Weights, version: Version) -> tuple[list[Prepared], Words]:
        with setting_up:
            prepared = prepare(version.preparation, weights.arrays)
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
