"""Seeding."""

from __future__ import annotations

from typing import Any

from minigluon.core import random

__all__ = ["seed"]


def seed(seed_state: int, device: Any = "all") -> None:
    """Fix all that follows: random arrays, initial weights, dropout and shuffling.

    `device` has no effect: one generator serves all CPU devices.
    """
    random.seed(seed_state)
