"""Memory for compiled programs: aligned allocation, a caching allocator, per-thread scratch."""

from __future__ import annotations

import ctypes
import itertools
import operator
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as onp

from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, SCRATCH_BYTES
from minigluon.compiler.memory_plan import ALIGNMENT
from minigluon.core.types import UINT8, Data, rounded_up

SMALL = 1 << 16  # the C library reuses smaller blocks well by itself
_LARGE = 1 << 22  # from here on, NumPy asks the system for huge pages
_SLAB = 4 * _LARGE
_MOST_SLABS = 16
_MOST_SPARE = 64  # blocks of one size, besides those from slabs

Words: TypeAlias = "ctypes.Array[ctypes.c_int64]"

_word_at, _FIRST_FIELD = ctypes.c_size_t.from_address, object.__basicsize__


def addresses_of(arrays: Iterable[Data]) -> list[int]:
    """Each `data.ctypes.data`, ten times faster: it is the first field of NumPy's C struct."""
    return [_word_at(id(data) + _FIRST_FIELD).value for data in arrays]


def address_of(data: Data) -> int:
    return _word_at(id(data) + _FIRST_FIELD).value


def allocate(size: int) -> Data:
    """Allocate aligned bytes, so that no vector load straddles two cache lines."""
    memory = onp.empty(size + ALIGNMENT, UINT8)
    skipped = -address_of(memory) % ALIGNMENT
    return memory[skipped : skipped + size]


class _Block(NamedTuple):
    memory: memoryview
    address: int
    rank: int  # of its size
    is_from_slab: bool


def _rank_of(size: int) -> int:
    """Number the sizes that blocks come in, eight for each power of two, rounding up."""
    shift = (size - 1).bit_length() - 4
    return 8 * shift + ((size - 1) >> shift) + 1


class Blocks:
    """A caching allocator. A block is reused when the last array on it is gone, the latest first.

    The operating system would have to zero and map a fresh block page by page, which takes longer
    than most kernels that fill it. The first small blocks are cut from slabs, so that they too lie
    on huge pages, and are never freed. The other spare ones never add up to more than was once in
    use. Lists need no lock.
    """

    def __init__(self) -> None:
        self._spare: list[list[tuple[int, _Block]]] = [[] for _ in range(_rank_of(1 << 64))]
        self._clock = itertools.count()  # for when each became spare
        self._lent: dict[int, tuple[_Block, weakref.ref[Data]]] = {}
        # Leases that have ended. Python would swallow a Ctrl-C in a callback that is not in C.
        self._ended: deque[weakref.ref[Data]] = deque()
        self._in_use = self._most_in_use = 0  # bytes; threads that race may miscount a little
        self._slabs: list[Data] = []  # what is left of the latest
        self._slab_numbers = itertools.count()

    def take(self, size: int, may_grow: bool = False) -> tuple[Data, int]:
        """At least `size` bytes, and their address. A new block has room if the size `may_grow`."""
        if size < SMALL:
            memory = allocate(size)
            return memory, address_of(memory)
        self._take_back()
        block = self._block(_rank_of(size), may_grow)
        lease: Data = onp.frombuffer(block.memory, UINT8)
        reference = weakref.ref(lease, self._ended.append)
        self._lent[id(reference)] = block, reference
        self._in_use += len(block.memory)
        return lease, block.address

    def _take_back(self) -> None:
        while self._ended:
            try:
                block = self._lent.pop(id(self._ended.popleft()))[0]
            except IndexError:  # another thread took it
                return
            self._in_use -= len(block.memory)
            spare = self._spare[block.rank]
            if block.is_from_slab or len(spare) < _MOST_SPARE:
                spare.append((next(self._clock), block))

    def _block(self, rank: int, may_grow: bool) -> _Block:
        for spare in self._spare[rank : rank + 9]:  # up to twice the size, as sizes change
            if spare:
                try:
                    return spare.pop()[1]
                except IndexError:  # another thread took it
                    pass
        rank = rounded_up(rank, 8) if may_grow else rank  # the pages that stay untouched are free
        size = (8 + rank % 8) << (rank // 8 - 1)
        piece = self._cut(size) if size < _LARGE else None
        memory = self._allocate(size) if piece is None else piece
        return _Block(memory.data, address_of(memory), rank, piece is not None)

    def _cut(self, size: int) -> Data | None:
        with suppress(IndexError):
            if len(slab := self._slabs.pop()) >= size:
                self._slabs.append(slab[size:])
                return slab[:size]
        if next(self._slab_numbers) >= _MOST_SLABS:
            return None
        self._slabs.append(allocate(_SLAB))
        return self._cut(size)

    def _allocate(self, size: int) -> Data:
        """Allocate a block, after freeing those that have been spare the longest."""
        self._most_in_use = max(self._most_in_use, self._in_use + size)
        self.release(self._most_in_use)
        return allocate(size)

    def release(self, room: int = 0) -> None:
        """Free the spare blocks, but for the latest that add up to `room` bytes."""
        self._take_back()
        spares = [each for each in [*itertools.chain(*self._spare)] if not each[1].is_from_slab]
        for time, block in sorted(spares, key=operator.itemgetter(0), reverse=True):
            if (room := room - len(block.memory)) < 0:
                with suppress(ValueError):  # another thread took it
                    self._spare[block.rank].remove((time, block))


blocks = Blocks()
# Once glibc has seen a block of this size freed, it keeps the memory of NumPy's own temporaries for
# reuse, where it would otherwise hand it back to the system after each.
allocate(_SLAB)


class _Scratch(threading.local):
    """Each thread's working memory for kernels. Being used by all of them, it stays in cache."""

    def __init__(self) -> None:
        self._memory = allocate(CACHE_LINE + SCRATCH_BYTES + SMALL)
        self.address = address_of(self._memory)
        self.arena = self.address + CACHE_LINE + SCRATCH_BYTES  # for a program that is brief


scratch = _Scratch()
