"""Operators that rearrange, repeat, join or divide arrays without changing a value."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Arrays, Op, Rule, Spelling, Trait
from minigluon.core.sizes import min_size
from minigluon.core.types import (
    ArrayType,
    Axes,
    Shape,
    as_tuple,
    broadcast_shapes,
    normalize_axes,
    normalize_axis,
    promote,
)
from minigluon.ops.checks import expect_at_least


def _new_shape(name: str, shape_of: Rule, attrs: dict[str, Any], *mxnet: str | Spelling) -> Op:
    """An operator that keeps the order of elements; `shape_of` maps the shape."""
    recalled = functools.lru_cache(maxsize=256)(shape_of)  # for plain numbers, which leave no guard
    return Op(
        name,
        attrs=attrs,
        infer=lambda x, **attrs: x.with_shape(shape_of(x.shape, **attrs)),
        compute=lambda x, **attrs: x.reshape(recalled(x.shape, **attrs)),
        grad=[lambda dy, y, x, **_: dy.reshape(x.shape)],
        view=True,
        mxnet=mxnet,
        traits=Trait.MOVEMENT | Trait.AFFINE,
    )


class _Misfit(Exception):
    """The sizes of a new shape do not fit the old one."""


def _reshaped(shape: Shape, newshape: Shape | int, reverse: bool) -> Shape:
    """Besides sizes: -1 infer, -2 copy, -3 drop a 1, -4 copy the rest, -5 merge two, -6 split."""
    is_plain = type(newshape) is tuple and all(type(x) is int and x >= 0 for x in newshape + shape)
    if is_plain and math.prod(as_tuple(newshape)) == math.prod(shape):
        return as_tuple(newshape)
    expect_at_least("newshape", newshape, -6)
    step = -1 if reverse else 1
    old, codes = iter(shape[::step]), iter(as_tuple(newshape)[::step])
    sizes: list[int] = []
    try:
        for code in codes:
            if code == -2:
                sizes.append(next(old))
            elif code == -3:
                if next(old) != 1:
                    raise _Misfit
            elif code == -4:
                sizes += old
            elif code == -5:
                sizes.append(next(old) * next(old))
            elif code == -6:
                sizes += _completed([next(codes), next(codes)], next(old))
            else:
                sizes.append(code)
                next(old, None)
        return _completed(sizes, math.prod(shape))[::step]
    except (StopIteration, _Misfit):
        raise ShapeError(f"cannot give an array of shape {shape} the shape {newshape}") from None


def _completed(sizes: list[int], total: int) -> Shape:
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes[sizes.index(-1)] = total // known
    if math.prod(sizes) != total or any(size < 0 for size in sizes):
        raise _Misfit
    return tuple(sizes)


def _squeezed(shape: Shape, axis: Axes) -> Shape:
    axes = normalize_axes(axis, len(shape))
    if axis is not None and any(shape[index] != 1 for index in axes):
        raise ShapeError(f"axis {axis} of shape {shape} is not of size 1")
    return tuple(size for index, size in enumerate(shape) if index not in axes or size != 1)


def _expanded(shape: Shape, axis: Axes) -> Shape:
    ndim = len(shape) + len(as_tuple(axis))
    axes, sizes = normalize_axes(axis, ndim), iter(shape)
    return tuple(1 if index in axes else next(sizes) for index in range(ndim))


reshape = _new_shape(
    "reshape",
    _reshaped,
    {"newshape": REQUIRED, "reverse": False},
    Spelling("_npx_reshape", {}, {"order": ("C",)}),
)
squeeze = _new_shape("squeeze", _squeezed, {"axis": None}, "_npi_squeeze")
expand_dims = _new_shape("expand_dims", _expanded, {"axis": REQUIRED}, "expand_dims")
flatten = _new_shape(
    "flatten", lambda shape: (math.prod(shape[:1]), math.prod(shape[1:])), {}, "Flatten"
)
reshape_like = Op(
    "reshape_like", formula=lambda x, like: x.reshape(like.shape), mxnet="reshape_like"
)


def _permutation(ndim: int, axes: Axes) -> tuple[int, ...]:
    order = normalize_axes(axes, ndim)
    if len(order) != ndim:
        raise ShapeError(f"axes {axes} do not order {ndim} dimensions")
    return order[::-1] if axes is None else order


def inverse_permutation(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


transpose = Op(
    "transpose",
    attrs={"axes": None},
    infer=lambda x, axes: x.with_shape(tuple(x.shape[i] for i in _permutation(x.ndim, axes))),
    compute=lambda x, axes: x.transpose(axes),
    grad=[lambda dy, y, x, axes: dy.transpose(inverse_permutation(_permutation(x.ndim, axes)))],
    view=True,
    mxnet="_npi_transpose",
    traits=Trait.MOVEMENT | Trait.AFFINE,
)


def _swapaxes(x: ndarray, dim1: int, dim2: int) -> ndarray:
    order = list(range(x.ndim))
    first, second = normalize_axis(dim1, x.ndim), normalize_axis(dim2, x.ndim)
    order[first], order[second] = second, first
    return x.transpose(order)


swapaxes = Op(
    "swapaxes",
    attrs={"dim1": 0, "dim2": 0},
    formula=_swapaxes,
    mxnet="SwapAxis",
    traits=Trait.MOVEMENT,
)


def move_axis(x: ndarray, source: Axes, destination: Axes) -> ndarray:
    sources, places = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise ShapeError(f"cannot move axes {source} to a different number of places {destination}")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return x.transpose([moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


moveaxis = Op(
    "moveaxis",
    attrs={"source": REQUIRED, "destination": REQUIRED},
    formula=move_axis,
    mxnet="_npi_moveaxis",
)


def _rollaxis(x: ndarray, axis: int, start: int) -> ndarray:
    axis = normalize_axis(axis, x.ndim)
    start = start if start == x.ndim else normalize_axis(start, x.ndim)
    return move_axis(x, axis, start - (axis < start))


rollaxis = Op(
    "rollaxis", attrs={"axis": REQUIRED, "start": 0}, formula=_rollaxis, mxnet="_npi_rollaxis"
)


def _broadcast_type(x: ArrayType, shape: Shape) -> ArrayType:
    expect_at_least("shape", shape, 0)
    if broadcast_shapes(x.shape, as_tuple(shape)) != as_tuple(shape):
        raise ShapeError(f"cannot broadcast shape {x.shape} to {shape}")
    return x.with_shape(as_tuple(shape))


broadcast_to = Op(
    "broadcast_to",
    attrs={"shape": REQUIRED},
    infer=_broadcast_type,
    compute=onp.broadcast_to,
    grad=[lambda dy, y, x, shape: dy],
    view=True,
    mxnet="_npi_broadcast_to",
    traits=Trait.AFFINE,
)


# The first input in the shape that all the inputs have together.
broadcast_with = Op(
    "broadcast_with",
    formula=lambda *arrays: broadcast_to(
        arrays[0], shape=broadcast_shapes(*(x.shape for x in arrays))
    ),
)


def _concatenated(*parts: ArrayType, dim: int) -> ArrayType:
    if not parts:
        raise ArgumentError("there is nothing to join")
    first = parts[0].shape
    axis = normalize_axis(dim, len(first))
    for part in parts:
        if part.ndim != len(first) or resized(part.shape, axis, 0) != resized(first, axis, 0):
            raise ShapeError(f"shapes {first} and {part.shape} differ outside axis {dim}")
    size = sum(part.shape[axis] for part in parts)
    return ArrayType(resized(first, axis, size), promote(*(part.dtype for part in parts)))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def along(
    axis: int, start: int | None, stop: int | None, step: int | None = None
) -> tuple[Any, ...]:
    """The encoded subscript of a range on one axis."""
    return (*[(None, None, None)] * axis, (start, stop, step))


def cut(
    x: ndarray, axis: int, start: int | None, stop: int | None, step: int | None = None
) -> ndarray:
    """A range on one axis. Unlike `x[...]`, it never shares memory."""
    return call("slice", x, subscript=along(normalize_axis(axis, x.ndim), start, stop, step))


def join(parts: Sequence[ndarray], axis: int) -> ndarray:
    return call("concatenate", *parts, dim=axis)


def ranges(parts: Sequence[ndarray], axis: int) -> list[tuple[Any, ...]]:
    """The encoded subscript of each part in their concatenation."""
    axis = normalize_axis(axis, parts[0].ndim)
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [along(axis, start, stop) for start, stop in itertools.pairwise(edges)]


concatenate = Op(
    "concatenate",
    attrs={"dim": 1},
    infer=_concatenated,
    compute=lambda *parts, dim: onp.concatenate(parts, dim),
    grad=lambda wanted, dy, y, *parts, dim: [
        call("slice", dy, subscript=subscript) if want else None
        for want, subscript in zip(wanted, ranges(parts, dim), strict=True)
    ],
    mxnet=Spelling("Concat", counts_inputs=True),
    traits=Trait.MOVEMENT | Trait.AFFINE,
)


def _stack(*parts: ndarray, axis: int) -> ndarray:
    for first, second in itertools.pairwise(x.type.shape for x in parts):
        if first != second:
            raise ShapeError(f"stack: shapes {first} and {second} differ")
    return join([expand_dims(x, axis=axis) for x in parts], axis)


stack = Op("stack", attrs={"axis": 0}, formula=_stack, mxnet=Spelling("stack", counts_inputs=True))


def _split(x: ndarray, axis: int, sections: int, indices: Shape) -> tuple[ndarray, ...]:
    """Into equal `sections`, or if that is 0, into parts that start at `indices`."""
    axis = normalize_axis(axis, x.ndim)
    if sections:
        size, rest = divmod(x.shape[axis], sections)
        if rest:
            raise ShapeError(f"split: axis {axis} of {x.shape} is not divisible by {sections}")
        indices = tuple(size * index for index in range(sections))
    return tuple(cut(x, axis, start, stop) for start, stop in itertools.pairwise((*indices, None)))


split = Op[Arrays](
    "split",
    attrs={"axis": 1, "sections": 0, "indices": ()},
    formula=_split,
    outputs=lambda axis, sections, indices: sections or len(indices),
    mxnet=Spelling("_split_v2", {}, {"squeeze_axis": (False,)}),
)


def _array_split(x: ndarray, axis: int, sections: int) -> tuple[ndarray, ...]:
    size, rest = divmod(x.shape[normalize_axis(axis, x.ndim)], sections)
    return _split(x, axis, 0, tuple(size * n + min_size(n, rest) for n in range(sections)))


array_split = Op[Arrays](
    "array_split",
    attrs={"axis": 0, "sections": REQUIRED},
    formula=_array_split,
    outputs=lambda axis, sections: sections,
)


# Flipping, rolling and repeating, written in slices, broadcasts and joins.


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
