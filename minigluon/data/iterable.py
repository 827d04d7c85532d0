"""Datasets that can only be read from start to end, such as a stream of lines."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minigluon.core import random
from minigluon.core.errors import ArgumentError
from minigluon.data.dataset import OnFirst, applied
from minigluon.ops.checks import expect_at_least

__all__ = ["IterableDataset"]


class IterableDataset:
    """The samples of an iterable, or of the one that a function returns for each pass.

    A subclass defines `__iter__` instead. A loader reads the samples in its own process, once and
    in order. Its workers make the batches, and apply the transforms that come last.
    """

    _source: Any = None
    _is_spent = False

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]] | None = None) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        if self._source is None:
            raise NotImplementedError(f"{type(self).__name__} needs a source, or an __iter__")
        if self._is_spent:
            raise ArgumentError(
                "this dataset is an iterator, which an earlier pass has read; for several epochs, "
                "give IterableDataset a function that makes a new one"
            )
        self._is_spent = isinstance(self._source, Iterator)
        return iter(self._source if isinstance(self._source, Iterable) else self._source())

    def transform(self, fn: Callable[..., Any]) -> IterableDataset:
        """`fn(*sample)` for each sample."""
        return Transformed(self, fn)

    def transform_first(self, fn: Callable[[Any], Any]) -> IterableDataset:
        """As `transform`, for the first field of each sample alone."""
        return self.transform(OnFirst(fn))

    def filter(self, fn: Callable[[Any], Any]) -> IterableDataset:
        """The samples for which `fn` is true."""
        return IterableDataset(lambda: filter(fn, self))

    def take(self, count: int) -> IterableDataset:
        """At most the first `count` samples."""
        expect_at_least("count", operator.index(count), 0)
        return IterableDataset(lambda: itertools.islice(self, count))

    def shard(self, num_shards: int, index: int) -> IterableDataset:
        """Every `num_shards`-th sample, from the one numbered `index` on."""
        if not 0 <= index < num_shards:
            raise ArgumentError(f"there is no shard {index} among {num_shards}")
        return IterableDataset(lambda: itertools.islice(self, index, None, num_shards))

    def shuffle(self, buffer_size: int) -> IterableDataset:
        """Each sample is drawn from the next `buffer_size`. `mx.random.seed` fixes the orders."""
        expect_at_least("buffer_size", operator.index(buffer_size), 1)
        return IterableDataset(lambda: _shuffled(iter(self), buffer_size))


def _shuffled(samples: Iterator[Any], size: int) -> Iterator[Any]:
    generator, buffer = random.generator(random.next_key()), list(itertools.islice(samples, size))
    for sample in samples:
        place = generator.integers(size)
        yield buffer[place]
        buffer[place] = sample
    yield from (buffer[place] for place in generator.permutation(len(buffer)))


class Transformed(IterableDataset):
    """A dataset and the functions that its samples go through, kept apart for the workers."""

    def __init__(self, origin: IterableDataset, *functions: Callable[..., Any]) -> None:
        self.origin, self.functions = origin, Pipeline(functions)

    def __iter__(self) -> Iterator[Any]:
        return map(self.functions.__getitem__, self.origin)

    def transform(self, fn: Callable[..., Any]) -> IterableDataset:
        return Transformed(self.origin, *self.functions.steps, fn)


class Pipeline:
    """What a worker has in place of a dataset: indexed by a raw sample, it transforms that."""

    def __init__(self, steps: Iterable[Callable[..., Any]] = ()) -> None:
        self.steps = tuple(steps)

    def __getitem__(self, sample: Any) -> Any:
        for step in self.steps:
            sample = applied(step, sample)
        return sample
