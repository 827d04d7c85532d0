"""A `DataLoader` as an iterator of `mx.io`."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon import nd
from minigluon.iterators import DataDesc, DataIter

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

    def iter_next(self) -> bool:
        self._batch: Any = next(self._batches, None)
        return self._batch is not None

    def _filled(self, array: Any) -> list[Any]:
        widths = [(0, self.getpad()), *[(0, 0)] * (array.ndim - 1)]
        return [nd.array(onp.pad(array.asnumpy(), widths), dtype=self.dtype)]

    def getdata(self) -> list[Any]:
        return self._filled(self._batch[0])

    def getlabel(self) -> list[Any]:
        return self._filled(self._batch[1])

    def getpad(self) -> int:
        return self.batch_size - len(self._batch[0])
