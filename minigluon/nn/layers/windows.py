"""Checking the arguments that convolution and pooling layers have in common."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.types import Shape, as_tuple
from minigluon.ops.checks import expect_at_least
from minigluon.ops.window import CHANNELS_FIRST, CHANNELS_LAST


def checked_layout(layout: str | None, rank: int) -> str:
    """Channels come first unless `layout` says otherwise."""
    check_choice("layout", layout, CHANNELS_FIRST[rank - 1], CHANNELS_LAST[rank - 1], None)
    return layout or CHANNELS_FIRST[rank - 1]


def per_axis(name: str, value: Any, rank: int, lowest: int) -> Shape:
    """One number for all axes, or one for each."""
    sizes = as_tuple(as_attribute(value), rank)
    if len(sizes) != rank:
        raise ArgumentError(f"{name} is {value}; expected one number or {rank}")
    expect_at_least(name, sizes, lowest)
    return sizes
