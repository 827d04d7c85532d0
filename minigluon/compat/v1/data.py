"""Data sets, loaders and utilities that hand out the kind of array that 1.x code expects."""

from __future__ import annotations

import functools
import inspect
import itertools
import multiprocessing.pool
import pickle
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as onp

from minigluon import data
from minigluon.compat.v1.adapters import subclass
from minigluon.compat.v1.mode import handed_out, is_np_array
from minigluon.core import tree
from minigluon.core.array import from_values
from minigluon.core.device import Device
from minigluon.data.batchify import Stack

# fmt: off
__all__ = [
    "DataLoader", "ForkingPickler", "_MultiWorkerIter", "_as_in_context", "default_batchify_fn",
    "default_mp_batchify_fn",
]
# fmt: on


class DataLoader(data.DataLoader):
    """As in 2.0, with `default_batchify_fn`. With `pin_memory`, batches are on `cpu_pinned`.

    `auto_reload` has no effect: the workers always start with each pass.
    """

    def __init__(self, *args: Any, auto_reload: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = inspect.signature(super().__init__).bind(*args, **kwargs).arguments
        self._pin_memory = given.get("pin_memory", False)
        self._pin_device_id = given.get("pin_device_id", 0)
        columns = self._dataset._columns if isinstance(self._dataset, data.ArrayDataset) else [None]
        if self._batchify_fn is None and not all(hasattr(x, "shape") for x in columns):
            self._batchify_fn = default_batchify_fn

    def __iter__(self) -> Iterator[Any]:
        return (_delivered(self, batch) for batch in super().__iter__())


def _delivered(loader: Any, batch: Any) -> Any:
    if loader._pin_memory:
        batch = _as_in_context(batch, Device("cpu_pinned", loader._pin_device_id))
    return handed_out(batch)


def default_batchify_fn(data: Any) -> Any:
    """Stack the samples. Tuples give a batch for each field, but a list is one array."""
    if len(data) and isinstance(data[0], tuple):
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    return handed_out(Stack()([onp.asarray(x) if isinstance(x, list) else x for x in data]))


default_mp_batchify_fn = default_batchify_fn

# The rest of these names are private in MXNet, but packages build their own loaders on them.


def _as_in_context(data: Any, ctx: Device) -> Any:
    """With all arrays in `data` on a device."""
    arrays, structure = tree.flatten(data)
    return tree.unflatten(structure, [array.as_in_context(ctx) for array in arrays])


class _MultiWorkerIter:
    """Hands out, in order, the batches that `worker_fn` makes and pickles in a pool of workers."""

    def __init__(
        self,
        worker_pool: multiprocessing.pool.Pool,
        batchify_fn: Callable[..., Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Any = None,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._timeout = worker_pool, worker_fn, timeout
        self._batchify_fn, self._batch_sampler = batchify_fn, batch_sampler
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._dataset, self._data_loader = dataset, data_loader  # which keeps its pool alive
        self._iter, self._sent_idx, self._rcvd_idx = iter(batch_sampler), 0, 0
        self._data_buffer: dict[int, Any] = {}
        for _ in range(prefetch):
            self._push_next()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> _MultiWorkerIter:
        return self

    def _push_next(self) -> None:
        for samples in itertools.islice(self._iter, 1):
            task = samples, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx not in self._data_buffer:
            raise StopIteration
        batch = self._data_buffer.pop(self._rcvd_idx).get(self._timeout)
        self._rcvd_idx += 1
        return _delivered(self, pickle.loads(batch) if self._dataset is None else batch)

    next = __next__


@functools.cache
def dataset_class(cls: Any) -> type:
    """The subclass of an image data set whose images, also for its `transform`, are handed out."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        cls.__init__(self, *args, **kwargs)
        if self._transform is not None:
            self._transform = _Transform(self._transform)

    def __getitem__(self: Any, idx: Any) -> Any:
        sample = handed_out(cls.__getitem__(self, idx))
        if is_np_array() and isinstance(idx, slice) and isinstance(sample[-1], onp.ndarray):
            return *sample[:-1], from_values(sample[-1])  # the labels
        return sample

    return subclass(cls, (), __init__=__init__, __getitem__=__getitem__)


class _Transform:
    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __call__(self, *sample: Any) -> Any:
        return self._transform(*handed_out(sample))
