"""`DataLoader`: a dataset as a stream of batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigluon.core.errors import ArgumentError
from minigluon.data.batchify import Stack
from minigluon.data.dataset import ArrayDataset
from minigluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler


class DataLoader:
    """Iterates over batches of a dataset.

    Args:
        batch_size, shuffle, sampler, last_batch: Make a `BatchSampler`, unless `batch_sampler`
            is given instead.
        batchify_fn: From a list of samples to a batch; `Stack()` by default.
        num_workers: Threads that prepare batches ahead, in order.
        prefetch: How many batches they are ahead; twice their number by default.
        timeout: Seconds to wait for a worker's batch.
        pin_memory, pin_device_id, thread_pool, try_nopython: Have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        try_nopython: bool | None = None,
    ) -> None:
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
        self._dataset, self._batch_sampler, self._batchify_fn = dataset, batch_sampler, batchify_fn
        self._num_workers, self._timeout = num_workers, timeout
        self._prefetch = 2 * num_workers if prefetch is None else prefetch

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return (
            self._from_workers() if self._num_workers > 0 else map(self._batch, self._batch_sampler)
        )

    def _batch(self, indices: Sequence[int]) -> Any:
        if self._batchify_fn is None and isinstance(self._dataset, ArrayDataset):
            batch = self._dataset._stacked(indices)
            if batch is not None:
                return batch
        return (self._batchify_fn or Stack())([self._dataset[index] for index in indices])

    def _from_workers(self) -> Iterator[Any]:
        from concurrent.futures import Future, ThreadPoolExecutor  # noqa: PLC0415 (slow to import)

        workers = ThreadPoolExecutor(self._num_workers)
        pending: deque[Future[Any]] = deque()
        try:
            for indices in self._batch_sampler:
                pending.append(workers.submit(self._batch, indices))
                if len(pending) > self._prefetch:
                    yield pending.popleft().result(self._timeout)
            while pending:
                yield pending.popleft().result(self._timeout)
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
