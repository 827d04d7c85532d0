"""What the datasets that are held in memory have in common."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.files import PathLike, mxnet_folder
from minigluon.core.types import Data
from minigluon.data.dataset import Dataset

Transform: TypeAlias = Callable[[Any, Any], Any]


def dataset_folder(root: PathLike | None, name: str) -> Path:
    """`root`, or where MXNet keeps the dataset of this name."""
    return mxnet_folder(root, "datasets", name)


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
