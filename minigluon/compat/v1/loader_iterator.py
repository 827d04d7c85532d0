"""`mx.contrib.io`: a `DataLoader` as an iterator for `Module`."""

from __future__ import annotations

from typing import Any

from minigluon import nd
from minigluon.io import DataBatch, DataDesc, DataIter

__all__ = ["DataLoaderIter"]


class DataLoaderIter(DataIter):
    """The (data, label) batches of a loader, as `dtype`. A short one is filled up with zeros."""

    def __init__(
        self,
        loader: Any,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def next(self) -> DataBatch:
        arrays = next(self._batches)
        data, label = (nd.zeros((self.batch_size, *x.shape[1:]), dtype=self.dtype) for x in arrays)
        count = len(arrays[0])
        data[:count], label[:count] = arrays
        return DataBatch([data], [label], self.batch_size - count)
