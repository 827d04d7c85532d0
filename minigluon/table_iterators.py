"""Iterators of `mx.io` over CSV, LIBSVM and IDX files, which they read into memory whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data, as_dtype, as_tuple
from minigluon.formats import idx, libsvm
from minigluon.formats.validation import reading
from minigluon.iterators import DataBatch, MXDataIter, NDArrayIter, RoundingIter


def _table(path: PathLike, shape: Any, dtype: Any) -> Data:
    with open(path, encoding="utf-8-sig") as file, reading(path):
        lines = [line for line in (line.rstrip(", \t\n") for line in file) if line]
        if not lines:
            raise FormatError("it is empty")
        try:
            rows = onp.loadtxt(lines, as_dtype(dtype), delimiter=",", ndmin=2, quotechar='"')
        except ValueError as error:
            raise FormatError(
                f"expected lines of numbers with commas between them: {error}"
            ) from None
        if rows.shape[1] != math.prod(shape := as_tuple(shape)):
            raise FormatError(f"its lines have {rows.shape[1]} numbers, which is no {shape}")
    return rows.reshape(-1, *shape)


class _TableIter(NDArrayIter, RoundingIter):
    def getdata(self) -> Any:
        """The current batch's input by itself, as in MXNet."""
        return super().getdata()[0]

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch([self.getdata()], self.getlabel(), self.getpad(), self.getindex())


class CSVIter(_TableIter):
    """Batches of the lines of a CSV file of numbers. Without `label_csv`, the labels are zeros.

    The last batch is filled up from the start of the next epoch, which with `round_batch` begins
    after those lines. `prefetch_buffer` and `ctx` have no effect.
    """

    def __init__(
        self,
        *,
        data_csv: PathLike,
        data_shape: Any,
        batch_size: int,
        label_csv: PathLike | None = None,
        label_shape: Any = (1,),
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: Any = None,
    ) -> None:
        data = _table(data_csv, data_shape, dtype)
        label = (
            _table(label_csv, label_shape, dtype) if label_csv else onp.zeros(len(data), data.dtype)
        )
        label = label[:, 0] if label.shape[1:] == (1,) else label
        self._begin(round_batch, 0)
        super().__init__(
            {data_name: from_values(data)}, {label_name: from_values(label)}, batch_size
        )


def _part(count: int, part_index: int, num_parts: int) -> Data:
    if not 0 <= part_index < num_parts:
        raise ArgumentError(f"there is no part {part_index} of {num_parts}; they count from 0")
    return onp.arange(count * part_index // num_parts, count * (part_index + 1) // num_parts)


class LibSVMIter(_TableIter):
    """Batches of the lines of a LIBSVM file, as CSR matrices. Columns count from 0.

    The labels start the lines, or are the CSR rows of `label_libsvm`. Only the part at `part_index`
    of `num_parts` is served. The rest is as for `CSVIter`.
    """

    def __init__(
        self,
        *,
        data_libsvm: PathLike,
        data_shape: Any,
        batch_size: int,
        label_libsvm: PathLike | None = None,
        label_shape: Any = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: Any = None,
    ) -> None:
        from minigluon.nd.sparse_array import from_parts  # noqa: PLC0415 (as in `iterators`)

        width, label_width = (math.prod(as_tuple(shape)) for shape in (data_shape, label_shape))
        labels, features = libsvm.read(data_libsvm, width)
        label: Any = labels
        if label_libsvm is not None:
            label = from_parts(libsvm.read(label_libsvm, label_width)[1])
        elif label_width != 1:
            raise ArgumentError(f"label_shape is {label_shape}, which needs a label_libsvm file")
        if len(label) != len(labels):
            raise FormatError(f"there are {len(labels)} samples and {len(label)} labels")
        rows = _part(len(labels), part_index, num_parts)
        self._begin(round_batch, 0)
        data = {data_name: from_parts(features.rows(rows))}
        super().__init__(data, {label_name: label[rows]}, batch_size)


class MNISTIter(NDArrayIter, MXDataIter):
    """Batches of MNIST's images as pixels / 256, of shape (1, 28, 28) or `flat`.

    The part at `part_index` of `num_parts` is shuffled once, by `seed`, and a short last batch is
    dropped. `input_shape`, `data_shape`, `silent`, `prefetch_buffer` and `ctx` have no effect.
    """

    def __init__(
        self,
        *,
        image: PathLike = "./train-images-idx3-ubyte",
        label: PathLike = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        input_shape: Any = None,
        data_shape: Any = None,
        silent: bool = False,
        prefetch_buffer: int = 4,
        ctx: Any = None,
    ) -> None:
        images, labels = idx.read(image, 3), idx.read(label, 1)
        if len(images) != len(labels):
            raise FormatError(f"there are {len(images)} images and {len(labels)} labels")
        rows = _part(len(images), part_index, num_parts)
        if shuffle:
            onp.random.default_rng(seed).shuffle(rows)
        pixels = images[rows].reshape(len(rows), -1) if flat else images[rows, None]
        data = {data_name: pixels / onp.float32(256)}
        super().__init__(data, {label_name: labels[rows]}, batch_size, last_batch_handle="discard")
