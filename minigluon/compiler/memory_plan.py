"""The memory plan: where a program's temporaries lie in its one arena."""

from __future__ import annotations

import bisect
from collections.abc import Mapping

from minigluon.compiler.view import Buffer
from minigluon.core.sizes import hint, is_static, max_size
from minigluon.core.types import rounded_up

ALIGNMENT = 64

Lifetimes = Mapping[Buffer, tuple[int, int]]  # the first and the last step that use each


def plan_arena(lifetimes: Lifetimes, alignment: int = ALIGNMENT) -> tuple[dict[Buffer, int], int]:
    """Assign offsets at which no two live buffers overlap. Return them and the arena's size."""
    sizes = {buffer: rounded_up(buffer.size, alignment) for buffer in lifetimes}
    offsets = _first_fit(lifetimes, hint(sizes))
    if not is_static(*sizes.values()):
        offsets = _stacked(lifetimes, sizes, sorted(offsets, key=offsets.__getitem__))
    return offsets, max_size(0, *(offsets[buffer] + size for buffer, size in sizes.items()))


def _first_fit(lifetimes: Lifetimes, sizes: Mapping[Buffer, int]) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last step, in order of address
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live, offset = [span for span in live if span[2] >= first], 0
        for start, end, _ in live:
            if start - offset >= sizes[buffer]:
                break
            offset = end
        bisect.insort(live, (offset, offset + sizes[buffer], last))
        offsets[buffer] = offset
    return offsets


def _stacked(
    lifetimes: Lifetimes, sizes: Mapping[Buffer, int], order: list[Buffer]
) -> dict[Buffer, int]:
    """Put each buffer on top of the earlier ones that live with it, which is right at any size."""
    offsets, tops = {}, [0] * (1 + max(last for _, last in lifetimes.values()))
    for buffer in order:
        first, last = lifetimes[buffer]
        offsets[buffer] = max_size(*{id(top): top for top in tops[first : last + 1]}.values())
        tops[first : last + 1] = [offsets[buffer] + sizes[buffer]] * (last + 1 - first)
    return offsets
