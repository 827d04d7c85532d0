"""MXNet's `unique_all` and `unique_inverse`, whose inverse is flat. The array API's is not."""

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.np import sets


def unique_all(x: Any) -> sets.UniqueAll:
    """All that `unique` can return."""
    return sets.UniqueAll(*np.unique(x, True, True, True))


def unique_inverse(x: Any) -> sets.UniqueInverse:
    """The distinct elements, and the indices into them that give the flattened `x` back."""
    return sets.UniqueInverse(*np.unique(x, return_inverse=True))


def install() -> None:
    vars(np).update(unique_all=unique_all, unique_inverse=unique_inverse)
