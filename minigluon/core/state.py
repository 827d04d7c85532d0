"""The modes that decide what calling an operator does."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

if TYPE_CHECKING:
    from minigluon.core.array import ndarray
    from minigluon.core.op import AnyOp, Attrs
    from minigluon.core.random import Stream


class Tracer(Protocol):
    """The interface through which arrays and operators add to a graph."""

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        """Add an operator to the graph and return traced arrays for its results."""

    def assign(self, target: ndarray, value: ndarray) -> None:
        """Bind `target` to the graph value of `value`."""

    def view(
        self,
        base: ndarray,
        read: Callable[[ndarray], ndarray],
        write: Callable[[ndarray, ndarray], ndarray],
    ) -> ndarray:
        """Return `read(base)` as a view. Assigning to it sets `base` to `write(base, value)`."""

    def window(
        self, x: ndarray, key: tuple[Any, ...], place: int
    ) -> tuple[ndarray, tuple[Any, ...]]:
        """Apply `key[place]`, a slice by arrays. Return that view, and the subscript for it."""

    def watch(self, watched: Any) -> None:
        """Guard the graph on the attributes of a block or a parameter."""

    def note_write(self, watched: Any) -> None:
        """Note that an attribute of a block or a parameter is about to be set."""

    def note_shape(self, array: Any) -> None:
        """Note that Python has read the shape of a real array."""

    def calling(self, block: Any) -> AbstractContextManager[None]:
        """Enter the scope of a block's `forward`."""

    def refuse_read(self) -> NoReturn:
        """Raise a `TraceError`: Python cannot read an array's values during a trace."""


class Precision(Protocol):
    """AMP's policy for casting an operator's inputs."""

    def prepare(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Sequence[ndarray]:
        """Return the inputs, rounded to the precision that the operator is to run in."""


# The training mode while a block is traced for export. It counts as false, but can be told from a
# predict mode that `forward` asked for: the exported graph is to follow its caller's mode.
CALLERS_MODE: Any = 0


class State(threading.local):
    """One thread's modes."""

    recording = False
    training = False
    paused = False  # recording was switched off on purpose, which a graph has to remember
    shares_views = False  # a reshape or transpose need not copy, as nothing will write to it
    cores_are_busy = False  # so kernels run on this thread alone
    reference = os.environ.get("MINIGLUON_REFERENCE", "0") not in ("", "0")
    timings: list[Any] | None = None  # where compiled programs report their steps, if anywhere
    trace: Tracer | None = None
    stream: Stream | None = None  # of random keys, if not the shared one
    amp: Precision | None = None  # set inside `forward` only, so that gradient rules go without
    amp_in_blocks: ClassVar[Precision | None] = None  # what `amp.init` chose, for all threads


state = State()


def may_train() -> bool:
    """Whether this is training mode, or a trace for a graph that will follow its caller's mode."""
    return state.training is not False


class modes:
    """A context manager that sets fields of `state`."""

    __slots__ = ("_before", "_settings")

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before = {name: getattr(state, name) for name in self._settings}
        vars(state).update(self._settings)

    def __exit__(self, *_: object) -> None:
        vars(state).update(self._before)
