"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Op, Trait
from minigluon.core.types import ArrayType, Data, Shape, broadcast_shapes, promote
from minigluon.ops.checks import expect_bias, expect_dtype_of_weights
from minigluon.ops.shape import expand_dims, move_axis


def _matmul_type(a: ArrayType, b: ArrayType) -> ArrayType:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(f"shapes {a.shape} and {b.shape} have no common inner size")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return ArrayType(batch + a.shape[-2:-1] + columns, promote(a.dtype, b.dtype))


def _multiply(a: Data, b: Data) -> Any:
    if a.dtype == b.dtype:
        return a @ b
    dtype = promote(a.dtype, b.dtype)
    return onp.matmul(a.astype(dtype, copy=False), b.astype(dtype, copy=False))


def as_matrices(a: ndarray, b: ndarray) -> tuple[ndarray, ndarray]:
    """The operands of `matmul`, with a vector made a row on the left or a column on the right."""
    return a if a.ndim > 1 else a.reshape(1, a.size), b if b.ndim > 1 else b.reshape(b.size, 1)


def _matmul_grad(wanted: list[bool], dy: ndarray, y: ndarray, a: ndarray, b: ndarray) -> list[Any]:
    left, right = as_matrices(a, b)
    dy = dy if b.ndim > 1 else expand_dims(dy, axis=-1)
    dy = dy if a.ndim > 1 else expand_dims(dy, axis=-2)
    da = dy @ right.mT if wanted[0] else None
    db = left.mT @ dy if wanted[1] else None
    return [da, db.squeeze(-1) if db is not None and b.ndim == 1 else db]


matmul = Op(
    "matmul",
    infer=_matmul_type,
    compute=_multiply,
    grad=_matmul_grad,
    mxnet="_npi_matmul",
    traits=Trait.CONTRACTION,
)


def _dot(a: ndarray, b: ndarray) -> ndarray:
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return a @ b
    columns = move_axis(b, -2, 0)
    flat = a @ columns.reshape(columns.shape[0], math.prod(columns.shape[1:]))
    return flat.reshape(a.shape[:-1] + columns.shape[1:])


dot = Op("dot", formula=_dot, mxnet="_npi_dot", traits=Trait.CONTRACTION)

DENSE = {"num_hidden": REQUIRED, "no_bias": False, "flatten": True}


def dense_split(shape: Shape, flatten: bool) -> tuple[Shape, int]:
    """The axes that a dense layer keeps, and the number of features that it sums over."""
    if not shape:
        raise ShapeError("the input has shape (); expected at least one axis")
    return (shape[:1], math.prod(shape[1:])) if flatten else (shape[:-1], shape[-1])


def dense_shape(x: ArrayType, weight: ArrayType, num_hidden: int, flatten: bool) -> Shape:
    kept, features = dense_split(x.shape, flatten)
    if weight.ndim != 2 or weight.shape[0] != num_hidden:
        raise ShapeError(f"the weight has shape {weight.shape}; expected {(num_hidden, features)}")
    if weight.shape[1] != features:
        raise ShapeError(
            f"the input of shape {x.shape} has {features} features; expected {weight.shape[1]}, "
            f"for a weight of shape {weight.shape}"
        )
    return (*kept, num_hidden)


def as_rows(x: Any, flatten: bool) -> Any:
    """The input of a dense layer as a matrix."""
    if x.ndim == 2:
        return x
    kept, features = dense_split(x.shape, flatten)
    return x.reshape(math.prod(kept), features)


def _shaped_like(values: ndarray, x: ndarray) -> ndarray:
    return values if values.ndim == x.ndim else values.reshape(x.shape)


def _dense_type(
    x: ArrayType, weight: ArrayType, *bias: ArrayType, num_hidden: int, no_bias: bool, flatten: bool
) -> ArrayType:
    shape = dense_shape(x, weight, num_hidden, flatten)
    expect_dtype_of_weights(x, weight)
    expect_bias(bias, no_bias, num_hidden, x.dtype)
    return x.with_shape(shape)


def dense(x: Data, weight: Data, *bias: Data, flatten: bool, **_: Any) -> Any:
    y = (as_rows(x, flatten) @ weight.T).reshape(*dense_split(x.shape, flatten)[0], len(weight))
    return y + bias[0] if bias else y


fully_connected = Op(
    "fully_connected",
    attrs=DENSE,
    infer=_dense_type,
    compute=dense,
    grad=(
        lambda dy, y, x, weight, *bias, **_: _shaped_like(call("matmul", dy, weight), x),
        lambda dy, y, x, *others, flatten, **_: as_rows(dy, False).T @ as_rows(x, flatten),
        lambda dy, *others, **_: dy,
    ),
    weights=lambda shape, num_hidden, flatten, **_: [
        (num_hidden, dense_split(shape, flatten)[1]),
        (num_hidden,),
    ],
    mxnet="FullyConnected",
    traits=Trait.LAYER | Trait.CONTRACTION,
)
