"""A counter-based random generator.

Each draw takes the next key of a stream. Element `i` of the draw is a hash of the key and `i`, so
neither the order in which elements are computed nor the number of threads changes a value.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable
from typing import Any

import numpy as onp

from minigluon.core.locks import Locked
from minigluon.core.state import state
from minigluon.core.types import Data, DType, Shape

_MASK = 2**64 - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _scramble(word: int) -> int:
    """Apply SplitMix64's finalizer."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * multiplier & _MASK
    return word ^ word >> 31


class Stream(Locked):
    """A sequence of keys. Under `modes(stream=...)`, a thread draws from it alone."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.restart(seed)

    def restart(self, seed: int) -> None:
        self._origin, self._position = _scramble(seed + _GOLDEN_RATIO & _MASK), 0

    def advance(self, count: int) -> Data:
        """Skip `count` keys, and return the counter, (origin, position), of the first of them."""
        with self._lock:
            counter = onp.array([self._origin, self._position], onp.uint64)
            self._position += count
        return counter


MAIN_STREAM = Stream()
# Parameters draw from a stream of their own. They may be initialized in the middle of a forward
# pass, and must get the same values whether that pass is run or traced.
PARAMETER_STREAM = Stream()


def seed(value: int) -> None:
    """Restart the shared streams, or this thread's own if it has one."""
    if state.stream is not None:
        state.stream.restart(operator.index(value))
        return
    MAIN_STREAM.restart(operator.index(value))
    PARAMETER_STREAM.restart(~_scramble(operator.index(value) & _MASK))


def current_stream() -> Stream:
    return state.stream or MAIN_STREAM


def key_word(origin: Any, position: Any) -> Any:
    """Return a key as 64 bits. The arguments may also be a kernel's registers."""
    return _scramble(origin + position * _GOLDEN_RATIO & _MASK)


def key_at(counter: Data) -> Data:
    """Return the key at a stream's counter, as two 32-bit words."""
    return onp.array(divmod(key_word(*counter.tolist()), 2**32), onp.uint32)


def next_key() -> Data:
    return key_at(current_stream().advance(1))


def generator(key: Data) -> onp.random.Generator:
    """Return a NumPy generator seeded by `key`, for draws that are not element by element."""
    return onp.random.Generator(onp.random.PCG64(key))


# Each half of the key is added to an element's position, which is then stirred by these rounds.
HASH_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))  # a shift and a multiplier


def hashed(words: Data, key: Iterable[Data]) -> Data:
    """Hash 32-bit positions into random words, in place."""
    for half in key:
        words += half
        for shift, multiplier in HASH_ROUNDS:
            words ^= words >> onp.uint32(shift)
            if multiplier > 1:
                words *= onp.uint32(multiplier)
    return words


def bits(key: Data, count: int) -> Data:
    """Draw `count` random 32-bit words."""
    return hashed(onp.arange(count, dtype=onp.uint32), key)


def as_unit_interval(words: Data, dtype: DType) -> Data:
    """Convert random words to [0, 1), using as many bits as `dtype` has digits."""
    digits = onp.finfo(dtype).nmant + 1
    values: Data = (words >> words.dtype.type(8 * words.itemsize - digits)).astype(dtype)
    values *= dtype.type(2.0**-digits)
    return values


def unit_interval(key: Data, shape: Shape, dtype: DType) -> Data:
    """Draw uniform values in [0, 1)."""
    count = math.prod(shape)
    words = bits(key, 2 * count).view(onp.uint64) if dtype.itemsize > 4 else bits(key, count)
    return as_unit_interval(words, dtype).reshape(shape)


seed(int.from_bytes(os.urandom(8), "little"))
