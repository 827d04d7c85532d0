"""Samplers: the order in which a loader visits a dataset."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from minigluon.core import random
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.ops.checks import expect_at_least

__all__ = [
    "BatchSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
]


class Sampler:
    """The base of samplers. A subclass defines `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """`length` numbers in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = length, start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The numbers below `length`, in a new order each time. `mx.random.seed` fixes the orders."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[int]:
        order: list[int] = random.generator(random.next_key()).permutation(self._length).tolist()
        return iter(order)

    def __len__(self) -> int:
        return self._length


class IntervalSampler(Sampler):
    """0, `interval`, 2·`interval`, ... below `length`; with `rollover` then from 1, from 2, ..."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 1 <= interval <= length:
            raise ArgumentError(f"interval is {interval}; expected 1 to the length, {length}")
        starts = range(interval if rollover else 1)
        self._rounds = [range(start, length, interval) for start in starts]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._rounds)

    def __len__(self) -> int:
        return sum(map(len, self._rounds))


class FilterSampler(Sampler):
    """The numbers of the samples for which `fn` is true, found once."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class BatchSampler(Sampler):
    """Another sampler's numbers in lists of `batch_size`.

    A short last batch is kept ("keep"), dropped ("discard") or begins the next epoch ("rollover").
    """

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        check_choice("last_batch", last_batch, "keep", "discard", "rollover")
        expect_at_least("batch_size", operator.index(batch_size), 1)
        self._sampler, self._batch_size, self._last_batch = sampler, int(batch_size), last_batch
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._left_over = self._left_over, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if batch and self._last_batch == "keep":
            yield batch
        elif self._last_batch == "rollover":
            self._left_over = batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return whole + (rest > 0 and self._last_batch == "keep")
