"""The CPU's executable: runs a graph on arrays, compiling it on first use."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minigluon.backends.cpu import gemm, pooling
from minigluon.backends.cpu.conv_stencil_fusion import fuse_conv_stencil
from minigluon.backends.cpu.kernels import attention, epilogue, stencil
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.target import Target, current_target
from minigluon.backends.cpu.packed_weights import Prepared, prepare
from minigluon.backends.cpu.runtime.allocator import Words
from minigluon.backends.cpu.runtime.program import Binding, Program
from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.input_strides import InputStrides, has_strides
from minigluon.compiler.pipeline import optimize
from minigluon.compiler.primitives import windows
from minigluon.compiler.variants import Sizes
from minigluon.compiler.view import View
from minigluon.core.array import Storage, ndarray
from minigluon.core.locks import setting_up
from minigluon.core.size_functions import size_function
from minigluon.core.sizes import ShapeEnv, is_static
from minigluon.core.state import modes, state
from minigluon.core.storage import latest_write
from minigluon.core.types import ArrayType, Data, Shape, memory_of, type_of
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
from minigluon.graph.specialization import at_samples, resampled, specialized

_MOST_VERSIONS = 16
_MOST_RECENT = 32  # bindings
# Cycles in a row at the same sizes, by when an exact version would have paid for its compilation.
# Counting cycles and not seconds keeps results the same from run to run.
_WORK_TO_SPECIALIZE = 1 << 37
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


class _Version:
    """The graph compiled for inputs that lie in memory in one way, and for a range of sizes.

    Passes and lowering leave guards of their own, which bound that range. If it is `exact`, it is
    for these sizes alone, and compiled as a static graph would be.
    """

    def __init__(
        self, owner: CpuExecutable, sizes: Sizes, inputs: Sequence[Data], exact: bool = False
    ) -> None:
        env, graph = resampled(owner.graph, sizes)
        self._only = sizes if exact else None
        if exact:
            env, graph = ShapeEnv(), at_samples(graph)
        types = [value.type for value in itertools.compress(graph.inputs, owner._variable)]
        written = [sum(owner._variable[:index]) for index in owner._written]
        earlier = [version._strides for version in owner._versions]
        with env:
            self._strides: InputStrides = InputStrides(env, types, inputs, earlier)
            self.preparation, main = owner._optimize(graph) if sizes else owner.optimized
            views = [*map(View.strided, types, self._strides.expected)]
            views += [View.allocate(value.type) for value in self.preparation.outputs]
            self.program = Program(main, views, owner._target, written)
            # Only windows over images of symbolic size are slower for it, by about a tenth.
            counts = (node.attrs["count"] for node in main.nodes if node.op is windows)
            calls = (step for step in self.program.steps if isinstance(step, Call))
            work = 0 if is_static(*itertools.chain(*counts)) else sum(call.work for call in calls)
        self._evaluate = size_function(
            env, (types, self._strides.expected, self.program.layout, work)
        )

    def bind(self, sizes: Sizes, inputs: Sequence[Data]) -> _Bound | None:
        """Bind the program to a call, or return None if it does not serve it."""
        if self._only is None:
            found = self._evaluate(*sizes, *self._strides.values(inputs))
        else:
            found = self._evaluate() if sizes == self._only else None
        if found is None or not has_strides(inputs, found[1]):
            return None
        return _Bound(self, found[0], Binding(self.program, found[2]), found[3])


class _Bound(NamedTuple):
    version: _Version
    types: list[ArrayType]
    binding: Binding
    work: int  # in cycles, if an exact version would be faster, and otherwise 0


@dataclass
class _Weights:
    """One state of the fixed inputs, and what each version of the program has prepared from it."""

    arrays: list[ndarray]
    writes: list[tuple[Storage, int]]
    checked_at: object = None  # the latest write when `writes` were last found the same
    prepared: dict[_Version, tuple[list[Prepared], Words]] = field(default_factory=dict)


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
        self._optimized: tuple[Graph, Graph] | None = None
        self._direct_fallback: CpuExecutable | None = None
        self._weights: _Weights | None = None
        self._versions: list[_Version] = []  # the latest first
        self._streak: tuple[Sizes, int] = (), 0  # the latest sizes, and the work done at them
        self._recent: dict[tuple[Sizes, tuple[Shape, ...]], _Bound] = {}

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        """The graph that prepares the weights, and the graph of kernels. See `optimize`."""
        with setting_up:
            if self._optimized is None:
                self._optimized = self._optimize(at_samples(self.graph))
            return self._optimized

    def _optimize(self, graph: Graph) -> tuple[Graph, Graph]:
        direct = self._direct or not self._can_repeat()
        return optimize(graph, self._fixed, _capabilities(self._target), direct)

    def _can_repeat(self) -> bool:
        uses = self.graph.uses() if self._written else {}
        reads_written = any(self.graph.inputs[index] in uses for index in self._written)
        return not reads_written and all(node.op.pure for node in all_nodes(self.graph))

    def __call__(self, arrays: Sequence[ndarray], sizes: Sizes = ()) -> list[Data]:
        """The outputs, each in new memory."""
        if state.reference:
            with modes(recording=False, training=False):
                results = [
                    x._data.copy() for x in interpret(specialized(self.graph, sizes), arrays)
                ]
            for index in reversed(self._written):
                arrays[index]._data[...] = results.pop()
            return results
        inputs = [*map(memory_of, itertools.compress(arrays, self._variable))]
        key = sizes, tuple(map(_strides_of, inputs))
        if (bound := self._recent.get(key)) is None:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            bound = self._recent[key] = self._bind(sizes, inputs)
        if sizes and self._has_stayed(sizes, bound.work):
            bound = self._recent[key] = self._compile(sizes, inputs, exact=True)
        if [*map(type_of, inputs)] != bound.types:  # kernels would not notice
            raise AssertionError(f"a graph for {bound.types} was given other types")
        weights = self._weights
        if weights is None or weights.arrays:
            weights = self._current_weights(list(itertools.compress(arrays, self._fixed)))
        if (ready := weights.prepared.get(bound.version)) is None:
            with setting_up:
                prepared = prepare(bound.version.preparation, weights.arrays)
            addresses = bound.version.program.with_last([each.data for each in prepared])
            ready = weights.prepared[bound.version] = prepared, addresses
        outputs = bound.binding.run(inputs, ready[1])
        if outputs is not None:
            return outputs
        if self._direct_fallback is None:
            self._direct_fallback = CpuExecutable(
                self.graph, self._fixed, self._target, self._written, True
            )
        return self._direct_fallback(arrays, sizes)

    def _bind(self, sizes: Sizes, inputs: Sequence[Data]) -> _Bound:
        for version in self._versions:
            if bound := version.bind(sizes, inputs):
                return bound
        return self._compile(sizes, inputs)

    def _has_stayed(self, sizes: Sizes, work: int) -> bool:
        self._streak = sizes, work + (self._streak[1] if sizes == self._streak[0] else 0)
        return work > 0 and self._streak[1] > _WORK_TO_SPECIALIZE

    def _compile(self, sizes: Sizes, inputs: Sequence[Data], exact: bool = False) -> _Bound:
        with setting_up:
            if len(self._versions) >= _MOST_VERSIONS:
                self._versions, self._recent, self._weights = [], {}, None
            version = _Version(self, sizes, inputs, exact)
            self._versions = [version, *self._versions]
        bound = version.bind(sizes, inputs)
        assert bound is not None
        return bound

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
