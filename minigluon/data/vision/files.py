"""Datasets of encoded images, which are decoded when fetched. `flag` is that of `imread`."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from minigluon.core.array import from_values
from minigluon.core.files import PathLike
from minigluon.data.dataset import Dataset
from minigluon.data.records import RecordFileDataset
from minigluon.data.vision.labelled import Transform, transformed
from minigluon.formats.image_lists import image_entries
from minigluon.formats.recordio import unpack
from minigluon.formats.validation import reading
from minigluon.image import imdecode, imread

_EXTENSIONS = (".jpg", ".jpeg", ".png")


def _visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without those that editors and file managers hide in it."""
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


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
            warnings.warn(
                f"left out {len(skipped)} files that are not {', '.join(_EXTENSIONS)}, such as "
                f"'{skipped[0]}'",
                stacklevel=2,
            )
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return transformed(imread(path, self._flag), label, self._transform)

    def __len__(self) -> int:
        return len(self.items)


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
