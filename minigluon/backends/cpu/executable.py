"""The CPU's executable: runs a graph on arrays, compiling it on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from minigluon.backends.cpu import gather, gemm, irregular, overlap_add, weight_only
from minigluon.backends.cpu.conv_stencil_fusion import fuse_conv_stencil
from minigluon.backends.cpu.kernels import attention, epilogue, stencil
from minigluon.backends.cpu.kernels.target import Target, current_target
from minigluon.backends.cpu.packed_weights import compute_weights
from minigluon.backends.cpu.runtime.program import Binding, Program
from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.executable import CompiledGraph
from minigluon.compiler.passes import pooling
from minigluon.compiler.variants import Sizes
from minigluon.compiler.versions import Versions
from minigluon.compiler.view import View
from minigluon.core.array import ndarray
from minigluon.core.errors import check_choice
from minigluon.core.state import state
from minigluon.core.types import UINT8, Data, memory_of
from minigluon.graph.edits import all_nodes
from minigluon.graph.ir import Graph
from minigluon.graph.specialization import specialized


def _capabilities(target: Target, has_small_pairs: bool) -> Capabilities:
    return Capabilities(
        can_emit=epilogue.can_emit,
        most_taps=stencil.MOST_TAPS,
        int8_storage=(target.for_dtype(UINT8) if has_small_pairs else target).dot.data,
        fits_attention=lambda rows, features: attention.panel_width(target, rows, features) > 0,
        layer_rules=lambda direct: [
            *gemm.rules(target, direct),
            weight_only.rule(target),
            *gather.RULES,
            *overlap_add.RULES,
            *pooling.RULES,
            *irregular.RULES,
        ],
        fuse_kernels=lambda graph: fuse_conv_stencil(graph, target),
    )


def _can_repeat(graph: Graph, written: Sequence[int]) -> bool:
    uses = graph.uses() if written else {}
    reads_written = any(graph.inputs[index] in uses for index in written)
    return not reads_written and all(node.op.pure for node in all_nodes(graph))


class CpuExecutable(CompiledGraph):
    """Runs a typed graph. See `Compile` for the arguments.

    Winograd's method spreads a NaN, an infinity or a huge value to its neighbours. Its kernels then
    set the repeat flag, and the call is repeated by the direct fallback, compiled without Winograd.
    If a kernel of that sets it too, having refused its input, the reference runs.
    """

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[bool] = (),
        target: Target | None = None,
        written: Sequence[int] = (),
        direct: bool = False,
    ) -> None:
        self._target = target or current_target()
        self._direct_fallback: CpuExecutable | None = None
        fixed = list(fixed) or [False] * len(graph.inputs)
        method = os.environ.get("MINIGLUON_CONVOLUTION") or "fastest"
        check_choice("MINIGLUON_CONVOLUTION", method, "fastest", "direct")
        direct = direct or method == "direct" or not _can_repeat(graph, written)
        self._is_direct = direct
        chosen = self._target  # `build` must not keep `self` alive

        def build(main: Graph, inputs: Sequence[View], written: Sequence[int]) -> Program:
            return Program(main, inputs, chosen, written)

        has_small_pairs = not direct and any(node.attrs.get("small_pairs") for node in graph.nodes)
        device = _capabilities(chosen, has_small_pairs)
        versions = Versions(graph, fixed, written, device, direct, build)
        super().__init__(graph, fixed, written, versions, compute_weights)

    def bound_to(self, arrays: Sequence[ndarray]) -> Callable[[], list[Data]]:
        """Look up the program and the addresses just once."""
        if any(self._fixed):
            return super().bound_to(arrays)
        inputs = [*map(memory_of, arrays)]
        version, _, binding, _ = self._versions.bound((), inputs)
        assert isinstance(binding, Binding)
        weights = self._current_weights([])
        constants, last = weights.prepared.get(version) or self._prepare(weights, version)
        addresses = binding.addresses(inputs, last)

        def run(kept_alive: object = (inputs, constants)) -> list[Data]:
            outputs = None if state.reference else binding.run((), addresses)
            return self(arrays) if outputs is None else outputs

        return run

    def _repeat(self, arrays: Sequence[ndarray], sizes: Sizes) -> list[Data]:
        if self._is_direct:
            return self._interpret(specialized(self.graph, sizes), arrays)
        if self._direct_fallback is None:
            self._direct_fallback = CpuExecutable(
                self.graph, self._fixed, self._target, self._written, True
            )
        return self._direct_fallback(arrays, sizes)
