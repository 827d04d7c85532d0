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
    "BucketSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "ShardedSampler",
    "WeightedRandomSampler",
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


class WeightedRandomSampler(Sampler):
    """`num_samples` numbers, by default one for each weight, drawn in proportion to the weights."""

    def __init__(
        self, weights: Any, num_samples: int | None = None, replacement: bool = True
    ) -> None:
        weights = onp.asarray(weights, float)
        if weights.ndim != 1 or (weights < 0).any() or not 0 < weights.sum() < onp.inf:
            raise ArgumentError("the weights must be a list of finite numbers from 0 up, not all 0")
        self._shares, self._replacement = weights / weights.sum(), replacement
        self._count = len(weights) if num_samples is None else operator.index(num_samples)
        expect_at_least("num_samples", self._count, 0)
        if not replacement and self._count > (possible := onp.count_nonzero(self._shares)):
            raise ArgumentError(
                f"cannot draw {self._count} samples without replacement: {possible} have a weight"
            )

    def __iter__(self) -> Iterator[int]:
        generator = random.generator(random.next_key())
        drawn = generator.choice(len(self._shares), self._count, self._replacement, self._shares)
        return map(int, drawn)

    def __len__(self) -> int:
        return self._count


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
        self._follows_job = num_parts is None and part_index is None
        if self._follows_job:
            part_index, num_parts = rank_and_size()
        if num_parts is None or part_index is None or not 0 <= part_index < num_parts:
            raise ArgumentError(
                f"part_index is {part_index} and num_parts {num_parts}; expected "
                "0 <= part_index < num_parts, or neither of them"
            )
        expect_at_least("length", operator.index(length), 0)
        expect_at_least("seed", operator.index(seed), 0)
        self._part, self._remainder = (part_index, num_parts), remainder
        self._length, self._shuffle, self._seed, self._epoch = length, shuffle, seed, 0

    @property
    def _positions(self) -> range:
        """Under an unknown launcher, the job shows only once the program has made its store."""
        index, count = rank_and_size() if self._follows_job else self._part
        change = {"pad": -self._length % count, "discard": -(self._length % count), "keep": 0}
        return range(index, self._length + change[self._remainder], count)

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


class BucketSampler(Sampler):
    """Batches of samples of similar length, which need little padding. It is a `batch_sampler`.

    With `shuffle`, each epoch deals the samples into random buckets of `bucket_size` batches,
    sorts each bucket by `lengths`, and gives all batches in a random order. Without it, all samples
    are sorted. A short last batch is kept ("keep") or dropped ("discard").
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int,
        shuffle: bool = True,
        bucket_size: int = 50,
        last_batch: str = "keep",
    ) -> None:
        check_choice("last_batch", last_batch, "keep", "discard")
        expect_at_least("batch_size", operator.index(batch_size), 1)
        expect_at_least("bucket_size", operator.index(bucket_size), 1)
        self._lengths, self._batch_size = onp.asarray(lengths), batch_size
        if self._lengths.ndim != 1 or self._lengths.dtype.kind not in "iuf":
            raise ArgumentError("lengths must be a list with one number for each sample")
        self._shuffle, self._bucket = shuffle, batch_size * bucket_size
        self._count = len(lengths) - (last_batch == "discard") * (len(lengths) % batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        starts = onp.arange(0, self._count, self._batch_size)
        if self._shuffle:
            generator = random.generator(random.next_key())
            order = generator.permutation(len(self._lengths))[: self._count]
            buckets = onp.arange(self._count) // self._bucket
            order = order[onp.lexsort((self._lengths[order], buckets))]
            generator.shuffle(starts)
        else:
            order = onp.argsort(self._lengths, kind="stable")
        return (order[start : start + self._batch_size].tolist() for start in starts)

    def __len__(self) -> int:
        return len(range(0, self._count, self._batch_size))
