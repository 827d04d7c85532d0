"""Finding the traced arrays and symbolic sizes that `forward` leaves behind, however wrapped."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.sizes import Size, is_static, pinned
from minigluon.graph.tracer import Trace, TracedArray
from minigluon.nn.hybridize.guards import Watched

_DEEPEST = 6  # references; farther objects are the program's, and not this call's
_ENDS = (ndarray, Watched, type, ModuleType, str, bytes, int, float)


class NeedsNumbers(Exception):
    """A symbolic size has been left where the caller expects a plain number."""


def refuse_sizes(roots: Iterable[object]) -> None:
    """Pin each symbolic size that these objects hold, and raise if there is one."""
    if [pinned(x) for x in _reachable(roots) if type(x) is Size and not is_static(x)]:
        raise NeedsNumbers


def holds_traced(roots: Iterable[object], trace: Trace) -> bool:
    """Whether these objects hold an array of this trace, or of a body in it."""
    return any(type(x) is TracedArray and x._trace.outermost is trace for x in _reachable(roots))


def _reachable(roots: Iterable[object]) -> Iterator[object]:
    seen, level = set[int](), list(roots)
    for _ in range(_DEEPEST):
        yield from level
        new = {id(x): x for x in level if id(x) not in seen and not isinstance(x, _ENDS)}
        seen.update(new)
        level = [*itertools.chain.from_iterable(map(_parts, new.values()))]


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, FunctionType):
        return value.__closure__, value.__defaults__
    if isinstance(value, onp.ndarray):
        return value.flat if value.dtype == object else ()
    return gc.get_referents(value)
