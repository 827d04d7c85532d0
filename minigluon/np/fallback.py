"""Running a NumPy function on our arrays, without losing a gradient or freezing a value unseen."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as onp

from minigluon.core import tape
from minigluon.core.array import deliver, from_values, ndarray
from minigluon.core.device import HOST
from minigluon.core.errors import GradientError
from minigluon.core.introspection import Function, add_note
from minigluon.core.sizes import pinned
from minigluon.core.state import state
from minigluon.core.storage import unreadable

_OF_ADDRESSES = onp.shares_memory, onp.may_share_memory  # which read no values


def _rebuilt(container: Any, convert: Callable[[Any], Any]) -> Any:
    items = map(convert, container)
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def run_in_numpy(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function` on the values of arrays, which a trace refuses to give.

    The results go on the tape, so that a backward pass that reaches them raises.
    """
    inputs: list[ndarray] = []
    outputs: list[ndarray] = []

    def to_numpy(item: Any) -> Any:
        if isinstance(item, ndarray):
            inputs.append(item)
            by_address = function in _OF_ADDRESSES and item.device.memory != HOST
            values = unreadable(item._memory()) if by_address else item._read().view()
            values.flags.writeable = False  # NumPy would not count its writes
            return values
        if isinstance(item, list | tuple):
            return _rebuilt(item, to_numpy)
        if callable(item) and not isinstance(item, type):  # it may bring in further arrays
            return lambda *args, **kwargs: to_numpy(item(*args, **kwargs))
        return pinned(item)

    def refuse(*_: Any) -> NoReturn:
        raise GradientError(f"{name} runs in NumPy and has no gradient; detach() its inputs")

    def is_recorded() -> bool:
        return state.recording and any(array._is_on_tape() for array in inputs)

    def from_numpy(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return _rebuilt(item, from_numpy)
        if not isinstance(item, onp.ndarray | onp.inexact):
            return item
        if item.dtype.kind not in "biuf":
            return refuse() if is_recorded() else item
        outputs.append(from_values(item, device=inputs[0].device if inputs else None))
        return outputs[-1]

    if "overwrite_input" in kwargs:  # only a permission, and NumPy gets read-only views
        kwargs["overwrite_input"] = False
    out = kwargs.pop("out") if isinstance(kwargs.get("out"), ndarray) else None
    result = function(*to_numpy(args), **{key: to_numpy(value) for key, value in kwargs.items()})
    if kwargs.get("out") is not None:  # the caller asked for the values in NumPy's memory
        return result
    result = from_numpy(result)
    if is_recorded():
        tape.record(name, refuse, inputs, outputs, ())
    return result if out is None else deliver(from_values(result), out)


def defer(declared: Function) -> Function:
    """Make a declaration call NumPy's function of the same name, with the arguments as given."""
    name = declared.__name__
    function = getattr(onp, name)

    @functools.wraps(declared)
    def deferred(*args: Any, **kwargs: Any) -> Any:
        if "interpolation" in kwargs:  # MXNet's name for it, which NumPy has dropped
            kwargs["method"] = kwargs.pop("interpolation")
        return run_in_numpy(name, function, *args, **kwargs)

    add_note(deferred, "NumPy computes it, so it has no gradient and cannot be hybridized.")
    return cast("Function", deferred)
