"""Why a block was traced, and a warning when that keeps happening."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterator

from minigluon.core import tree
from minigluon.nn.hybridize.trace import Signature

_TOO_MANY = 32


class History:
    """The latest traces of one block, as their numbers and reasons."""

    def __init__(self) -> None:
        self.entries: deque[tuple[int, str]] = deque(maxlen=_TOO_MANY)

    def add(self, block: object, reason: str) -> None:
        number = self.entries[-1][0] + 1 if self.entries else 1
        self.entries.append((number, reason))
        if number == _TOO_MANY:
            warnings.warn(
                f"{type(block).__name__} has been traced {number} times, now because {reason}. "
                "Pass numbers that vary as arrays, and pad inputs to a few shapes; "
                "minigluon.debug.retraces(block) lists the reasons",
                stacklevel=5,
            )


def why_new(last: Signature | None, new: Signature) -> str:
    """How a call that has no graph differs from the one before."""
    return (
        "it is the first call"
        if last is None
        else "; ".join(_differences(last, new)) or "its graph was dropped"
    )


def _differences(last: Signature, new: Signature) -> Iterator[str]:
    if last.structure != new.structure:
        before, now = (tree.unflatten(s.structure, map(str, s.types)) for s in (last, new))
        yield f"the arguments are {now}, not {before}"
    else:
        for index, (old, kind) in enumerate(zip(last.types, new.types, strict=True)):
            if old != kind:
                yield f"array {index} is {kind}, not {old}"
    if last.structure == new.structure and last.devices != new.devices:
        yield f"the arrays are on {new.devices}"
    if last.structure == new.structure and last.signs != new.signs:
        yield "a zero among the arguments has the other sign"
    if last.amp != new.amp:
        yield "the settings of AMP have changed"
    for mode in ("training", "recording"):
        if getattr(last, mode) != getattr(new, mode):
            yield f"{mode} is {'on' if getattr(new, mode) else 'off'}"
