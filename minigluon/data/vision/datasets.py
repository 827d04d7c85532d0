"""Image datasets, from local files."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike, is_clutter, mxnet_folder
from minigluon.core.types import Data
from minigluon.data.dataset import Dataset, RecordFileDataset
from minigluon.formats import idx
from minigluon.formats.image_lists import image_entries
from minigluon.formats.recordio import unpack
from minigluon.formats.validation import reading
from minigluon.graph.source import warn
from minigluon.image import imdecode, imread

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "SAMPLE_FOLDER",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
]

# The first 4,000 training and 1,000 test images of Fashion-MNIST; see the LICENSE in it.
SAMPLE_FOLDER = Path(__file__).with_name("fashion_mnist_sample")

_PIXELS = 3 * 32 * 32  # of a CIFAR image
_EXTENSIONS = (".jpg", ".jpeg", ".png")

Transform: TypeAlias = Callable[[Any, Any], Any]


def transformed(image: Any, label: Any, transform: Transform | None) -> Any:
    """A sample of a dataset that takes a `transform`."""
    return (image, label) if transform is None else transform(image, label)


class LabelledImages(Dataset):
    """Pairs of an image and an int32 label; `transform(image, label)` replaces each.

    `images` and `labels` are all of them, in NumPy.
    """

    def __init__(self, images: Data, labels: Data, transform: Transform | None) -> None:
        self.images, self.labels, self._transform = images, labels.astype(onp.int32), transform

    def __getitem__(self, idx: int) -> Any:
        return transformed(from_values(self.images[idx]), self.labels[idx], self._transform)

    def __len__(self) -> int:
        return len(self.labels)


def _read_idx(folder: Path, stem: str, ndim: int) -> Data:
    """An IDX file of bytes, gzipped or not, under either of the names that mirrors give it."""
    names = [f"{stem}{mark}idx{ndim}-ubyte{suffix}" for mark in "-." for suffix in (".gz", "")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise FileNotFoundError(
            f"'{folder}' has no {names[0]}. minigluon downloads no datasets; put the four IDX "
            "files there (Debian has Fashion-MNIST as dataset-fashion-mnist)"
        )
    return idx.read(path, ndim)


class MNIST(LabelledImages):
    """Handwritten digits: uint8 images of shape (28, 28, 1), with int32 labels.

    `root` holds the files; by default it is in `$MXNET_HOME/datasets` or `~/.mxnet/datasets`.
    """

    _folder: ClassVar[str] = "mnist"

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: Transform | None = None
    ) -> None:
        folder, part = mxnet_folder(root, "datasets", self._folder), "train" if train else "t10k"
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


def _read_cifar(
    folder: Path, unpacked: str, names: list[str], classes: list[int]
) -> tuple[Data, Data]:
    """The images, and a column of labels for each number of `classes`.

    A row of a file is a byte for each label, then 32 × 32 bytes each of red, green and blue.
    """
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
        folder = mxnet_folder(root, "datasets", "cifar10")
        images, labels = _read_cifar(folder, "cifar-10-batches-bin", names, [10])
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
        folder = mxnet_folder(root, "datasets", "cifar100")
        name = "train.bin" if train else "test.bin"
        images, labels = _read_cifar(folder, "cifar-100-binary", [name], [20, 100])
        super().__init__(images, labels[:, 1 if fine_label else 0], transform)


# Datasets of encoded images, which are decoded when fetched. `flag` is that of `imread`.


def _content(path: Path) -> bytes:
    """The bytes of a plain file. Those of a pipe can be read only once."""
    return path.read_bytes() if path.is_file() else b""


def _visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without those that editors and file managers hide in it."""
    return [folder / name for name in sorted(os.listdir(folder)) if not is_clutter(name)]


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in `root/CLASS/`, labelled with the number of their class.

    `synsets` lists the classes in order of name, and `items` each path with its label.
    `transform(image, label)` replaces each sample.
    """

    def __init__(self, root: PathLike, flag: int = 1, transform: Transform | None = None) -> None:
        folder = Path(root).expanduser()
        classes = [path for path in _visible(folder) if path.is_dir()] if folder.is_dir() else []
        if not classes:
            raise FileNotFoundError(
                f"there are no folders in '{folder}'; put each class's images in one of its own, "
                f"such as '{folder / 'cat' / '1.jpg'}'"
            )
        self.synsets = [path.name for path in classes]
        self.items: list[tuple[str, int]] = []
        skipped = []
        for label, place in enumerate(classes):
            for path in _visible(place):
                if path.suffix.lower() in _EXTENSIONS:
                    self.items.append((str(path), label))
                else:
                    skipped.append(path)
        if skipped:
            warn(
                f"left out {len(skipped)} files that are not {', '.join(_EXTENSIONS)}, such as "
                f"'{skipped[0]}'"
            )
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return transformed(imread(path, self._flag), label, self._transform)

    def __len__(self) -> int:
        return len(self.items)

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        return _content(Path(self.items[idx][0])), self._flag


class ImageListDataset(Dataset):
    """Listed images, each with a float32 vector of labels. All paths start from `root`.

    `imglist` is a list of `[label, ..., path]` or `[[label, ...], path]`, or the name of a .lst
    file with a line `number TAB label TAB ... TAB path` for each image.
    """

    def __init__(self, root: PathLike = ".", imglist: Any = None, flag: int = 1) -> None:
        self._root, self._flag = Path(root).expanduser(), flag
        is_file = isinstance(imglist, str | os.PathLike)
        self._entries = image_entries(self._root / imglist if is_file else imglist)

    def __getitem__(self, idx: int) -> Any:
        path, labels = self._entries[idx]
        return imread(self._root / path, self._flag), from_values(labels)

    def __len__(self) -> int:
        return len(self._entries)

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        return _content(self._root / self._entries[idx][0]), self._flag


class ImageRecordDataset(RecordFileDataset):
    """The images and labels that `recordio.pack_img` put in a RecordIO file, in the order RGB.

    `transform(image, label)` replaces each sample.
    """

    def __init__(
        self, filename: PathLike, flag: int = 1, transform: Transform | None = None
    ) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        record = super().__getitem__(idx)
        with reading(f"{self.filename}, record {idx}"):
            header, content = unpack(record)
            image = imdecode(content, self._flag)
        return transformed(image, header.label, self._transform)

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        return bytes(unpack(super().__getitem__(idx))[1]), self._flag
