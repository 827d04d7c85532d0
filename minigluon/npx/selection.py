"""Selecting elements: by index, by rank, and by the lengths of sequences."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.types import as_dtype
from minigluon.npx.faces import into, one_or_list, optional_input, takes_out
from minigluon.ops import sort

__all__ = [
    "dynamic_slice",
    "dynamic_update_slice",
    "gather_nd",
    "index_add",
    "index_update",
    "nonzero",
    "one_hot",
    "pick",
    "sequence_last",
    "sequence_mask",
    "sequence_reverse",
    "topk",
]


def pick(
    data: ndarray, index: ndarray, axis: int = -1, mode: str = "clip", keepdims: bool = False
) -> ndarray:
    """One element of each row along `axis`. An index out of range will "clip" or "wrap"."""
    return call("pick", data, index, axis=axis, mode=mode, keepdims=keepdims)


def one_hot(
    data: ndarray, depth: int, on_value: float = 1.0, off_value: float = 0.0, dtype: Any = "float32"
) -> ndarray:
    """A new last axis of `depth` values, which are `on_value` at each index."""
    values = {"on_value": on_value, "off_value": off_value}
    return call("one_hot", data, depth=as_attribute(depth), dtype=as_dtype(dtype).name, **values)


def topk(
    data: ndarray,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
) -> Any:
    """The `k` largest elements along an axis, or with `is_ascend` the smallest; all if `k` < 1.

    `ret_typ` asks for their "indices" (of `dtype`), their "value", "both" as [values, indices],
    or a "mask" with ones in their places. Ties keep their order, and NaN comes last.
    """
    options = {"ret_typ": ret_typ, "is_ascend": bool(is_ascend), "dtype": as_dtype(dtype).name}
    return one_or_list(sort.topk(data, axis=as_attribute(axis), k=as_attribute(k), **options))


@takes_out
def gather_nd(
    data: ndarray, indices: ndarray, *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """data[indices[0], indices[1], ...]"""
    return into(out, call("gather_nd", data, indices))


def index_add(a: ndarray, ind: ndarray, val: ndarray) -> ndarray:
    """A copy of `a` with `val` added at [ind[0], ind[1], ...], as often as a position is listed."""
    return call("index_add", a, ind, val)


def index_update(a: ndarray, ind: ndarray, val: ndarray) -> ndarray:
    """A copy of `a` with `val` assigned at [ind[0], ind[1], ...]."""
    return call("index_update", a, ind, val)


def dynamic_slice(x: ndarray, start: ndarray | int, size: int, axis: int = 0) -> ndarray:
    """A copy of x[start : start + size] along an axis, where `start` may be an integer array.

    A slice that would come out shorter than `size` raises an `IndexError`.
    """
    options = {"axis": as_attribute(axis), "size": as_attribute(size)}
    return call("dynamic_slice", x, ndarray._positions(start), **options)


def dynamic_update_slice(
    x: ndarray, values: ndarray, start: ndarray | int, axis: int = 0
) -> ndarray:
    """A copy of `x` with `values` from `start` on, along an axis. See `dynamic_slice`.

    A graph writes into `x` itself if nothing needs the old values, as with a loop's state.
    """
    start = ndarray._positions(start)
    return call("dynamic_update_slice", x, values, start, axis=as_attribute(axis))


def nonzero(a: ndarray) -> ndarray:
    """A row of coordinates for each element that is not 0."""
    return call("argwhere", a)


def _of_sequences(
    name: str, data: ndarray, lengths: ndarray | None, use_lengths: bool, **attrs: Any
) -> ndarray:
    given = optional_input("sequence_length", lengths, "use_sequence_length", use_lengths)
    return call(name, data, *given, use_sequence_length=bool(given), **attrs)


@takes_out
def sequence_mask(
    data: ndarray,
    sequence_length: ndarray | None = None,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Each sequence with `value` from its length on. Time is `axis`, 0 or 1; batch is the other."""
    return into(
        out,
        _of_sequences(
            "sequence_mask",
            data,
            sequence_length,
            use_sequence_length,
            value=float(value),
            axis=axis,
        ),
    )


@takes_out
def sequence_last(
    data: ndarray,
    sequence_length: ndarray | None = None,
    use_sequence_length: bool = False,
    axis: int = 0,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The last step of each sequence, or zeros for an empty one. Axes as in `sequence_mask`."""
    return into(
        out, _of_sequences("sequence_last", data, sequence_length, use_sequence_length, axis=axis)
    )


@takes_out
def sequence_reverse(
    data: ndarray,
    sequence_length: ndarray | None = None,
    use_sequence_length: bool = False,
    axis: int = 0,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Each sequence backwards, with its padding left in place. Axes as in `sequence_mask`."""
    return into(
        out,
        _of_sequences("sequence_reverse", data, sequence_length, use_sequence_length, axis=axis),
    )
