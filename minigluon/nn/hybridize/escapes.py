"""Finding symbolic sizes that `forward` leaves in its result or in attributes, however wrapped."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

import numpy as onp

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.sizes import Size, is_static, pinned
from minigluon.nn.hybridize.guards import Watched

_DEEPEST = 6  # references; farther objects are the program's, and not this call's
_ENDS = (ndarray, Watched, type, ModuleType, str, bytes, int, float)


class NeedsNumbers(Exception):
    """A symbolic size has been left where the caller expects a plain number."""


def refuse_escapes(structure: tree.Structure, watched: Iterable[Watched]) -> None:
    """Pin each size that is left in a result of this structure or in an attribute, and raise."""
    roots = [value for each in watched for value in each._user_attributes().values()]
    tree.flatten(structure, roots.append)
    if [*map(pinned, _sizes_in(roots))]:
        raise NeedsNumbers


def _sizes_in(roots: Iterable[object]) -> Iterator[Size]:
    """Yield the symbolic sizes that these objects hold."""
    seen, level = set[int](), list(roots)
    for _ in range(_DEEPEST):
        yield from (each for each in level if type(each) is Size and not is_static(each))
        new = {id(x): x for x in level if id(x) not in seen and not isinstance(x, _ENDS)}
        seen.update(new)
        level = [*itertools.chain.from_iterable(map(_parts, new.values()))]


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, FunctionType):
        return value.__closure__, value.__defaults__
    if isinstance(value, onp.ndarray):
        return value.flat if value.dtype == object else ()
    return gc.get_referents(value)
