"""Warnings that depend on an array's values, in eager code and in a graph alike."""

from __future__ import annotations

from collections import Counter

from minigluon.core.array import ndarray
from minigluon.core.device import HOST
from minigluon.core.state import state
from minigluon.graph.source import warn
from minigluon.graph.tracer import Trace

_asked = Counter[str]()


def warn_if(found: ndarray, message: str) -> None:
    """Warn if any of these booleans is true. A hybridized block does so after each such call.

    Reading them makes the host wait for a GPU, so there it is done less and less often.
    """
    if isinstance(state.trace, Trace):
        state.trace.outermost.notice(found, message)
        return
    if found.device.memory != HOST:
        _asked[message] += 1
        if _asked[message].bit_count() > 1:
            return
    if 1 in found._read().tobytes():  # a tenth of the time of `any`
        warn(message)
