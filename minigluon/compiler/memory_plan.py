"""The memory plan: where a program's temporaries lie in its one arena."""

from __future__ import annotations

import bisect
from collections.abc import Mapping

from minigluon.compiler.view import Buffer

ALIGNMENT = 64


def plan_arena(lifetimes: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Assign offsets at which no two live buffers overlap. Return them and the arena's size."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last step, in order of address
    total = 0
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live = [span for span in live if span[2] >= first]
        size, offset = -(-buffer.size // ALIGNMENT) * ALIGNMENT, 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, last))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total
