"""A caching allocator for a GPU's memory.

All work is on one stream, so a block can be given out again as soon as Python has dropped it.
"""

from __future__ import annotations

import gc
import heapq
from collections import defaultdict

from minigluon.backends.cuda.nvidia import Card
from minigluon.core.errors import OutOfMemoryError
from minigluon.core.types import rounded_up

_SMALLEST = 512
_ALWAYS_KEPT = 1 << 28  # spare bytes


def block_size(size: int) -> int:
    """Round up to a size that blocks come in: eight for each power of two."""
    return (
        rounded_up(size, 1 << size.bit_length() - 4)
        if size > 8 * _SMALLEST
        else rounded_up(size or 1, _SMALLEST)
    )


class Block:
    """Memory, which becomes spare when this object is gone."""

    __slots__ = ("_spare", "address")

    def __init__(self, address: int, spare: list[int]) -> None:
        self.address, self._spare = address, spare

    def __del__(self, push: object = heapq.heappush) -> None:  # bound now, for use at exit
        push(self._spare, self.address)  # type: ignore[operator]


class Allocator:
    """Gives out the lowest spare block of a size.

    So a loop's addresses soon repeat, in whatever order it drops its arrays, and its CUDA graphs
    can be replayed. The spare blocks are freed when the card is full, or when they add up to more
    than twice what was ever in use. `epoch` counts those times.
    """

    def __init__(self, card: Card, name: str) -> None:
        self._card, self._name = card, name
        self._spare: defaultdict[int, list[int]] = defaultdict(list)  # a heap for each size
        self._reserved = self._most_in_use = self.epoch = 0

    def take(self, size: int) -> Block:
        """Take a block of at least so many bytes."""
        size = size if size in self._spare else block_size(size)
        spare = self._spare[size]
        try:
            return Block(heapq.heappop(spare), spare)
        except IndexError:
            pass
        with self._card:
            return Block(self._allocate(size), spare)

    @property
    def in_use(self) -> int:
        """The bytes that are not spare."""
        return self._reserved - sum(size * len(own) for size, own in list(self._spare.items()))

    def _allocate(self, size: int) -> int:
        in_use = self.in_use
        if self._reserved - in_use > max(2 * self._most_in_use, _ALWAYS_KEPT):
            self.release()
        try:
            address = self._card.allocate(size)
        except OutOfMemoryError:
            gc.collect()  # a tape's entries and arrays may form cycles
            self.release()
            try:
                address = self._card.allocate(size)
            except OutOfMemoryError:
                raise OutOfMemoryError(
                    f"{self._name} has no room for {size / 1e6:,.1f} MB more, beside the "
                    f"{self.in_use / 1e6:,.1f} MB that this process uses; try a smaller batch"
                ) from None
        self._reserved += size
        self._most_in_use = max(self._most_in_use, in_use + size)
        return address

    def release(self) -> None:
        """Give the spare blocks back to the driver."""
        with self._card:
            self._card.wait()
            self.epoch += 1
            for size, spare in list(self._spare.items()):
                try:
                    while True:
                        self._card.free(heapq.heappop(spare))
                        self._reserved -= size
                except IndexError:
                    pass
