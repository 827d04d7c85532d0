"""Memory for compiled programs: aligned allocation, a caching allocator, per-thread scratch."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from typing import TypeAlias

import numpy as onp

from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, SCRATCH_BYTES
from minigluon.compiler.memory_plan import ALIGNMENT
from minigluon.core.types import UINT8, Data

SMALL = 1 << 16  # the C library reuses smaller blocks well by itself
_MOST_SPARE = 256
_MOST_EXCESS = 2  # times the size asked for, so that a block serves calls at other sizes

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


class Blocks:
    """A caching allocator. A block is reused when the last array on it is gone.

    The operating system would have to zero and map a fresh block page by page, which takes longer
    than most kernels that fill it. Spare blocks never add up to more than was once in use.
    """

    def __init__(self) -> None:
        self._spare: deque[Data] = deque(maxlen=_MOST_SPARE)  # a deque needs no lock
        self._lent: dict[int, tuple[Data, weakref.ref[Data]]] = {}
        self._most_in_use = 0

    def take(self, size: int) -> tuple[Data, int]:
        """At least `size` bytes, and their address."""
        if size < SMALL:
            memory = allocate(size)
            return memory, address_of(memory)
        block = self._block(size)
        lease = onp.frombuffer(block.data, UINT8)
        reference = weakref.ref(lease, self._give_back)
        self._lent[id(reference)] = block, reference
        return lease, address_of(lease)

    def _give_back(self, reference: weakref.ref[Data]) -> None:
        self._spare.append(self._lent.pop(id(reference))[0])

    def _block(self, size: int) -> Data:
        step = 1 << (size.bit_length() - 4)  # few distinct sizes, at most an eighth too large
        size = -(-size // step) * step
        try:
            for _ in range(len(self._spare)):
                block = self._spare.pop()
                if size <= len(block) <= size * _MOST_EXCESS:
                    return block
                self._spare.appendleft(block)
            in_use = size + sum(len(block) for block, _ in list(self._lent.values()))
            self._most_in_use = max(self._most_in_use, in_use)
            while sum(map(len, list(self._spare))) > self._most_in_use:
                self._spare.popleft()
        except IndexError:  # another thread took the last one
            pass
        return allocate(size)


blocks = Blocks()


class _Scratch(threading.local):
    """Each thread's working memory for kernels. Being used by all of them, it stays in cache."""

    def __init__(self) -> None:
        self._memory = allocate(CACHE_LINE + SCRATCH_BYTES)
        self.address = address_of(self._memory)


scratch = _Scratch()
