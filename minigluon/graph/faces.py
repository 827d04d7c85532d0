"""Faces: array classes with other methods, such as `mx.nd`'s, and conversion to plain arrays.

Operators, their gradients and layers are written for the plain `ndarray`, so a face is exchanged
for a plain alias on the way in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from minigluon.core import tape, tree
from minigluon.core.array import ndarray, wrap
from minigluon.core.state import state
from minigluon.graph.tracer import Trace, TracedArray


class Face(ndarray):
    """The base of arrays whose methods mean something else than NumPy's."""

    __slots__ = ()


class Link(tape.Entry):
    """A tape entry that passes a face's gradient to its variable. No backward pass frees it."""

    __slots__ = ()

    def __init__(self, variable: ndarray, face: ndarray) -> None:
        super().__init__("a face", lambda wanted, heads, *_: heads, [variable], [face], ())

    def retain(self, result: ndarray) -> bool:
        return False

    def release(self) -> None:
        pass


def variable_behind(array: ndarray) -> ndarray:
    """The variable that a face was made of; any other array is itself."""
    entry = array._source and array._source[0]
    return entry.inputs[0] if isinstance(entry, Link) else array


def twin(array: ndarray) -> ndarray:
    """Return a plain alias of `array`: the same memory, tape history and place in a graph."""
    trace = state.trace
    if isinstance(trace, Trace):
        return trace.view(
            array,
            lambda base: TracedArray(trace, trace.value_of(base), base.device),
            lambda base, value: value,
        )
    result = wrap(array._data, array._storage)
    result._source = array._source if array._grad is None else (Link(array, result), 0)
    return result


def plain(value: Any) -> Any:
    """Return a plain alias of a face, and anything else as it is."""
    return twin(value) if isinstance(value, Face) else value


def call_plainly(
    function: Callable[[tuple[Any, ...], dict[str, Any]], Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call `function(args, kwargs)` on plain arrays. If any was of `mx.nd`, so are the results."""
    if not _has_face(args) and not (kwargs and _has_face(kwargs.values())):
        return function(args, kwargs)
    arrays, structure = tree.flatten((args, kwargs))
    aliases = {id(array): plain(array) for array in arrays}  # so that `query is key` still holds
    result = function(*tree.unflatten(structure, [aliases[id(array)] for array in arrays]))
    results, structure = tree.flatten(result)
    return tree.unflatten(structure, [array.as_nd_ndarray() for array in results])


def _has_face(items: Iterable[object]) -> bool:
    for item in items:
        if type(item) is ndarray:
            continue
        if isinstance(item, Face) or (isinstance(item, list | tuple) and _has_face(item)):
            return True
        if isinstance(item, dict) and _has_face(item.values()):
            return True
    return False
