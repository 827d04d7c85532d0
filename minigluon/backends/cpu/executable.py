"""The CPU's executable: runs a graph on arrays, compiling it on first use."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from minigluon.backends.cpu import gemm, pooling
from minigluon.backends.cpu.conv_stencil_fusion import fuse_conv_stencil
from minigluon.backends.cpu.kernels import attention, epilogue, stencil
from minigluon.backends.cpu.kernels.target import Target, current_target
from minigluon.backends.cpu.packed_weights import Prepared, prepare
from minigluon.backends.cpu.runtime.allocator import Words
from minigluon.backends.cpu.runtime.program import Program
from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.pipeline import optimize
from minigluon.compiler.view import View
from minigluon.core.array import Storage, ndarray
from minigluon.core.locks import setting_up
from minigluon.core.state import modes, state
from minigluon.core.storage import latest_write
from minigluon.core.types import Data, Shape, memory_of, type_of
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph

_MOST_PROGRAMS = 16  # each for inputs that lie in memory in another way
_strides_of = operator.attrgetter("strides")


def _capabilities(target: Target) -> Capabilities:
    return Capabilities(
        can_emit=epilogue.can_emit,
        most_taps=stencil.MOST_TAPS,
        int8_storage=target.dot.data,
        fits_attention=lambda keys, features: attention.fits_in_scratch(target, keys, features),
        layer_rules=lambda direct: [*gemm.rules(target, direct), *pooling.RULES],
        fuse_kernels=lambda graph: fuse_conv_stencil(graph, target),
    )


@dataclass
class _Weights:
    """One version of the prepared weights, and for each input layout a program bound to them."""

    arrays: list[ndarray]
    versions: list[tuple[Storage, int]]
    prepared: list[Prepared]
    checked_at: object = None  # the latest write when the versions were last found the same
    bound: dict[tuple[Shape, ...], tuple[Program, Words]] = field(default_factory=dict)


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
        self._written, self._direct = written, direct
        self.graph = graph
        self._target = target or current_target()
        self._fixed = list(fixed) or [False] * len(graph.inputs)
        self._variable = [not is_fixed for is_fixed in self._fixed]
        self._types = [value.type for value in itertools.compress(graph.inputs, self._variable)]
        self._optimized: tuple[Graph, Graph] | None = None
        self._direct_fallback: CpuExecutable | None = None
        self._weights: _Weights | None = None
        self._programs: dict[tuple[Shape, ...], Program] = {}

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        """The graph that prepares the weights, and the graph of kernels. See `optimize`."""
        with setting_up:
            if self._optimized is None:
                direct = self._direct or not self._can_repeat()
                self._optimized = optimize(
                    self.graph, self._fixed, _capabilities(self._target), direct
                )
            return self._optimized

    def _can_repeat(self) -> bool:
        uses = self.graph.uses() if self._written else {}
        reads_written = any(self.graph.inputs[index] in uses for index in self._written)
        return not reads_written and all(node.op.pure for node in all_nodes(self.graph))

    def __call__(self, arrays: Sequence[ndarray]) -> list[Data]:
        """The outputs, each in new memory."""
        if state.reference:
            with modes(recording=False, training=False):
                results = [array._data.copy() for array in interpret(self.graph, arrays)]
            for index in reversed(self._written):
                arrays[index]._data[...] = results.pop()
            return results
        weights = self._current_weights(list(itertools.compress(arrays, self._fixed)))
        inputs = [*map(memory_of, itertools.compress(arrays, self._variable))]
        if [*map(type_of, inputs)] != self._types:  # kernels would not notice
            raise AssertionError(f"a graph for {self._types} was given other types")
        strides = tuple(map(_strides_of, inputs))
        if (ready := weights.bound.get(strides)) is None:
            program = self.program(strides)
            addresses = program.bind([x.data for x in weights.prepared])
            ready = weights.bound[strides] = program, addresses
        outputs = ready[0].run(inputs, ready[1])
        if outputs is not None:
            return outputs
        if self._direct_fallback is None:
            self._direct_fallback = CpuExecutable(
                self.graph, self._fixed, self._target, self._written, True
            )
        return self._direct_fallback(arrays)

    def _current_weights(self, arrays: list[ndarray]) -> _Weights:
        weights, now = self._weights, latest_write[0]
        if weights and weights.checked_at is now and all(map(operator.is_, arrays, weights.arrays)):
            return weights
        for array in arrays:
            array._storage.captured = True
        versions = [(array._storage, array._storage.version) for array in arrays]
        if weights is None or weights.versions != versions:
            with setting_up:
                prepared = prepare(self.optimized[0], arrays)
            weights = self._weights = _Weights(arrays, versions, prepared)
        weights.arrays = arrays
        weights.checked_at = None if any(array._storage.is_exposed for array in arrays) else now
        return weights

    def program(self, strides: tuple[Shape, ...]) -> Program:
        """The program for variable inputs with these strides."""
        with setting_up:
            if strides not in self._programs:
                if len(self._programs) >= _MOST_PROGRAMS:
                    self._programs, self._weights = {}, None
                preparation, main = self.optimized
                views = [*map(View.strided, self._types, strides)]
                views += [View.allocate(value.type) for value in preparation.outputs]
                written = [sum(self._variable[:index]) for index in self._written]
                self._programs[strides] = Program(main, views, self._target, written)
            return self._programs[strides]
