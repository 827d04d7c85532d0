"""Classic operators that make, rearrange or cut arrays."""

from __future__ import annotations

import math
import operator
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Spelling, Trait
from minigluon.core.types import Axes, Shape, as_dtype, as_tuple, normalize_axes, normalize_axis
from minigluon.ops import creation, shape
from minigluon.ops.classic.define import also_spelled, classic, with_an_axis
from minigluon.ops.creation import ON_ANY_DEVICE

also_spelled(shape.flatten, "flatten")
also_spelled(shape.flip, "reverse", "flip")
also_spelled(shape.reshape, Spelling("_np_reshape", {}, {"order": ("C",)}))
also_spelled(shape.swapaxes, "swapaxes")
also_spelled(
    shape.concatenate,
    *(Spelling(name, counts_inputs=True) for name in ("concat", "_rnn_param_concat")),
)
also_spelled(
    creation.full,
    Spelling("_zeros", {"value": 0}, {**ON_ANY_DEVICE, "stype": ("default",)}),
    Spelling("_ones", {"value": 1}, ON_ANY_DEVICE),
)

# The classic codes, as `reshape` writes them: copy, copy the rest, merge two, split.
_CODES = {0: -2, -2: -4, -3: -5, -4: -6}


def _reshape(
    x: ndarray, shape: Shape, reverse: bool, target_shape: Shape, keep_highest: bool
) -> ndarray:
    codes = [code if code > 0 else _CODES.get(code, code) for code in as_tuple(shape)]
    if not codes:  # in the oldest files, where 0 is the size to infer
        codes = [size or -1 for size in as_tuple(target_shape)]
        codes[:keep_highest] = x.shape[:keep_highest]
    try:
        return call("reshape", x, newshape=tuple(codes), reverse=reverse)
    except (ShapeError, ArgumentError):
        wanted = shape or target_shape
        raise ShapeError(f"cannot give an array of shape {x.shape} the shape {wanted}") from None


def _arange(start: float, stop: float | None, step: float, repeat: int, dtype: str) -> ndarray:
    start, stop = (0, start) if stop is None else (start, stop)
    if as_dtype(dtype).kind != "f" and (start % 1 or step % 1):  # only the count is exact
        steps = creation.arange(stop=max(0, math.ceil((stop - start) / step)), dtype=dtype)
        return _repeat(steps * int(step) + int(start), repeat, 0)
    return _repeat(creation.arange(start=start, stop=stop, step=step, dtype=dtype), repeat, 0)


def _slice_axis(x: ndarray, axis: int, begin: int | None, end: int | None) -> ndarray:
    return call("slice", x, subscript=shape.along(normalize_axis(axis, x.ndim), begin, end))


def _broadcast_to(x: ndarray, shape: Shape) -> ndarray:
    added = len(as_tuple(shape)) - x.ndim
    if added < 0:
        raise ShapeError(f"cannot broadcast shape {x.shape} to {shape}, which has fewer axes")
    pairs = zip(as_tuple(shape), (1,) * added + x.shape, strict=True)
    sizes = tuple(size or old for size, old in pairs)
    return call("broadcast_to", x, shape=sizes)


def _broadcast_axis(x: ndarray, axis: Axes, size: Shape) -> ndarray:
    axes = normalize_axes(axis, x.ndim)
    if len(axes) != len(as_tuple(size)):
        raise ArgumentError(f"broadcast_axis: axis is {axis} and size is {size}; expected pairs")
    sizes = dict(zip(axes, as_tuple(size), strict=True))
    return _broadcast_to(x, tuple(sizes.get(index, 0) for index in range(x.ndim)))


def _expect_blocks(name: str, x: ndarray, block: int, divisors: Shape) -> None:
    if x.ndim != 4 or block < 1 or any(map(operator.mod, x.shape, divisors)):
        raise ShapeError(f"{name}: shape {x.shape} is not made of images with blocks of {block}")


def _depth_to_space(x: ndarray, block_size: int) -> ndarray:
    block = (block_size, block_size)
    _expect_blocks("depth_to_space", x, block_size, (1, math.prod(block)))
    batch, _, height, width = x.shape
    moved = x.reshape(batch, *block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return moved.reshape(batch, -1, height * block_size, width * block_size)


def _space_to_depth(x: ndarray, block_size: int) -> ndarray:
    _expect_blocks("space_to_depth", x, block_size, (1, 1, block_size, block_size))
    batch, channels, height, width = x.shape
    rows, columns = height // block_size, width // block_size
    blocks = x.reshape(batch, channels, rows, block_size, columns, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, rows, columns)


def _repeat(x: ndarray, repeats: int, axis: int | None) -> ndarray:
    return call("repeat", x.flatten() if axis is None else x, repeats=repeats, axis=axis or 0)


def _reshape_like(x: ndarray, like: ndarray, **ends: int | None) -> ndarray:
    """The axes `lhs_begin:lhs_end` of `x` become the axes `rhs_begin:rhs_end` of `like`."""
    sizes = list(x.shape)
    sizes[ends["lhs_begin"] : ends["lhs_end"]] = like.shape[ends["rhs_begin"] : ends["rhs_end"]]
    return x.reshape(sizes)


def _split_and_squeeze(x: ndarray, axis: int, **parts: Any) -> tuple[ndarray, ...]:
    return tuple(part.squeeze(axis) for part in shape.split(x, axis=axis, **parts))


classic(
    "reshape_like", _reshape_like, **dict.fromkeys(["lhs_begin", "lhs_end", "rhs_begin", "rhs_end"])
)
classic(
    Spelling("_split_v2", {"squeeze_axis": True}),
    _split_and_squeeze,
    shape.split.outputs,
    **shape.split.attrs,
)
classic(
    ["Reshape", "reshape"],
    _reshape,
    shape=(),
    reverse=False,
    target_shape=(),
    keep_highest=False,
    traits=Trait.MOVEMENT,
)
classic(
    Spelling("_arange", {}, {**ON_ANY_DEVICE, "infer_range": (False,)}),
    _arange,
    start=REQUIRED,
    stop=None,
    step=1,
    repeat=1,
    dtype="float32",
)
classic("transpose", lambda x, axes: x.transpose(as_tuple(axes)), axes=(), traits=Trait.MOVEMENT)
classic("repeat", _repeat, repeats=REQUIRED, axis=None)
classic("squeeze", lambda x, axis: with_an_axis(x.squeeze(axis)), axis=None)
classic("slice_axis", _slice_axis, axis=REQUIRED, begin=None, end=None)
classic("broadcast_to", _broadcast_to, shape=REQUIRED)
classic(["broadcast_axis", "broadcast_axes"], _broadcast_axis, axis=(), size=())
classic("depth_to_space", _depth_to_space, block_size=REQUIRED)
classic("space_to_depth", _space_to_depth, block_size=REQUIRED)
classic("_image_flip_left_right", lambda x: shape.flip(x, axis=-2))
classic("_image_flip_top_bottom", lambda x: shape.flip(x, axis=-3))
