"""The tables that higher layers fill and `core` reads: operators, back ends and GPUs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from minigluon.core.array import ndarray
    from minigluon.core.device import Device
    from minigluon.core.op import AnyOp, Attrs
    from minigluon.core.replay import Function, Replay
    from minigluon.core.types import ArrayType, Data


class EagerBackend(Protocol):
    """What dispatch needs of a back end. `compiler.backend.Backend` is the whole record."""

    @property
    def eager(self) -> Mapping[AnyOp, Callable[[Sequence[Data], Attrs], bool | None]]:
        """For each operator with kernels, a test of whether a call is large enough to compile."""

    @property
    def empty_cache(self) -> Callable[[], None]:
        """Frees the memory that is being kept for reuse."""

    def replay(self, function: Function, inputs: Sequence[Data]) -> Replay | None:
        """Trace a function into NumPy's calls, unless one of its operators would be compiled."""

    def run(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Sequence[ndarray]:
        """Run one operator as a compiled graph, and put it on the tape if that is recording."""


class Gpu(Protocol):
    """What arrays need of a GPU that is in use.

    Its `Data` is no NumPy array, but has one's `shape`, `strides`, `dtype`, `size`, `copy`, basic
    indexing and assignment, and its `device`. `numpy.asarray` downloads it.
    """

    name: str  # of the card's model

    def upload(self, values: Data) -> Data:
        """Copy a NumPy array to new memory."""

    def full(self, kind: ArrayType, value: float) -> Data:
        """Fill new memory with a number."""

    def evaluate(self, op: AnyOp, arrays: Sequence[Data], attrs: Attrs) -> Any:
        """Compute an operator without compiling it, into new memory."""

    def from_dlpack(self, source: Any) -> Data:
        """Share the memory of another library's array."""

    def wait(self) -> None:
        """Return when all work so far is done."""


class Driver(Protocol):
    """Finds the devices of one type."""

    def count(self) -> int:
        """The number of devices that can be used."""

    def open(self, device: Device) -> None:
        """Enter a device in `GPUS` and `BACKENDS`, or raise and say why it cannot be used."""


OPS: dict[str, AnyOp] = {}
DRIVERS: dict[str, Driver] = {}  # by device type
# These two are by `Device.memory`.
BACKENDS: dict[str, EagerBackend] = {}
GPUS: dict[str, Gpu] = {}
