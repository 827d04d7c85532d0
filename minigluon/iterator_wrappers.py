"""Iterators of `mx.io` that pass on the batches of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError
from minigluon.iterators import DataBatch, DataDesc, DataIter


class _Wrapper(DataIter):
    current_batch: Any = None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        batch: DataBatch = self.current_batch
        return batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> Any:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index


class ResizeIter(_Wrapper):
    """Epochs of `size` batches of `data_iter`, which starts again whenever it ends.

    Without `reset_internal`, each epoch goes on where the last one has stopped.
    """

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal = data_iter, size, reset_internal
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        self.default_bucket_key = getattr(data_iter, "default_bucket_key", None)
        self.cur = 0

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur >= self.size:
            return False
        if (batch := _next_of(self.data_iter)) is None:
            self.data_iter.reset()
            batch = self.data_iter.next()
        self.cur, self.current_batch = self.cur + 1, batch
        return True


def _next_of(iterator: Any) -> Any:
    try:
        return iterator.next()
    except StopIteration:
        return None


class PrefetchingIter(_Wrapper):
    """Has a thread read one batch ahead. Of several `iters`, it joins the arrays of each batch.

    `rename_data` and `rename_label` hold, for each iterator, a dict from its names to new ones.
    """

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters, self.rename_data, self.rename_label = listed(iters), rename_data, rename_label
        if not self.iters:
            raise ArgumentError("PrefetchingIter needs at least one iterator")
        first = self.provide_data[0]
        super().__init__(first[1][max(DataDesc.get_batch_axis(getattr(first, "layout", None)), 0)])
        self._threads = ThreadPoolExecutor(len(self.iters), "minigluon-prefetch")
        self._read_ahead()

    def _read_ahead(self) -> None:
        self._coming = [self._threads.submit(_next_of, each) for each in self.iters]

    def _described(self, role: str, renamings: Sequence[Mapping[str, str]] | None) -> list[Any]:
        lists = [getattr(each, role) or () for each in self.iters]
        if renamings is None:
            return [desc for descs in lists for desc in descs]
        return [
            DataDesc(names[desc[0]], desc[1], getattr(desc, "dtype", "float32"))
            for names, descs in zip(renamings, lists, strict=True)
            for desc in descs
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        """The inputs of all iterators."""
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The labels of all iterators."""
        return self._described("provide_label", self.rename_label)

    def reset(self) -> None:
        wait(self._coming)
        for each in self.iters:
            each.reset()
        self._read_ahead()

    def iter_next(self) -> bool:
        batches = [future.result() for future in self._coming]
        if all(batch is None for batch in batches):
            return False
        if any(batch is None or batch.pad != batches[0].pad for batch in batches):
            raise ArgumentError("the iterators of a PrefetchingIter differ in their lengths")
        self.current_batch = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label or ()],
            batches[0].pad,
            batches[0].index,
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )
        self._read_ahead()
        return True
