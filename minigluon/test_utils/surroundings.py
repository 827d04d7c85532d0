"""What a test runs in: its device, environment variables and data."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as onp

from minigluon.core import device as devices
from minigluon.core.device import Device, current_device, num_gpus
from minigluon.core.files import PathLike
from minigluon.core.types import Data, Shape
from minigluon.data.vision import MNIST
from minigluon.iterators import DataBatch, DataIter, NDArrayIter
from minigluon.train import downloads
from minigluon.util import setenv

# fmt: off
__all__ = [
    "DummyIter", "default_context", "default_device", "default_dtype", "discard_stderr", "download",
    "environment", "get_mnist", "get_mnist_iterator", "list_gpus", "set_default_context",
    "set_default_device",
]
# fmt: on

default_device = default_context = current_device


def set_default_device(device: Device) -> None:
    """Make a device the default in this thread, as a `with` statement that never ends would."""
    devices.resolve_device(device).__enter__()


set_default_context = set_default_device


def default_dtype() -> type:
    """float32."""
    return onp.float32


def list_gpus() -> list[int]:
    """The numbers of the GPUs that minigluon can use."""
    return list(range(num_gpus()))


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        setenv(name, value)


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """A scope or decorator that sets `(name, value)`, or a dict of variables. None unsets."""
    values = dict(*args) if len(args) == 1 else dict([args])
    before = {name: os.environ.get(name) for name in values}
    try:
        _set_variables(values)
        yield
    finally:
        _set_variables(before)


@contextmanager
def discard_stderr() -> Iterator[None]:
    """A scope in which nothing reaches standard error, from native code either."""
    with open(os.dup(2), "wb") as original, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)


def download(
    url: str,
    fname: PathLike | None = None,
    dirname: PathLike | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """`gluon.utils.download` to the file `fname`, by default the URL's own, in `dirname`."""
    path = Path(dirname or "", fname or url.rpartition("/")[2])
    return downloads.download(url, path, overwrite, retries=retries)


def get_mnist(path: PathLike = "data") -> dict[str, Data]:
    """`train_data`, `train_label`, `test_data` and `test_label`, from MNIST's files in `path`.

    The images are (count, 1, 28, 28), from 0 to 1.
    """
    arrays = {}
    for part in ("train", "test"):
        digits = MNIST(path, train=part == "train")
        arrays[f"{part}_data"] = digits.images.transpose(0, 3, 1, 2).astype("float32") / 255
        arrays[f"{part}_label"] = digits.labels.astype("int8")
    return arrays


def get_mnist_iterator(
    batch_size: int,
    input_shape: Shape,
    num_parts: int = 1,
    part_index: int = 0,
    path: PathLike = "data",
) -> tuple[DataIter, ...]:
    """Iterators over a part of `get_mnist`: one for training, which shuffles, and one for tests."""
    arrays, iterators = get_mnist(path), []
    for part in ("train", "test"):
        images, labels = (
            onp.array_split(arrays[f"{part}_{kind}"], num_parts)[part_index]
            for kind in ("data", "label")
        )
        images = images.reshape(-1, *input_shape)
        iterators.append(NDArrayIter(images, labels, batch_size, part == "train", "discard"))
    return tuple(iterators)


class DummyIter(DataIter):
    """Gives the first batch of another iterator for ever, to time a model without its data."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch: DataBatch = next(real_iter)

    def next(self) -> DataBatch:
        return self.the_batch
