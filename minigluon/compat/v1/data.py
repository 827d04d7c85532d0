"""Data sets, loaders and utilities that hand out the kind of array that 1.x code expects."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from minigluon import data
from minigluon.compat.v1.adapters import subclass
from minigluon.compat.v1.mode import handed_out, handing_out
from minigluon.core.errors import UnsupportedError
from minigluon.data.batchify import Stack

__all__ = ["DataLoader", "_MultiWorkerIter", "default_batchify_fn", "default_mp_batchify_fn"]


class DataLoader(data.DataLoader):
    """As in 2.0. `auto_reload` has no effect: the workers always start with each pass."""

    def __init__(self, *args: Any, auto_reload: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return map(handed_out, super().__iter__())


def default_batchify_fn(data: Any) -> Any:
    """Stack each field of the samples."""
    return handed_out(Stack()(data))


default_mp_batchify_fn = default_batchify_fn


class _MultiWorkerIter:
    """A private class of MXNet's loader. Packages subclass it, so it must be there to import."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError("this loader drives MXNet's own workers; pass num_workers=0")


@functools.cache
def dataset_class(cls: Any) -> type:
    """The subclass of an image data set whose images, also for its `transform`, are handed out."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        cls.__init__(self, *args, **kwargs)
        if self._transform is not None:
            self._transform = _Transform(self._transform)

    return subclass(cls, (), __init__=__init__, __getitem__=handing_out(cls.__getitem__))


class _Transform:
    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __call__(self, *sample: Any) -> Any:
        return self._transform(*handed_out(sample))
