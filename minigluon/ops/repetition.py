"""Flipping, rolling and repeating, written in slices, broadcasts and joins."""

from __future__ import annotations

from collections import Counter

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Op, Spelling
from minigluon.core.types import Axes, Shape, as_tuple, normalize_axes, normalize_axis
from minigluon.ops.checks import expect_at_least
from minigluon.ops.shape import cut, join, resized


def flipped(x: ndarray, axis: Axes) -> ndarray:
    axes = normalize_axes(axis, x.ndim)
    subscript = tuple((None, None, -1 if each in axes else None) for each in range(x.ndim))
    return call("slice", x, subscript=subscript)


flip = Op("flip", attrs={"axis": None}, formula=flipped, mxnet="_npi_flip")


def _roll(x: ndarray, shift: int | Shape, axis: Axes) -> ndarray:
    shifts = as_tuple(shift)
    if axis is None:
        return _roll(x.flatten(), sum(shifts), 0).reshape(x.shape)
    axes = as_tuple(axis)
    if not (shifts and axes) or len({1, len(shifts), len(axes)}) > 2:
        raise ShapeError(f"roll: the shifts {shift} do not go with the axes {axis}")
    totals = Counter[int]()
    for index in range(max(len(shifts), len(axes))):
        totals[normalize_axis(axes[index % len(axes)], x.ndim)] += shifts[index % len(shifts)]
    for each, total in totals.items():
        seam = -total % max(x.shape[each], 1)
        x = join([cut(x, each, seam, None), cut(x, each, 0, seam)], each)
    return x


roll = Op("roll", attrs={"shift": REQUIRED, "axis": None}, formula=_roll, mxnet="_npi_roll")


def _rot90(x: ndarray, k: int, axes: Shape) -> ndarray:
    if len(axes) != 2:
        raise ShapeError(f"rot90: axes is {axes}; expected the two axes of a plane")
    first, second = normalize_axes(axes, x.ndim)
    turned = flipped(x, ((), (second,), (first, second), (first,))[k % 4])
    return turned.swapaxes(first, second) if k % 2 else turned


rot90 = Op("rot90", attrs={"k": 1, "axes": (0, 1)}, formula=_rot90, mxnet="_npi_rot90")


def _tile(x: ndarray, reps: int | Shape) -> ndarray:
    expect_at_least("reps", reps, 0)
    counts = as_tuple(reps)
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spaced = x.reshape([size for _, own in pairs for size in (1, own)])
    copies = call("broadcast_to", spaced, shape=tuple(size for pair in pairs for size in pair))
    return copies.reshape([count * own for count, own in pairs])


tile = Op("tile", attrs={"reps": REQUIRED}, formula=_tile, mxnet="tile")


def _repeat(x: ndarray, repeats: int, axis: int) -> ndarray:
    expect_at_least("repeats", repeats, 0)
    axis = normalize_axis(axis, x.ndim)
    spaced = call("expand_dims", x, axis=axis + 1)
    copies = call("broadcast_to", spaced, shape=resized(spaced.shape, axis + 1, repeats))
    return copies.reshape(resized(x.shape, axis, x.shape[axis] * repeats))


repeat = Op("repeat", attrs={"repeats": REQUIRED, "axis": 0}, formula=_repeat)


def at_least(x: ndarray, ndim: int) -> ndarray:
    """With axes of size one added: in front up to two dimensions, and the third at the end."""
    while x.ndim < ndim:
        x = call("expand_dims", x, axis=0 if x.ndim < 2 else 2)
    return x


def _hstack(*parts: ndarray) -> ndarray:
    return join([at_least(x, 1) for x in parts], int(any(x.ndim > 1 for x in parts)))


def _column_stack(*parts: ndarray) -> ndarray:
    return join([x if x.ndim > 1 else x.reshape(x.size, 1) for x in parts], 1)


vstack, hstack, dstack, column_stack = (
    Op(name, formula=formula, mxnet=Spelling(f"_npi_{name}", {}, {"dim": (None,)}, True))
    for name, formula in {
        "vstack": lambda *parts: join([at_least(x, 2) for x in parts], 0),
        "hstack": _hstack,
        "dstack": lambda *parts: join([at_least(x, 3) for x in parts], 2),
        "column_stack": _column_stack,
    }.items()
)
