"""MNIST and Fashion-MNIST, from their four IDX files."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path
from typing import ClassVar

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.data.vision.labelled import LabelledImages, Transform, dataset_folder
from minigluon.formats.validation import reading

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


class MNIST(LabelledImages):
    """Handwritten digits: uint8 images of shape (28, 28, 1), with int32 labels.

    `root` holds the files; by default it is in `$MXNET_HOME/datasets` or `~/.mxnet/datasets`.
    """

    _folder: ClassVar[str] = "mnist"

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: Transform | None = None
    ) -> None:
        folder, part = dataset_folder(root, self._folder), "train" if train else "t10k"
        images = _read_idx(folder, f"{part}-images", 3)
        labels = _read_idx(folder, f"{part}-labels", 1)
        if len(images) != len(labels):
            raise FormatError(
                f"'{folder}' has {len(images)} {part} images and {len(labels)} labels"
            )
        super().__init__(images[..., None], labels, transform)


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing, in the format of `MNIST`."""

    _folder = "fashion-mnist"
