"""`ImageIter`: batches of images that are read, decoded and augmented as they are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as onp

from minigluon.core.array import from_values, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.files import PathLike
from minigluon.core.types import Data, Shape, as_dtype
from minigluon.formats import image_lists, recordio
from minigluon.formats.validation import reading
from minigluon.image import functions
from minigluon.image.augmenters import CreateAugmenter, SequentialAug
from minigluon.iterators import DataDesc, SampleIter


def _offsets(path: PathLike, index: PathLike | None) -> list[int]:
    """Where the records start. Without an index, that takes one pass over the file."""
    if index:
        return [offset for _, offset in recordio.read_index(index, path, str)]
    offsets = [0]
    while found := recordio.read_record(path, offsets[-1]):
        offsets.append(found[1])
    return offsets[:-1]


class ImageIter(SampleIter):
    """Batches of shape (batch_size, *data_shape), where that is (channels, height, width).

    The images come from a RecordIO file, with or without its index; or from files below
    `path_root`, listed in the .lst file `path_imglist` or as `[label, ..., path]` in `imglist`.
    They are split in `num_parts` equal parts, of which it serves the one at `part_index`.
    `aug_list` is by default `CreateAugmenter(data_shape, **kwargs)`. `dtype` is the labels'.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Shape,
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        if sum(bool(source) for source in (path_imgrec, path_imglist, imglist)) != 1:
            raise ArgumentError("give exactly one of path_imgrec, path_imglist and imglist")
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise ArgumentError(f"data_shape is {data_shape}; expected (1 or 3, height, width)")
        if aug_list is not None and kwargs:
            raise ArgumentError(f"aug_list replaces the options {', '.join(kwargs)}; give only one")
        if not 0 <= part_index < num_parts:
            raise ArgumentError(f"there is no part {part_index} of {num_parts}; they count from 0")
        self.data_shape, self.label_width = tuple(data_shape), label_width
        self.auglist = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.path_root, self._records = path_root, path_imgrec and Path(path_imgrec).absolute()
        if path_imgrec:
            entries: list[Any] = _offsets(path_imgrec, path_imgidx)
        else:
            entries = image_lists.image_entries(path_imglist or imglist)
        self._entries = self._part(entries, part_index, num_parts)
        labels = (batch_size, label_width)[: 1 + (label_width > 1)]
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, labels, as_dtype(dtype).type)]
        super().__init__(len(self._entries), batch_size, shuffle, last_batch_handle)

    def _part(self, entries: list[Any], index: int, count: int) -> list[Any]:
        size = len(entries) // count
        return entries[index * size : (index + 1) * size]

    def read_image(self, fname: PathLike) -> bytes:
        """The content of a listed file."""
        return Path(self.path_root or ".", fname).read_bytes()

    def imdecode(self, s: bytes) -> Any:
        """The image in the content of a file."""
        return functions.imdecode(s, int(self.data_shape[0] == 3)).as_nd_ndarray()

    def augmentation_transform(self, data: ndarray) -> Any:
        """The image after all augmenters."""
        return SequentialAug(self.auglist)(data)

    def postprocess_data(self, datum: ndarray) -> Any:
        """The augmented image, with its channels first."""
        return datum.transpose((2, 0, 1))

    def _name(self, entry: Any) -> Any:
        return f"{self._records}, record at byte {entry}" if self._records else entry[0]

    def _record(self, entry: Any) -> tuple[bytes, Data]:
        """The content of an image's file, and its label."""
        if not self._records:
            return self.read_image(entry[0]), entry[1]
        header, content = recordio.unpack(recordio.read_indexed_record(self._records, entry)[0])
        return content, onp.ravel(header.label)

    def _decoded(self, entry: Any) -> tuple[Any, Data]:
        with reading(self._name(entry)):
            content, label = self._record(entry)
            return self.imdecode(content), label

    def _sample(self, entry: Any) -> tuple[Data, Data]:
        name, (image, label) = self._name(entry), self._decoded(entry)
        pixels = self.postprocess_data(self.augmentation_transform(image)).asnumpy()
        if (pixels.shape, len(label)) != (self.data_shape, self.label_width):
            raise ShapeError(
                f"'{name}' gives shape {pixels.shape} and {len(label)} labels; expected the "
                f"data_shape {self.data_shape} and the label_width {self.label_width}"
            )
        return pixels, label

    def iter_next(self) -> bool:
        self._loaded: list[Any] = []
        return super().iter_next()

    def _batch(self) -> list[Any]:
        """The images and the labels, read once for each batch."""
        rows = self._rows()
        if not self._loaded:
            columns = zip(*(self._sample(self._entries[row]) for row in rows), strict=True)
            self._loaded = [
                from_values(onp.reshape(column, desc.shape), desc.dtype).as_nd_ndarray()
                for column, desc in zip(
                    columns, self.provide_data + self.provide_label, strict=True
                )
            ]
        return self._loaded

    def getdata(self) -> list[Any]:
        return self._batch()[:1]

    def getlabel(self) -> list[Any]:
        return self._batch()[1:]
