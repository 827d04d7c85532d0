"""Seeding the random generators of a worker process, which would repeat their parent's numbers."""

from __future__ import annotations

import gc
import random
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as onp

from minigluon.graph.python_state.places import CONTAINERS, GENERATORS, MOST_ITEMS, PLAIN, Draws
from minigluon.graph.python_state.search import PythonState

_DEEPEST = 10  # references
_ENDS = (*PLAIN, onp.ndarray, type, ModuleType, FunctionType, *GENERATORS)


def _held_by(root: object) -> Iterator[object]:
    seen, level = dict[int, object](), [root]
    for _ in range(_DEEPEST):
        new = {id(x): x for x in level if id(x) not in seen and not isinstance(x, PLAIN)}
        seen |= new
        yield from new.values()
        small = (
            x
            for x in new.values()
            if not isinstance(x, (*CONTAINERS, tuple)) or len(x) <= MOST_ITEMS
        )
        level = gc.get_referents(*(x for x in small if not isinstance(x, _ENDS)))[: 16 * MOST_ITEMS]


def generators_of(root: object) -> list[Any]:
    """Find the generators that an object holds, and those that the code of its parts names."""
    held = [*_held_by(root)]
    named = (x.generator for x in PythonState(held).places if isinstance(x, Draws))
    own = (x for x in (*held, *named) if isinstance(x, GENERATORS))
    return [*{id(x): x for x in own}.values()]


def seed_all(generators: list[Any], seed: int) -> None:
    """Seed these generators, and then those of `random` and `numpy.random`."""
    for number, generator in enumerate(generators):
        sequence = onp.random.SeedSequence([seed, number])
        if isinstance(generator, onp.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(sequence).state
        else:
            generator.seed(int(sequence.generate_state(1)[0]))
    random.seed(seed)
    onp.random.seed(seed % 2**32)
