"""Inverses, linear systems and determinants of the matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import MXNetError, ShapeError
from minigluon.core.op import Arrays, Op, Rule
from minigluon.core.types import FLOAT32, ArrayType, Data, broadcast_shapes, floating, promote


class LinAlgError(MXNetError, onp.linalg.LinAlgError):
    """A matrix lacks a property that the operation needs, such as an inverse."""


def lapack(name: str, function: Rule) -> Rule:
    """`function` on arrays of a dtype that LAPACK has, failing with an error of ours."""

    def compute(*arrays: Data, **attrs: Any) -> Any:
        dtype = promote(FLOAT32, *(x.dtype for x in arrays))
        try:
            with onp.errstate(all="ignore"):
                return function(*(x.astype(dtype, copy=False) for x in arrays), **attrs)
        except onp.linalg.LinAlgError as error:
            raise LinAlgError(f"{name}: {str(error).lower()}") from None

    return compute


def matrices(a: ArrayType) -> ArrayType:
    if a.ndim < 2:
        raise ShapeError(f"got shape {a.shape}; expected a matrix, or a stack of them")
    return a.with_dtype(floating(a.dtype))


def squares(a: ArrayType) -> ArrayType:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"got shape {a.shape}; expected a square matrix, or a stack of them")
    return matrices(a)


def _numbers(a: ArrayType) -> ArrayType:
    return squares(a).with_shape(a.shape[:-2])


inv = Op(
    "inv",
    infer=squares,
    compute=lapack("inv", onp.linalg.inv),
    grad=[lambda dy, y, a: -(y.mT @ dy @ y.mT)],
    mxnet="_linalg_inverse",
)


def _solution_type(a: ArrayType, b: ArrayType) -> ArrayType:
    if squares(a).shape[-1] != matrices(b).shape[-2]:
        raise ShapeError(f"a matrix of shape {a.shape} cannot have a right side of shape {b.shape}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return ArrayType(batch + b.shape[-2:], floating(promote(a.dtype, b.dtype)))


def _solve(a: Data, b: Data) -> Any:
    # With one axis fewer than `a`, NumPy 1 would take `b` for a stack of vectors.
    return onp.linalg.solve(a, b[(None,) * (a.ndim - b.ndim)])


def _solve_grad(
    wanted: Sequence[bool], dx: ndarray, x: ndarray, a: ndarray, b: ndarray
) -> list[ndarray | None]:
    db = call("solve_matrices", a.mT, dx)
    return [-(db @ x.mT) if wanted[0] else None, db]


solve_matrices = Op(
    "solve_matrices", infer=_solution_type, compute=lapack("solve", _solve), grad=_solve_grad
)


def _solve_any(a: ndarray, b: ndarray) -> Any:
    if b.ndim in (1, a.ndim - 1):
        return solve_matrices(a, b[..., None]).squeeze(-1)
    return solve_matrices(a, b)


solve = Op("solve", formula=_solve_any, mxnet="_npi_solve")


def _cofactors(a: Data) -> Any:
    """det(A) A⁻ᵀ, which has a limit for a singular A that the SVD gives."""
    determinants = onp.linalg.det(a)
    if onp.all(determinants != 0):
        return determinants[..., None, None] * onp.linalg.inv(a).swapaxes(-1, -2)
    u, s, vt = onp.linalg.svd(a)
    others = onp.where(onp.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return onp.linalg.det(u @ vt)[..., None, None] * (u * others[..., None, :]) @ vt


def _cofactors_grad(dy: ndarray, y: ndarray, a: ndarray) -> Any:
    return (dy * y).sum((-2, -1), keepdims=True) * inv(a).mT - y @ dy.mT @ inv(a).mT


cofactors = Op(
    "cofactors",
    infer=squares,
    compute=lapack("det", _cofactors),
    grad=[_cofactors_grad],
    in_files=False,
)

det = Op(
    "det",
    infer=_numbers,
    compute=lapack("det", onp.linalg.det),
    grad=[lambda dy, y, a: dy[..., None, None] * cofactors(a)],
    mxnet="_linalg_det",
)

slogdet = Op[Arrays](
    "slogdet",
    outputs=2,
    infer=lambda a: (_numbers(a),) * 2,
    compute=lapack("slogdet", onp.linalg.slogdet),
    grad=[lambda dy, y, a: None if dy[1] is None else dy[1][..., None, None] * inv(a).mT],
    mxnet="_linalg_slogdet",
)


def _pinv_type(a: ArrayType, rtol: ArrayType, hermitian: bool) -> ArrayType:
    *batch, rows, columns = (squares(a) if hermitian else matrices(a)).shape
    if broadcast_shapes(rtol.shape, tuple(batch)) != tuple(batch):
        raise ShapeError(f"rtol has shape {rtol.shape}; expected one value for each of {a.shape}")
    return matrices(a).with_shape((*batch, columns, rows))


def _pinv_grad(dy: ndarray, p: ndarray, a: ndarray, rtol: ndarray, hermitian: bool) -> ndarray:
    """It holds while the rank stays the same, and needs no gaps between singular values."""
    left, right = dy.mT @ p @ p.mT, p.mT @ p @ dy.mT
    return left - a @ (p @ left) + right - right @ p @ a - p.mT @ dy @ p.mT


pinv = Op(
    "pinv",
    attrs={"hermitian": False},
    infer=_pinv_type,
    compute=lapack("pinv", onp.linalg.pinv),
    grad=[_pinv_grad],
)
