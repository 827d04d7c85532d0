"""CIFAR-10 and CIFAR-100, from their binary files.

A row of a file is a byte for each label, then 32 × 32 bytes each of red, green and blue.
"""

from __future__ import annotations

from pathlib import Path

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.data.vision.labelled import LabelledImages, Transform, dataset_folder

_PIXELS = 3 * 32 * 32


def _read(folder: Path, unpacked: str, names: list[str], classes: list[int]) -> tuple[Data, Data]:
    """The images, and a column of labels for each number of `classes`."""
    width, tables = len(classes) + _PIXELS, []
    for name in names:
        path = next((x for x in (folder / name, folder / unpacked / name) if x.is_file()), None)
        if path is None:
            raise FileNotFoundError(
                f"'{folder}' has no {name}. minigluon downloads no datasets; unpack "
                f"cifar-{classes[-1]}-binary.tar.gz there (the binary version, not the Python one)"
            )
        content = onp.fromfile(path, onp.uint8)
        if not content.size or content.size % width:
            raise FormatError(
                f"cannot read '{path}': it has {content.size} bytes; expected rows of {width}"
            )
        tables.append(content.reshape(-1, width))
        if (tables[-1][:, :-_PIXELS] >= classes).any():
            raise FormatError(f"cannot read '{path}': it has labels beyond the dataset's classes")
    rows = onp.concatenate(tables)
    images = rows[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return onp.ascontiguousarray(images), rows[:, :-_PIXELS]


class CIFAR10(LabelledImages):
    """Photographs in 10 classes: uint8 images of shape (32, 32, 3). `root` is as for `MNIST`."""

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: Transform | None = None
    ) -> None:
        names = [f"data_batch_{part}.bin" for part in range(1, 6)] if train else ["test_batch.bin"]
        images, labels = _read(dataset_folder(root, "cifar10"), "cifar-10-batches-bin", names, [10])
        super().__init__(images, labels[:, 0], transform)


class CIFAR100(LabelledImages):
    """As `CIFAR10`, in 20 classes or with `fine_label` in 100."""

    def __init__(
        self,
        root: PathLike | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        folder, name = dataset_folder(root, "cifar100"), "train.bin" if train else "test.bin"
        images, labels = _read(folder, "cifar-100-binary", [name], [20, 100])
        super().__init__(images, labels[:, 1 if fine_label else 0], transform)
