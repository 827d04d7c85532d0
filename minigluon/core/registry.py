"""The tables that higher layers fill and `core` reads: operators and back ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from minigluon.core.array import ndarray
    from minigluon.core.op import AnyOp, Attrs
    from minigluon.core.types import Data


class EagerBackend(Protocol):
    """What dispatch needs of a back end. `compiler.backend.Backend` is the whole record."""

    @property
    def eager(self) -> Mapping[AnyOp, Callable[[Sequence[Data], Attrs], bool]]:
        """For each operator with kernels, a test of whether a call is large enough to compile."""

    def run(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Sequence[ndarray]:
        """Run one operator as a compiled graph, and put it on the tape if that is recording."""


OPS: dict[str, AnyOp] = {}
BACKENDS: dict[str, EagerBackend] = {}  # by device type
