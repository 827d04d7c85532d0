"""Seeding."""

from __future__ import annotations

from typing import Any

from minigluon.core import random
from minigluon.core.errors import TraceError
from minigluon.core.state import state

__all__ = ["seed"]


def seed(seed_state: int, device: Any = "all") -> None:
    """Fix all that follows: random arrays, initial weights, dropout and shuffling.

    `device` has no effect: one generator serves all CPU devices.
    """
    if state.trace is not None:
        raise TraceError("a graph cannot seed the generator; call seed before the hybridized block")
    random.seed(seed_state)
