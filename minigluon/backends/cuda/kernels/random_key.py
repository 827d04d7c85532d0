"""The kernel that takes the next key of a random stream."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as onp

from minigluon.backends.cuda.kernels.kernel import Code, Launch, Thread, Variant, load, store
from minigluon.core.random import key_word

_HALF, _WORD = onp.dtype("uint32"), onp.dtype("uint64")


@dataclass(frozen=True)
class KeyKernel:
    """The arrays are a stream's counter, its key and the next counter, all dense."""

    def generate(self) -> Code:
        thread = Thread(3, 0)
        counter, key, following = thread.addresses
        with thread.code.when(thread.lane.equals(0)):
            origin, position = load(counter, _WORD), load(counter.plus(8), _WORD)
            word = key_word(origin, position)
            store(key, (word >> 32).to(_HALF))
            store(key.plus(4), word.to(_HALF))
            store(following, origin)
            store(following.plus(8), position + 1)
        return Code(thread.code)


NEXT_KEY = Launch(Variant(KeyKernel(), blocks=1), ())
