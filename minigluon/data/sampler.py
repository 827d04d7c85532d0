"""Samplers: the order in which a loader visits a dataset."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.ops.checks import expect_at_least
from minigluon.train.distributed.job import rank_and_size

__all__ = [
    "BatchSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "ShardedSampler",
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


class ShardedSampler(Sampler):
    """One rank's part of the numbers below `length`: every `num_parts`-th of an order all share.

    Args:
        num_parts, part_index: By default the number of ranks, and this one's.
        shuffle: Take a new order for each epoch. It depends on `seed` and the epoch alone.
        remainder: What to do if the parts would differ in length. "pad" repeats the first numbers
            and "discard" drops the last, so that all ranks take as many steps. "keep" visits each
            number exactly once, which suits evaluation.
    """

    def __init__(
        self,
        length: int,
        num_parts: int | None = None,
        part_index: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        remainder: str = "pad",
    ) -> None:
        check_choice("remainder", remainder, "pad", "discard", "keep")
        if num_parts is None and part_index is None:
            part_index, num_parts = rank_and_size()
        if num_parts is None or part_index is None or not 0 <= part_index < num_parts:
            raise ArgumentError(
                f"part_index is {part_index} and num_parts {num_parts}; expected "
                "0 <= part_index < num_parts, or neither of them"
            )
        expect_at_least("length", operator.index(length), 0)
        expect_at_least("seed", operator.index(seed), 0)
        change = {"pad": -length % num_parts, "discard": -(length % num_parts), "keep": 0}
        self._positions = range(part_index, length + change[remainder], num_parts)
        self._length, self._shuffle, self._seed, self._epoch = length, shuffle, seed, 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next order, as when resuming. Otherwise each iteration is one epoch."""
        expect_at_least("epoch", operator.index(epoch), 0)
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = onp.arange(self._length)
        if self._shuffle:
            onp.random.default_rng([self._seed, self._epoch]).shuffle(order)
        self._epoch += 1
        return (int(order[position % self._length]) for position in self._positions)

    def __len__(self) -> int:
        return len(self._positions)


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
