"""Staging: fixed places for the arrays whose addresses never settle, so that graphs replay.

Such are the slices of a data set that lies on the GPU, and results that the caller collects.
"""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.backends.cuda.runtime.allocator import Block
from minigluon.backends.cuda.runtime.context import Context
from minigluon.backends.cuda.runtime.replay import Player
from minigluon.compiler.view import Extent

_MOST_ADDRESSES = 6  # of one array, before it is staged
_LARGEST = 1 << 22  # bytes; work on more takes so long that launching it one by one is free
_ALIGNMENT = 16  # which decides among a kernel's variants, and so the order of its sums


class Staging:
    """Watches a binding's first buffers: its inputs, some of them `written`, and its outputs."""

    def __init__(
        self,
        context: Context,
        inputs: Sequence[Extent],
        outputs: Sequence[Extent],
        written: Sequence[int],
    ) -> None:
        self._context, self._inputs, self._written = context, len(inputs), written
        # The bytes of each buffer, and those of them that lie before its entry.
        self._spans = [(x.size, x.offset) for x in inputs] + [(x.size, 0) for x in outputs]
        self._seen: dict[int, set[int]] = {
            number: set() for number, (size, _) in enumerate(self._spans) if 0 < size <= _LARGEST
        }
        self._blocks: dict[int, Block] = {}

    def play(self, player: Player, buffers: list[int]) -> None:
        """Run with the staged arrays copied in before, and out afterwards."""
        card, results = self._context.card, []
        for number, block in self._blocks.items():
            size, before = self._spans[number]
            own = buffers[number] - before
            staged = block.address + own % _ALIGNMENT
            buffers[number] = staged + before
            if number < self._inputs:
                card.copy(staged, own, size)
            if number >= self._inputs or number in self._written:
                results.append((own, staged, size))
        is_known = player.play(buffers)
        for result in results:
            card.copy(*result)
        if not is_known:
            self._note(buffers)

    def _note(self, buffers: Sequence[int]) -> None:
        for number, seen in list(self._seen.items()):
            seen.add(buffers[number])
            if len(seen) > _MOST_ADDRESSES:
                size = self._spans[number][0] + _ALIGNMENT
                self._blocks[number] = self._context.allocator.take(size)
                del self._seen[number]
