"""The CPU back end. Importing it registers its record; LLVM is loaded by the first compilation."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.backends.cpu.eager import WORTH_COMPILING
from minigluon.compiler.backend import Backend
from minigluon.compiler.function import Executable
from minigluon.core.device import HOST
from minigluon.graph.ir import Graph


def _compile(graph: Graph, fixed: Sequence[bool] = (), written: Sequence[int] = ()) -> Executable:
    from minigluon.backends.cpu.executable import CpuExecutable  # noqa: PLC0415 (loads LLVM)

    return CpuExecutable(graph, fixed, written=written)


def _empty_cache() -> None:
    from minigluon.backends.cpu.runtime.allocator import blocks  # noqa: PLC0415 (as above)

    blocks.release()


BACKEND = Backend(HOST, _compile, WORTH_COMPILING, _empty_cache)
