"""From a list of samples to a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import adopted, from_values, ndarray
from minigluon.core.device import HOST
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError
from minigluon.core.types import Data
from minigluon.ops.checks import expect_at_least

__all__ = ["Append", "AsList", "Group", "Pad", "Stack"]

Batchify: TypeAlias = Callable[[list[Any]], Any]


def _as_numpy(data: Sequence[Any]) -> list[Data]:
    if not len(data):
        raise ArgumentError("cannot make a batch of no samples")
    arrays = [x._read() if isinstance(x, ndarray) else onp.asarray(x) for x in data]
    for sample, array in zip(data, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise DTypeError(
                f"a sample of type {type(sample).__name__} cannot go into an array; use a "
                "batchify_fn such as Group(Stack(), AsList())"
            )
    return arrays


def _batch(values: Data, data: Sequence[Any]) -> ndarray:
    """Make a batch of samples. If they are on a GPU, so is it."""
    is_on_gpu = isinstance(data[0], ndarray) and data[0].device.memory != HOST
    return adopted(values, data[0].device if is_on_gpu else None)


def _fields(data: Sequence[Any], count: int) -> list[list[Any]]:
    for sample in data:
        found = len(sample) if isinstance(sample, tuple | list) else 1
        if found != count:
            raise ShapeError(
                f"a sample has {found} fields; expected {count}. Sequences of varying length "
                "need Pad()"
            )
    return [list(field) for field in zip(*data, strict=True)]


def _named_fields(data: Sequence[Any], keys: Collection[Any]) -> dict[Any, list[Any]]:
    for sample in data:
        if not isinstance(sample, Mapping) or sample.keys() != set(keys):
            found = f"the keys {[*sample]}" if isinstance(sample, Mapping) else "no keys"
            raise ArgumentError(f"a sample has {found}; expected a dict with {[*keys]}")
    return {key: [sample[key] for sample in data] for key in keys}


class Stack:
    """Stacks samples along a new first axis. Tuples and lists give a list, a batch for each field.

    Dicts give a dict of batches, and strings a list of them. `use_shared_mem` has no effect.
    """

    def __init__(self, use_shared_mem: bool = False) -> None:
        pass

    def __call__(self, data: Sequence[Any]) -> Any:
        if len(data) and isinstance(data[0], tuple | list):
            return [self(field) for field in _fields(data, len(data[0]))]
        if len(data) and isinstance(data[0], Mapping):
            return {key: self(field) for key, field in _named_fields(data, data[0]).items()}
        if len(data) and all(isinstance(sample, str | bytes) for sample in data):
            return list(data)
        samples = _as_numpy(data)
        shapes = list(dict.fromkeys(sample.shape for sample in samples))
        if len(shapes) > 1:
            raise ShapeError(
                f"cannot stack samples of shapes {shapes[0]} and {shapes[1]}; resize them, or "
                "use Pad()"
            )
        return _batch(onp.stack(samples), data)


class Pad:
    """Stacks samples after filling each axis up with `val` (0 by default) to the largest size.

    Sizes are rounded up to a multiple of `round_to`. `use_shared_mem` has no effect.
    """

    def __init__(
        self,
        val: float | None = None,
        dtype: Any = None,
        round_to: int | None = None,
        use_shared_mem: bool = False,
    ) -> None:
        self._val, self._dtype, self._step = val or 0, dtype, 1 if round_to is None else round_to
        expect_at_least("round_to", self._step, 1)

    def __call__(self, data: Sequence[Any]) -> ndarray:
        samples = _as_numpy(data)
        ranks = sorted({sample.ndim for sample in samples})
        if len(ranks) > 1:
            raise ShapeError(f"cannot pad samples of {ranks[0]} and of {ranks[1]} dimensions")
        largest = map(max, zip(*(sample.shape for sample in samples), strict=True))
        shape = [size + -size % self._step for size in largest]
        # NumPy makes an empty list float64, which must not turn a batch of tokens into floats.
        dtypes = {sample.dtype for sample in samples if sample.size} or {samples[0].dtype}
        dtype = onp.result_type(*dtypes) if self._dtype is None else onp.dtype(self._dtype)
        if dtype.kind != "f" and onp.array(self._val).astype(dtype) != self._val:
            raise DTypeError(f"a batch of {dtype} cannot hold val={self._val}; give Pad a dtype")
        batch = onp.full((len(samples), *shape), self._val, dtype)
        for row, sample in enumerate(samples):
            corner: tuple[Any, ...] = (row, *map(slice, sample.shape))
            batch[corner] = sample
        return _batch(batch, data)


class Append:
    """A list of arrays, one for each sample; with `expand`, each gets a `batch_axis` of size 1.

    `use_shared_mem` has no effect.
    """

    def __init__(
        self, expand: bool = True, batch_axis: int = 0, use_shared_mem: bool = False
    ) -> None:
        self._axes = (batch_axis,) if expand else ()

    def __call__(self, data: Sequence[Any]) -> list[ndarray]:
        return [from_values(onp.expand_dims(sample, self._axes)) for sample in _as_numpy(data)]


class AsList:
    """The samples as they are, in a list. For text, and whatever else is no array."""

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return list(data)


class Group:
    """A tuple of batches, made by one function for each field of the samples.

    For samples that are dicts, give it a dict of functions, and it makes a dict of batches.
    """

    _keys: list[Any] | None = None

    def __init__(
        self, fn: Batchify | Sequence[Batchify] | Mapping[Any, Batchify], *args: Batchify
    ) -> None:
        if isinstance(fn, Sequence | Mapping) and args:
            raise ArgumentError("give Group its functions in one list or one by one, not both")
        self._keys = list(fn) if isinstance(fn, Mapping) else None
        fn = list(fn.values()) if isinstance(fn, Mapping) else fn
        self._functions = list(fn) if isinstance(fn, Sequence) else [fn, *args]
        for function in self._functions:
            if not callable(function):
                raise ArgumentError(f"Group takes batchify functions, not {function!r}")

    def __call__(self, data: Sequence[Any]) -> Any:
        if self._keys is not None:
            pairs = zip(self._functions, _named_fields(data, self._keys).items(), strict=True)
            return {key: fn(field) for fn, (key, field) in pairs}
        fields = _fields(data, len(self._functions))
        return tuple(fn(field) for fn, field in zip(self._functions, fields, strict=True))
