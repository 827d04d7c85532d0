"""Seeding. As in MXNet, the samplers of `mx.nd.random` can be reached from here too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from minigluon import aliases
from minigluon.core import random
from minigluon.core.errors import TraceError
from minigluon.core.state import state

__all__ = ["seed"]


def seed(
    seed_state: int | None = None, device: Any = "all", *, seed: int | None = None, ctx: Any = "all"
) -> None:
    """Fix all that follows: random arrays, initial weights, dropout and shuffling.

    `seed` is another name for the number. `device` and `ctx` have no effect: one generator serves
    all devices.
    """
    if state.trace is not None:
        raise TraceError("a graph cannot seed the generator; call seed before the hybridized block")
    number = seed_state if seed is None else seed
    if number is None:
        raise TypeError("seed() needs an integer")
    random.seed(number)


if not TYPE_CHECKING:
    __getattr__ = aliases.left_out_of(__name__)
