"""The batches and iterators that `mx.io` offers and `mx.image` builds on."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.arguments import listed
from minigluon.core.array import from_values, ndarray
from minigluon.core.errors import ArgumentError, MXNetError, check_choice
from minigluon.core.types import Data, Shape
from minigluon.ops.checks import expect_at_least


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """An input's name and shape, as a pair that also has a `dtype` and a `layout`."""

    dtype: Any
    layout: str

    def __new__(
        cls, name: str, shape: Shape, dtype: Any = onp.float32, layout: str = "NCHW"
    ) -> DataDesc:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of "N" in a layout: -1 if it has none, and 0 for no layout."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Any, types: Any) -> list[DataDesc]:
        """Descriptions from (name, shape) pairs and, unless None, (name, dtype) pairs."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        return [DataDesc(name, shape, dict(types)[name]) for name, shape in shapes]


@dataclass(eq=False)
class DataBatch:
    """Lists of input and label arrays. The last `pad` samples only fill the batch up."""

    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        for name, arrays in (("data", self.data), ("label", self.label)):
            if not isinstance(arrays, list | tuple | None):
                raise ArgumentError(f"{name} is {type(arrays).__name__}; expected a list of arrays")

    def __str__(self) -> str:
        data, label = (
            [x.shape for x in arrays] if arrays else None for arrays in (self.data, self.label)
        )
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators over `DataBatch`es, which need a `reset` after each epoch.

    A subclass defines `next`, or `iter_next` and the `get` methods.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> DataIter:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """The next batch; raises StopIteration after the last."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Begin another epoch."""

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        raise NotImplementedError(f"{type(self).__name__} must define next or iter_next")

    def getdata(self) -> Any:
        """The current batch's inputs."""

    def getlabel(self) -> Any:
        """The current batch's labels, if it has any."""

    def getpad(self) -> Any:
        """How many samples fill the current batch up, if that is known."""

    def getindex(self) -> Any:
        """The numbers of the current batch's samples, if those are known."""


class MXDataIter(DataIter):
    """The base of the iterators that are native code in MXNet, such as `ImageRecordIter`."""


class SampleIter(DataIter):
    """The order in which `num_data` samples fill batches.

    A short last batch is filled up from the start ("pad"), dropped ("discard") or begins the next
    epoch ("roll_over"); the `pad` of that first batch counts the samples carried over.
    """

    def __init__(
        self, num_data: int, batch_size: int, shuffle: bool, last_batch_handle: str
    ) -> None:
        super().__init__(operator.index(batch_size))
        expect_at_least("batch_size", self.batch_size, 1)
        check_choice("last_batch_handle", last_batch_handle, "pad", "discard", "roll_over")
        self.num_data, self.shuffle, self.last_batch_handle = num_data, shuffle, last_batch_handle
        self.hard_reset()

    def hard_reset(self) -> None:
        """Begin another epoch, without the samples that rolled over."""
        self._left_over: Data = onp.arange(0)
        self.reset()

    def _epoch(self) -> Data:
        order: Data = onp.arange(self.num_data)
        if self.shuffle:
            random.generator(random.next_key()).shuffle(order)
        return order

    def reset(self) -> None:
        order, self._carried = self._epoch(), len(self._left_over)
        self._order = onp.concatenate([self._left_over, order])
        self._left_over, self._start = order[:0], -self.batch_size

    def iter_next(self) -> bool:
        self._start += self.batch_size
        rest = self._order[self._start :]
        if 0 < len(rest) < self.batch_size and self.last_batch_handle == "roll_over":
            self._left_over = rest
        return len(rest) >= (1 if self.last_batch_handle == "pad" else self.batch_size)

    def _rows(self) -> Data:
        """The numbers of the current batch's samples."""
        if not 0 <= self._start < len(self._order):
            raise MXNetError("there is no current batch; call iter_next(), or reset() first")
        return self._order.take(onp.arange(self.batch_size) + self._start, mode="wrap")

    def getpad(self) -> int:
        missing = max(0, self._start + self.batch_size - len(self._order))
        return missing or (self._carried if self._start == 0 else 0)


class RoundingIter(SampleIter, MXDataIter):
    """The order of MXNet's native iterators. Call `_begin` before any other constructor.

    The last batch is filled up from the start of the next epoch, which with `round_batch` begins
    after those samples. `seed` fixes the shuffled order.
    """

    def _begin(self, round_batch: bool, seed: int) -> None:
        self._round_batch, self._served, self._rng = round_batch, 0, onp.random.default_rng(seed)
        self._next_order: Data = onp.arange(0)

    def iter_next(self) -> bool:
        found = super().iter_next()
        if found and self._round_batch:
            self._served = self.getpad() % self.num_data
        return found

    def _rows(self) -> Data:
        rows = super()._rows()
        if pad := self.getpad():
            rows[-pad:] = onp.resize(self._next_order, pad)
        return rows

    def _new_order(self) -> Data:
        return self._rng.permutation(self.num_data) if self.shuffle else onp.arange(self.num_data)

    def _epoch(self) -> Data:
        """The next epoch's order is drawn ahead, because its start fills this one's last batch."""
        order = self._next_order if self._next_order.size else self._new_order()
        served, self._served, self._next_order = self._served, 0, self._new_order()
        return order[served:]


def _named(arrays: Any, default_name: str) -> list[tuple[str, Data]]:
    """Names and NumPy arrays; a dict's in order of name. NumPy's own become float32."""
    if isinstance(arrays, Mapping):
        pairs = [(name, arrays[name]) for name in sorted(arrays)]
    else:
        items = [] if arrays is None else listed(arrays)
        names = [f"_{number}_{default_name}" for number in range(len(items))]
        pairs = list(zip([default_name] if len(items) == 1 else names, items, strict=True))
    return [(name, _held(array)) for name, array in pairs]


def _held(array: Any) -> Any:
    """A copy in NumPy; or of a CSR matrix, ours or SciPy's, one that is still sparse."""
    if hasattr(array, "tocsr") or getattr(array, "stype", None) == "csr":
        from minigluon.nd import sparse  # noqa: PLC0415 (`gluon.data` loads without `nd`)

        return sparse.array(array)
    return array.asnumpy() if hasattr(array, "asnumpy") else onp.asarray(array, onp.float32)


class NDArrayIter(SampleIter):
    """Batches of arrays in memory. `data` and `label` are an array, or a list or dict of them.

    `last_batch_handle` is as `SampleIter` describes. `layout` only goes into `provide_data`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        self.layout = layout
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        shapes = {name: array.shape for name, array in self.data + self.label}
        lengths = {array.shape[:1] for _, array in self.data + self.label}
        if not self.data or len(lengths) > 1 or () in lengths:
            raise ArgumentError(f"expected data and labels of one length; got the shapes {shapes}")
        super().__init__(len(self.data[0][1]), batch_size, shuffle, last_batch_handle)

    @property
    def provide_data(self) -> list[DataDesc]:
        """The name, shape and dtype of each input in a batch."""
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The name, shape and dtype of each label in a batch."""
        return self._describe(self.label)

    def _describe(self, arrays: Sequence[tuple[str, Data]]) -> list[DataDesc]:
        layout = self.layout if arrays is self.data else "NCHW"
        return [
            DataDesc(name, (self.batch_size, *x.shape[1:]), onp.dtype(x.dtype).type, layout)
            for name, x in arrays
        ]

    def _current(self, arrays: Sequence[tuple[str, Data]]) -> list[Any]:
        rows = self._rows()
        batches = (array[rows] for _, array in arrays)
        return [x if isinstance(x, ndarray) else from_values(x).as_nd_ndarray() for x in batches]

    def getdata(self) -> list[Any]:
        return self._current(self.data)

    def getlabel(self) -> list[Any]:
        return self._current(self.label)
