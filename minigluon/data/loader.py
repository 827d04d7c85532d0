"""`DataLoader`: a dataset as a stream of batches."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias

from minigluon.core import random
from minigluon.core.errors import ArgumentError
from minigluon.core.state import modes
from minigluon.data.batchify import Batchify, Stack
from minigluon.data.dataset import ArrayDataset, Dataset
from minigluon.data.generators import generators_of, seed_all
from minigluon.data.iterable import IterableDataset, Pipeline, Transformed
from minigluon.data.read_ahead import decoded_ahead
from minigluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from minigluon.ops.checks import expect_at_least

Task: TypeAlias = tuple[int, Sequence[Any]]  # a batch's seed, and the keys of its samples


class DataLoader:
    """Iterates over batches of a dataset.

    Each batch draws its random numbers from a stream of its own, so after `mx.random.seed` the
    batches are the same for any number and kind of workers. Worker processes also seed `random`,
    `numpy.random` and the dataset's own generators for each batch. Without them, other threads
    decode the images of the built-in datasets ahead.

    Args:
        dataset: Anything with a length and numbered samples; or an `IterableDataset` or another
            iterable, which sets the order itself.
        batch_size, shuffle, sampler, last_batch: Make a `BatchSampler`, unless `batch_sampler`
            is given instead.
        batchify_fn: From a list of samples to a batch; `Stack()` by default.
        num_workers: Processes that prepare batches ahead, in order. They start with each pass
            over the loader and end with it. An error in one is raised at its batch.
        thread_pool: The workers are threads.
        prefetch: How many batches they are ahead; twice their number by default.
        timeout: Seconds to wait for a worker's batch.
        pin_memory, pin_device_id, try_nopython: Have no effect: batches are not pinned, and
            no second implementation.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        try_nopython: bool | None = None,
    ) -> None:
        is_sampled = sampler is not None or batch_sampler is not None
        if _is_stream(dataset, is_sampled):
            if shuffle or is_sampled:
                raise ArgumentError(
                    "an iterable dataset has no numbered samples for shuffle or a sampler to "
                    "choose from; use IterableDataset.shuffle(buffer_size)"
                )
            sampler, dataset = _source_and_pipeline(dataset)
        if batch_sampler is None:
            if batch_size is None:
                raise ArgumentError("a DataLoader needs a batch_size or a batch_sampler")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            elif shuffle:
                raise ArgumentError("shuffle and sampler both set the order; give only one")
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
            raise ArgumentError(
                "batch_sampler replaces batch_size, shuffle, sampler and last_batch"
            )
        self._prefetch = 2 * num_workers if prefetch is None else prefetch
        expect_at_least("num_workers", operator.index(num_workers), 0)
        expect_at_least("prefetch", operator.index(self._prefetch), 0)
        if not timeout > 0:
            raise ArgumentError(f"timeout is {timeout}; expected a positive number of seconds")
        self._dataset, self._batch_sampler, self._batchify_fn = dataset, batch_sampler, batchify_fn
        self._num_workers, self._thread_pool, self._timeout = num_workers, thread_pool, timeout

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        seeds = random.generator(random.next_key()).bit_generator
        batches = self._batch_sampler
        if isinstance(self._dataset, Pipeline):  # workers read ahead, which must change no draw
            batches = _drawing_from(random.Stream(seeds.random_raw()), iter(batches))
        tasks = ((seeds.random_raw(), keys) for keys in batches)
        work = functools.partial(_batch, self._dataset, self._batchify_fn)
        if not self._num_workers:
            return (work(task) for task in tasks)

        from minigluon.data.workers import ordered_map  # noqa: PLC0415 (slow to import)

        return ordered_map(
            work if self._thread_pool else _InOwnProcess(self._dataset, self._batchify_fn),
            tasks,
            workers=self._num_workers,
            ahead=self._prefetch,
            timeout=min(self._timeout, threading.TIMEOUT_MAX),
            threads=self._thread_pool,
        )


def _is_stream(dataset: Any, is_sampled: bool) -> bool:
    """Whether a dataset can only be iterated over."""
    if isinstance(dataset, IterableDataset):
        return True
    is_numbered = hasattr(dataset, "__getitem__") and (is_sampled or hasattr(dataset, "__len__"))
    return hasattr(dataset, "__iter__") and not is_numbered


def _source_and_pipeline(dataset: Any) -> tuple[Any, Pipeline]:
    if isinstance(dataset, Transformed):
        return dataset.origin, dataset.functions
    return IterableDataset(dataset) if isinstance(dataset, Iterator) else dataset, Pipeline()


def _drawing_from(stream: random.Stream, batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        with modes(stream=stream):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _batch(dataset: Any, batchify_fn: Batchify | None, task: Task) -> Any:
    seed, indices = task
    if batchify_fn is None and isinstance(dataset, ArrayDataset):
        batch = dataset._stacked(indices)
        if batch is not None:
            return batch
    encoded = dataset._encoded if isinstance(dataset, Dataset) else lambda index: None
    with modes(stream=random.Stream(seed)), closing(decoded_ahead(encoded, indices)) as ready:
        return (batchify_fn or Stack())([dataset[index] for index in ready])


class _InOwnProcess:
    """Makes batches in a worker process, with its generators seeded for each."""

    def __init__(self, dataset: Any, batchify_fn: Batchify | None) -> None:
        self._given = dataset, batchify_fn

    @functools.cached_property
    def _generators(self) -> list[Any]:
        return generators_of(self._given)

    def __call__(self, task: Task) -> Any:
        seed_all(self._generators, task[0])
        return _batch(*self._given, task)
