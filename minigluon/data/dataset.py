"""Datasets: anything with a length whose samples can be fetched by number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.array import from_values, ndarray, wrap
from minigluon.core.errors import ArgumentError
from minigluon.core.files import PathLike
from minigluon.data.sampler import FilterSampler
from minigluon.formats.recordio import read_index, read_indexed_record

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset", "random_split"]


class Dataset:
    """The base of datasets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        """The bytes and the flag that fetching a sample will give `imdecode`, if that is known."""
        return None

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """The samples that a sampler chooses, in its order."""
        return _Subset(self, list(sampler))

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> Dataset:
        """At most the first `count` samples; all of them for None."""
        if count is not None and count < 0:
            raise ArgumentError(f"cannot take {count} samples")
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive parts, whose lengths differ by one at most."""
        if not 0 <= index < num_shards:
            raise ArgumentError(f"there is no shard {index} among {num_shards}")
        return self.sample(onp.array_split(onp.arange(len(self)), num_shards)[index].tolist())

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """`fn(*sample)` for each sample: when it is fetched, or without `lazy` now, once."""
        mapped = _Mapped(self, fn)
        return mapped if lazy else SimpleDataset(list(mapped))

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """As `transform`, for the first field of each sample alone."""
        return self.transform(OnFirst(fn), lazy)


class SimpleDataset(Dataset):
    """A list or an array as a dataset."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: int) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


def random_split(dataset: Any, lengths: Sequence[float], seed: int | None = None) -> list[Dataset]:
    """Deal the samples at random into parts of these lengths, or of these fractions of all.

    `seed` fixes the split, and without it `mx.random.seed` does.
    """
    total, given = len(dataset), onp.asarray(lengths)
    whole = 1 if given.dtype.kind == "f" else total
    if given.ndim != 1 or (given < 0).any() or not math.isclose(given.sum(), whole, rel_tol=1e-12):
        raise ArgumentError(
            f"the lengths are {lengths}; expected integers that sum to {total}, "
            "or fractions that sum to 1"
        )
    ends = onp.rint(given.cumsum() * (total if given.dtype.kind == "f" else 1)).astype(int)
    generator = (
        random.generator(random.next_key()) if seed is None else onp.random.default_rng(seed)
    )
    source = dataset if isinstance(dataset, Dataset) else SimpleDataset(dataset)
    return [source.sample(x.tolist()) for x in onp.split(generator.permutation(total), ends[:-1])]


def _indexable(column: Any) -> Any:
    """Return an array's NumPy memory, or if it lies on a GPU, a plain array without history."""
    if not isinstance(column, ndarray):
        return column
    return column._data if isinstance(column._data, onp.ndarray) else wrap(column._data)


class ArrayDataset(Dataset):
    """Sample i is the i-th item of each sequence; a tuple if there are several."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(column) for column in args]
        if len(set(lengths)) != 1:
            raise ArgumentError(f"expected sequences of one length; got the lengths {lengths}")
        self._columns = args

    def __getitem__(self, idx: int) -> Any:
        fields = tuple([column[idx] for column in self._columns])
        return fields if len(fields) > 1 else fields[0]

    def __len__(self) -> int:
        return len(self._columns[0])

    def _stacked(self, indices: Sequence[int]) -> Any:
        """What stacking these samples would give, in one step; None if that cannot be done."""
        plain = type(self).__getitem__ is ArrayDataset.__getitem__
        arrays = [*map(_indexable, self._columns)]
        kinds = onp.ndarray, ndarray
        if not (plain and all(isinstance(x, kinds) and x.dtype.kind in "biuf" for x in arrays)):
            return None
        rows = [operator.index(index) for index in indices]
        fields = [x[rows] if isinstance(x, ndarray) else from_values(x[rows]) for x in arrays]
        return fields if len(fields) > 1 else fields[0]


def applied(fn: Callable[..., Any], sample: Any) -> Any:
    """Transform a sample. The fields of a tuple are separate arguments."""
    return fn(*sample) if isinstance(sample, tuple) else fn(sample)


class _Mapped(Dataset):
    def __init__(self, source: Dataset, fn: Callable[..., Any]) -> None:
        self._source, self._fn = source, fn

    def __getitem__(self, idx: int) -> Any:
        return applied(self._fn, self._source[idx])

    def __len__(self) -> int:
        return len(self._source)

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        return self._source._encoded(idx)


class _Subset(Dataset):
    def __init__(self, source: Dataset, chosen: list[int]) -> None:
        self._source, self._chosen = source, chosen

    def __getitem__(self, idx: int) -> Any:
        return self._source[self._chosen[idx]]

    def __len__(self) -> int:
        return len(self._chosen)

    def _encoded(self, idx: int) -> tuple[bytes, int] | None:
        return self._source._encoded(self._chosen[idx])


class OnFirst:
    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self._fn(first), *rest) if rest else self._fn(first)


class RecordFileDataset(Dataset):
    """The records of NAME.rec as bytes, in the order in which NAME.idx lists them."""

    def __init__(self, filename: PathLike) -> None:
        self.filename = Path(filename).expanduser().absolute()
        self.idx_file = self.filename.with_suffix(".idx")
        for path in (self.filename, self.idx_file):
            if not path.is_file():
                raise FileNotFoundError(
                    f"'{path.parent}' has no {path.name}; put {self.filename.name} and "
                    f"{self.idx_file.name} there, as recordio.MXIndexedRecordIO writes them"
                )
        self._offsets = [offset for _, offset in read_index(self.idx_file, self.filename, str)]

    def __getitem__(self, idx: int) -> Any:
        return read_indexed_record(self.filename, self._offsets[idx])[0]

    def __len__(self) -> int:
        return len(self._offsets)
