"""Random numbers in kernels: the same as those of `core.random`."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type
from minigluon.backends.cpu.kernels.kernel import open_kernel
from minigluon.core.random import HASH_ROUNDS, key_word
from minigluon.core.types import FLOAT32, INT32, UINT32, UINT64

_DIGITS = 24  # of a float32


def word_at(first: Reg, second: Reg, *offsets: Reg) -> Reg:
    words = functools.reduce(Reg.__add__, offsets).to(first.dtype)
    for half in (first, second):
        words = words + half
        for shift, multiplier in HASH_ROUNDS:
            words = (words ^ words >> shift) * multiplier
    return words


def uniform_at(*operands: Reg) -> Reg:
    return (word_at(*operands) >> 32 - _DIGITS).to(INT32).to(FLOAT32) * 2.0**-_DIGITS


@dataclass(frozen=True)
class KeyKernel:
    """The arrays are a stream's counter, its key and the next counter, all dense."""

    def generate(self) -> Builder:
        code, _, (counter, key, following), _ = open_kernel(self, 3, 0)
        origin, position = (counter.word(index, Type(UINT64)) for index in range(2))
        word = key_word(origin, position)
        key.store((word >> 32).to(UINT32))
        key.plus(4).store(word.to(UINT32))
        following.store(origin)
        following.plus(8).store(position + 1)
        return code
