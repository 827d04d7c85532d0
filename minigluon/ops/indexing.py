"""Operators that read or write selected elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import binary, call, ndarray
from minigluon.core.errors import OutOfRangeError, ShapeError, check_choice
from minigluon.core.op import ANY_VALUE, REQUIRED, Arrays, Op, Spelling, Trait
from minigluon.core.subscripts import ARRAY, Subscript, decode, selected_shape
from minigluon.core.types import (
    BOOL,
    FLOAT64,
    INT64,
    ArrayType,
    Data,
    DType,
    Shape,
    as_dtype,
    broadcast_shapes,
    normalize_axis,
)
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import arange, coordinates, full, scalar_like
from minigluon.ops.elementwise import select, whole
from minigluon.ops.shape import broadcast_to, expand_dims

SUBSCRIPT = {"subscript": REQUIRED}
_SHORT_SUM = 128


def _selected(x: ArrayType, *positions: ArrayType, subscript: Subscript) -> ArrayType:
    return x.with_shape(selected_shape(subscript, x.shape, [index.shape for index in positions]))


def _spread(dy: ndarray, y: ndarray, x: ndarray, *positions: ndarray, subscript: Subscript) -> Any:
    return unslice(dy, *positions, subscript=subscript, shape=x.shape)


def _read(x: ndarray, positions: Sequence[ndarray], subscript: Subscript) -> ndarray:
    return call("gather" if positions else "slice", x, *positions, subscript=subscript)


slice_ = Op(
    "slice",
    attrs=SUBSCRIPT,
    infer=_selected,
    compute=lambda x, subscript: x[decode(subscript)],
    grad=[_spread],
    view=True,
    traits=Trait.AFFINE,
)


def _gather(x: Data, *positions: Data, subscript: Subscript) -> Any:
    try:
        return x[decode(subscript, positions)]
    except IndexError as error:
        raise OutOfRangeError(*error.args) from None


gather = Op("gather", attrs=SUBSCRIPT, infer=_selected, compute=_gather, grad=[_spread])


def _unslice(values: Data, *positions: Data, subscript: Subscript, shape: Shape) -> Data:
    if not positions:
        result = onp.zeros(shape, values.dtype)
        result[decode(subscript)] = values
        return result
    # Terms are added one by one, so floats that may meet in long sums are added in float64.
    is_long = values.dtype.kind == "f" and max(x.size for x in positions) > _SHORT_SUM
    values = values.astype(FLOAT64) if is_long else values
    result = onp.zeros(shape, values.dtype)
    onp.add.at(result, decode(subscript, positions), values)
    return result


# Zeros with `values` added at the subscript: the transpose of `slice` and `gather`.
unslice = Op(
    "unslice",
    attrs={**SUBSCRIPT, "shape": REQUIRED},
    infer=lambda values, *positions, subscript, shape: values.with_shape(shape),
    compute=_unslice,
    in_files=False,
    grad=[lambda dy, y, values, *positions, subscript, shape: _read(dy, positions, subscript)],
)


def _scatter_type(
    x: ArrayType, values: ArrayType, *positions: ArrayType, subscript: Subscript
) -> ArrayType:
    if all(index.dtype != BOOL for index in positions):  # a mask's count is known only when run
        target = _selected(x, *positions, subscript=subscript).shape
        padded = (1,) * (values.ndim - len(target)) + target
        if broadcast_shapes(values.shape, target) != padded:
            raise ShapeError(f"cannot assign shape {values.shape} to a selection of shape {target}")
    return x


def _scatter(x: Data, values: Data, *positions: Data, subscript: Subscript) -> Data:
    result = x.copy()
    result[decode(subscript, positions)] = values
    return result


def _scattered_values_grad(
    dy: ndarray, y: ndarray, x: ndarray, values: ndarray, *positions: ndarray, subscript: Subscript
) -> ndarray:
    if not positions:
        gradient = _read(dy, (), subscript)
    elif any(index.dtype == BOOL for index in positions):
        gradient = dy[decode(subscript, positions)]  # type: ignore[arg-type]
    else:  # where a position repeats, only the value written last reaches the result
        gradient = _read(dy, positions, subscript)
        tickets = arange(stop=gradient.size, dtype="int64").reshape(gradient.shape)
        blank = full(shape=x.shape, value=0, dtype="int64")
        winners = scatter(blank, tickets, *positions, subscript=subscript)
        gradient = select(_read(winners, positions, subscript) == tickets, gradient, 0)
    return gradient.reshape((1,) * (values.ndim - gradient.ndim) + gradient.shape)


# A copy of `x` with `values` assigned at the subscript.
scatter: Op = Op(
    "scatter",
    attrs=SUBSCRIPT,
    infer=_scatter_type,
    compute=_scatter,
    grad=(
        lambda dy, y, x, values, *positions, subscript: scatter(
            dy, scalar_like(0, dy), *positions, subscript=subscript
        ),
        _scattered_values_grad,
    ),
)


def largest_position(dtype: DType) -> float:
    """Floats are clipped to this first, since one that int64 cannot hold may turn negative."""
    return 2.0**62 if dtype.itemsize > 2 else 65504.0


def _in_range(positions: ndarray, size: int, mode: str) -> ndarray:
    check_choice("mode", mode, "raise", "clip", "wrap")
    if mode == "clip" and positions.dtype.kind == "f":
        positions = binary("minimum", positions, largest_position(positions.dtype))
    positions = positions.astype(INT64, copy=False)
    if mode == "raise":
        return positions
    return positions.clip(0, size - 1) if mode == "clip" else positions % size


def _take(x: ndarray, positions: ndarray, axis: int, mode: str) -> ndarray:
    axis = normalize_axis(axis, x.ndim)
    subscript = (*[(None, None, None)] * axis, ARRAY)
    return _read(x, [_in_range(positions, x.shape[axis], mode)], subscript)


take = Op("take", attrs={"axis": 0, "mode": "clip"}, formula=_take, mxnet="take")


def _take_along_axis(x: ndarray, positions: ndarray, axis: int) -> ndarray:
    axis = normalize_axis(axis, x.ndim)
    if positions.ndim != x.ndim or positions.dtype == BOOL:
        raise ShapeError(
            f"take_along_axis: the indices are {positions.type}; "
            f"expected integers in {x.ndim} dimensions, like the array"
        )
    grid = [positions if each == axis else coordinates(x.shape, each) for each in range(x.ndim)]
    return _read(x, grid, (ARRAY,) * x.ndim)


take_along_axis = Op("take_along_axis", attrs={"axis": -1}, formula=_take_along_axis)


unravel_index = Op[Arrays](
    "unravel_index",
    attrs={"shape": REQUIRED},
    infer=lambda x, shape: [x.with_dtype(whole(x.dtype))] * len(shape),
    compute=onp.unravel_index,
    outputs=lambda **attrs: len(attrs["shape"]),
    grad=(),
)


def _embedding(positions: ndarray, table: ndarray, input_dim: int, output_dim: int) -> ndarray:
    if table.shape != (input_dim, output_dim):
        expected = (input_dim, output_dim)
        raise ShapeError(f"embedding: the weight has shape {table.shape}; expected {expected}")
    return _take(table, positions, axis=0, mode="clip")


embedding = Op(
    "embedding",
    attrs={"input_dim": REQUIRED, "output_dim": REQUIRED},
    formula=_embedding,
    weights=lambda shape, input_dim, output_dim: [(input_dim, output_dim)],
    mxnet=Spelling("Embedding", {}, {"dtype": ANY_VALUE, "sparse_grad": ANY_VALUE}),
    traits=Trait.LAYER,
)


def _pick_type(
    x: ArrayType, positions: ArrayType, axis: int, keepdims: bool, mode: str
) -> ArrayType:
    check_choice("mode", mode, "clip", "wrap")
    axis = normalize_axis(axis, x.ndim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if positions.size != math.prod(before + after):
        raise ShapeError(
            f"the indices have shape {positions.shape}; expected {before + after}, "
            f"one for each row along axis {axis} of {x.shape}"
        )
    return x.with_shape(before + (1,) * keepdims + after)


def _picked(shape: Shape, positions: Data, axis: int, mode: str) -> Data:
    """The flat position of each row's element, in an array of this shape."""
    size, after = shape[axis], math.prod(shape[axis:][1:])
    if mode == "clip" and positions.dtype.kind == "f":
        positions = onp.fmin(onp.fmax(positions, 0), largest_position(positions.dtype))
    positions = positions.astype(INT64).reshape(-1)
    inside: Data = (
        positions % size if mode == "wrap" else onp.maximum(onp.minimum(positions, size - 1), 0)
    )
    numbers = onp.arange(len(inside))
    if after == 1:
        return numbers * size + inside
    return (numbers // after * size + inside) * after + numbers % after


def _pick(x: Data, positions: Data, axis: int, keepdims: bool, mode: str) -> Data:
    picked = x.take(_picked(x.shape, positions, axis, mode))
    return picked.reshape(x.shape[:axis] + (1,) * keepdims + x.shape[axis:][1:])


def _unpick(values: Data, positions: Data, shape: Shape, axis: int, mode: str, **_: Any) -> Data:
    result = onp.zeros(shape, values.dtype)
    result.put(_picked(shape, positions, axis, mode), values)
    return result


def chosen_in_rows(shape: Shape, positions: ndarray, axis: int, mode: str) -> ndarray:
    """True at each element that `pick` takes from an array of this shape."""
    axis = normalize_axis(axis, len(shape))
    chosen = _in_range(positions, shape[axis], mode).reshape(*shape[:axis], 1, *shape[axis + 1 :])
    return chosen == coordinates(shape, axis)


def _unpick_by_comparing(
    values: ndarray, positions: ndarray, shape: Shape, axis: int, keepdims: bool, mode: str
) -> ndarray:
    values = values if keepdims else expand_dims(values, axis=axis)
    return select(chosen_in_rows(shape, positions, axis, mode), values, 0)


pick: Op = Op(
    "pick",
    attrs={"axis": -1, "keepdims": False, "mode": "clip"},
    infer=_pick_type,
    compute=_pick,
    grad=[lambda dy, y, x, positions, **attrs: unpick(dy, positions, shape=x.shape, **attrs)],
    mxnet="pick",
)

# Zeros with the values at their positions: the transpose of `pick`. Kernels take the formula.
unpick: Op = Op(
    "unpick",
    attrs={**pick.attrs, "shape": REQUIRED},
    infer=lambda values, positions, shape, **_: values.with_shape(shape),
    compute=_unpick,
    formula=_unpick_by_comparing,
    grad=[lambda dy, y, values, positions, shape, **attrs: pick(dy, positions, **attrs)],
    in_files=False,
)


def _one_hot_type(x: ArrayType, depth: int, dtype: str, **_: float) -> ArrayType:
    expect_at_least("depth", depth, 0)
    return ArrayType((*x.shape, depth), as_dtype(dtype))


one_hot = Op(
    "one_hot",
    attrs={"depth": REQUIRED, "on_value": 1.0, "off_value": 0.0, "dtype": "float32"},
    infer=_one_hot_type,
    compute=lambda x, depth, on_value, off_value, dtype: onp.where(
        x.astype(INT64)[..., None] == onp.arange(depth), on_value, off_value
    ),
    grad=(),
    mxnet="one_hot",
)


def along_rows(x: ndarray, positions: ndarray, axis: int) -> ndarray:
    """x[i, ..., positions[i, ..., j]], where `positions` has the axes of `x` up to `axis`."""
    return x[(*(coordinates(positions.shape, index) for index in range(axis)), positions)]


def _coordinates(x: ndarray, indices: ndarray) -> list[ndarray]:
    """Row i of `indices` holds positions on axis i of `x`. A vector or number is a single row."""
    rows = indices.astype(INT64, copy=False) if indices.ndim > 1 else indices.astype(INT64)[None]
    if not 1 <= rows.shape[0] <= x.ndim:
        raise ShapeError(
            f"the indices have shape {indices.shape}; expected a row for each of the first axes "
            f"of {x.shape}"
        )
    return list(rows)


def _index_add(x: ndarray, indices: ndarray, values: ndarray) -> ndarray:
    places = _coordinates(x, indices)
    spread = broadcast_to(values, shape=places[0].shape + x.shape[len(places) :])
    addend = spread.astype(x.dtype, copy=False)
    # `unslice` trusts its indices, as those of a gather that has run.
    places = [arange(stop=x.shape[n], dtype="int64")[own] for n, own in enumerate(places)]
    return x + call("unslice", addend, *places, subscript=(ARRAY,) * len(places), shape=x.shape)


def _index_update(x: ndarray, indices: ndarray, values: ndarray) -> ndarray:
    places = _coordinates(x, indices)
    return call("scatter", x, values, *places, subscript=(ARRAY,) * len(places))


gather_nd = Op(
    "gather_nd", formula=lambda x, indices: x[tuple(_coordinates(x, indices))], mxnet="gather_nd"
)
index_add = Op("index_add", formula=_index_add, mxnet="_npx_index_add")
index_update = Op("index_update", formula=_index_update, mxnet="_npx_index_update")


# Operators whose result is as long as the data makes it. Their type rules give a sample.


# A row of coordinates for each element that is not zero.
argwhere = Op(
    "argwhere",
    infer=lambda x: ArrayType((x.size, max(x.ndim, 1)), INT64),
    compute=lambda x: onp.argwhere(onp.atleast_1d(x)),
    grad=(),
    dynamic=True,
    mxnet="_npx_nonzero",
)


def _bincount_type(x: ArrayType, minlength: int) -> ArrayType:
    if x.ndim != 1:
        raise ShapeError(f"the input has shape {x.shape}; expected one axis")
    return ArrayType((x.size,), INT64)


# How often each of 0, 1, ... occurs.
bincount = Op(
    "bincount",
    attrs={"minlength": 0},
    infer=_bincount_type,
    compute=onp.bincount,
    grad=(),
    dynamic=True,
)


def _distinct(x: Data, axis: int) -> Any:
    _, *found = onp.unique(x, True, True, True, axis if x.ndim > 1 else None)
    return [positions.reshape(-1) for positions in found]


# For the distinct slices along an axis, in order: where each first occurs, which of them each
# slice is, and how often each occurs.
distinct = Op[Arrays](
    "distinct",
    attrs={"axis": 0},
    infer=lambda x, axis: [ArrayType((x.shape[normalize_axis(axis, x.ndim)],), INT64)] * 3,
    compute=_distinct,
    grad=(),
    outputs=3,
    dynamic=True,
)


def _masked_type(x: ArrayType, *indices: ArrayType, subscript: Subscript) -> ArrayType:
    """As if a lone mask were all true. Among other indices, one true element fits any of them."""

    def stand_in(index: ArrayType) -> Data:
        if index.dtype != BOOL:
            return index.dummy()
        count = index.size if len(indices) == 1 else 1
        return onp.asarray(onp.arange(index.size).reshape(index.shape) < count)

    stand_ins = map(stand_in, indices)
    return x.with_shape(x.with_dtype(BOOL).dummy()[decode(subscript, stand_ins)].shape)


# `gather`, where some indices are boolean masks.
masked = Op(
    "masked",
    attrs=gather.attrs,
    infer=_masked_type,
    compute=gather.compute,
    grad=gather.grad,
    dynamic=True,
)
