"""The norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import Op, Rule
from minigluon.core.types import FLOAT32, Axes, Shape, as_dtype, floating, normalize_axes, promote
from minigluon.ops.elementwise import select, sqrt, square
from minigluon.ops.linalg import svd
from minigluon.ops.reduction import reduced_shape

# MXNet's files select the kind of norm with `flag`. Only under NUMBERED does `ord` count.
OF_ALL, NUMBERED, EUCLIDEAN = -2, -1, 1
FLAGS: dict[Any, int] = {None: EUCLIDEAN, "nuc": 2}
_ORDERS = {flag: order for order, flag in FLAGS.items()}


def root(total: ndarray, order: float) -> ndarray:
    """A root is infinitely steep at 0. This one goes around that, and has a gradient of 0 there."""
    safe = total + (total == 0)
    return select(total == 0, 0, sqrt(safe) if order == 2 else safe ** (1 / order))


def _of_vectors(x: ndarray, order: Any, axes: Shape) -> Any:
    if order == "nuc":
        raise ArgumentError("the nuclear norm is for matrices: give two axes")
    if order == 0:
        return (x != 0).sum(axes).astype(x.dtype)
    if order == 1 or not x.size:
        return abs(x).sum(axes)
    if math.isinf(order):
        return abs(x).max(axes) if order > 0 else abs(x).min(axes)
    total = (square(x) if order == 2 else abs(x) ** order).sum(axes)
    return total ** (1 / order) if order < 0 else root(total, order)


def _of_matrices(x: ndarray, order: Any, axes: Shape) -> Any:
    check_choice("the order of a matrix norm", order, 1, -1, 2, -2, math.inf, -math.inf, "nuc")
    x = x.transpose(*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    if order == "nuc":
        return svd(x)[1].sum(-1)
    if abs(order) == 2:
        return svd(x)[1][..., 0 if order > 0 else -1]
    sums = abs(x).sum(-2 if abs(order) == 1 else -1)
    return sums.max(-1) if order > 0 else sums.min(-1)


def _finished(of: Rule, x: ndarray, order: Any, axes: Shape, keepdims: bool) -> Any:
    result = of(x.astype(promote(x.dtype, FLOAT32), copy=False), order, axes)
    result = result.astype(floating(x.dtype), copy=False)
    return result.reshape(reduced_shape(x.shape, axes, True)) if keepdims else result


def _norm(x: ndarray, ord: float, flag: int, axis: Axes, keepdims: bool) -> Any:
    check_choice("flag", flag, OF_ALL, NUMBERED, *_ORDERS)
    order, axes = ord if flag == NUMBERED else _ORDERS.get(flag), normalize_axes(axis, x.ndim)
    if flag != OF_ALL and len(axes) not in (1, 2):
        raise ShapeError(f"norm: got the axes {axes} of shape {x.shape}; expected one or two")
    of = _of_matrices if len(axes) == 2 and order is not None else _of_vectors
    return _finished(of, x, 2 if order is None else order, axes, keepdims)


_ALONG = {"ord": 2, "axis": None, "keepdims": False}

# Of vectors along one axis, or of matrices along two.
linalg_norm = Op("linalg_norm", attrs={**_ALONG, "flag": OF_ALL}, formula=_norm, mxnet="_npi_norm")

# Of vectors that run through any number of axes.
vector_norm = Op(
    "vector_norm",
    attrs=_ALONG,
    formula=lambda x, ord, axis, keepdims: _finished(
        _of_vectors, x, ord, normalize_axes(axis, x.ndim), keepdims
    ),
)


def _entrywise(x: ndarray, ord: int, axis: Axes, keepdims: bool, out_dtype: str | None) -> ndarray:
    """With the classic habits: no axes mean all of them, and a result has at least one."""
    check_choice("ord", ord, 1, 2)
    x = x.astype(as_dtype(out_dtype, x.dtype), copy=False)
    result: ndarray = vector_norm(x, ord=ord, axis=None if axis == () else axis, keepdims=keepdims)
    return result if result.ndim else result.reshape(1)


entrywise_norm = Op(
    "entrywise_norm",
    attrs={"ord": 2, "axis": None, "keepdims": False, "out_dtype": None},
    formula=_entrywise,
    mxnet="norm",
)
