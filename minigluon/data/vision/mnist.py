"""MNIST and Fashion-MNIST, from their four IDX files."""

from __future__ import annotations

import gzip
import math
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.data.dataset import Dataset
from minigluon.formats.reading import reading

# The first 4,000 training and 1,000 test images of Fashion-MNIST; see the LICENSE in it.
SAMPLE_FOLDER = Path(__file__).with_name("fashion_mnist_sample")

_UNSIGNED_BYTES = b"\0\0\x08"


def _read_idx(folder: Path, stem: str, ndim: int) -> Data:
    """An IDX file of bytes, gzipped or not, under either of the names that mirrors give it."""
    names = [f"{stem}{mark}idx{ndim}-ubyte{suffix}" for mark in "-." for suffix in (".gz", "")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise FileNotFoundError(
            f"'{folder}' has no {names[0]}. minigluon downloads no datasets; put the four IDX "
            "files there (Debian has Fashion-MNIST as dataset-fashion-mnist)"
        )
    content = path.read_bytes()
    with reading(path):
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        if not content.startswith(_UNSIGNED_BYTES + bytes([ndim])):
            raise FormatError(
                f"it starts with {content[:4]!r}; expected IDX bytes in {ndim} dimensions"
            )
        shape = struct.unpack_from(f">{ndim}I", content, 4)
        values = onp.frombuffer(content, onp.uint8, offset=4 + 4 * ndim)
        if values.size != math.prod(shape):
            raise FormatError(
                f"it holds {values.size} values; expected {math.prod(shape)} for {shape}"
            )
        return values.reshape(shape)


class MNIST(Dataset):
    """Handwritten digits: uint8 images of shape (28, 28, 1), with int32 labels.

    `root` holds the files; by default it is in `$MXNET_HOME/datasets` or `~/.mxnet/datasets`.
    `transform(image, label)` replaces each sample. `images` and `labels` are all of them, in NumPy.
    """

    _folder: ClassVar[str] = "mnist"

    def __init__(
        self,
        root: PathLike | None = None,
        train: bool = True,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        default = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "datasets", self._folder)
        folder, part = Path(root or default).expanduser(), "train" if train else "t10k"
        self.images = _read_idx(folder, f"{part}-images", 3)[..., None]
        self.labels = _read_idx(folder, f"{part}-labels", 1).astype(onp.int32)
        if len(self.images) != len(self.labels):
            raise FormatError(
                f"'{folder}' has {len(self.images)} {part} images and {len(self.labels)} labels"
            )
        self._transform = transform

    def __getitem__(self, idx: int) -> Any:
        sample = from_values(self.images[idx]), self.labels[idx]
        return self._transform(*sample) if self._transform else sample

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing, in the format of `MNIST`."""

    _folder = "fashion-mnist"
