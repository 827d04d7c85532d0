"""Inverses, linear systems, determinants and factorizations of matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import MXNetError, ShapeError
from minigluon.core.op import Arrays, Op, Rule, Spelling
from minigluon.core.sizes import min_size
from minigluon.core.types import FLOAT32, ArrayType, Data, broadcast_shapes, floating, promote
from minigluon.ops.creation import arange, full_like
from minigluon.ops.elementwise import select
from minigluon.ops.shape import concatenate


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


# Factorizations. Those of a symmetric matrix read its lower triangle, and give it a symmetric
# gradient.


Heads: TypeAlias = Sequence[ndarray | None]


def _depth(x: ndarray) -> ndarray:
    """How far each element of a square matrix lies below the diagonal."""
    positions: ndarray = arange(stop=x.shape[-1], dtype="int64")
    return positions[:, None] - positions


def _diagonal_matrix(values: ndarray) -> ndarray:
    return select(_depth(values) == 0, values[..., None, :], 0)


def _mirrored(x: ndarray) -> ndarray:
    """The symmetric matrix with the same lower triangle."""
    return select(_depth(x) >= 0, x, x.mT)


def _over(x: ndarray, divisor: ndarray) -> ndarray:
    """x / divisor, and 0 where the divisor is. Equal values leave their vectors undetermined."""
    return select(divisor == 0, 0, x / (divisor + (divisor == 0)))


def _gaps(values: ndarray) -> ndarray:
    """Element (i, j) is values[j] - values[i]."""
    return values[..., None, :] - values[..., None]


def _or_zeros(heads: Heads, outputs: Sequence[ndarray]) -> list[ndarray]:
    pairs = zip(heads, outputs, strict=True)
    return [full_like(y, fill_value=0) if dy is None else dy for dy, y in pairs]


def _cholesky_grad(dy: ndarray, lower: ndarray, a: ndarray) -> Any:
    inverse = inv(lower)
    return inverse.mT @ _mirrored(lower.mT @ dy) @ inverse / 2


cholesky = Op(
    "cholesky",
    infer=squares,
    compute=lapack("cholesky", onp.linalg.cholesky),
    grad=[_cholesky_grad],
    mxnet=Spelling("_npi_cholesky", {"lower": True}),
)


def _thin_types(a: ArrayType) -> tuple[ArrayType, ArrayType, ArrayType]:
    """For m × n matrices and k = min(m, n): the types of m × k, k and k × n."""
    *batch, rows, columns = matrices(a).shape
    kind, rank = matrices(a), min_size(rows, columns)
    return (
        kind.with_shape((*batch, rows, rank)),
        kind.with_shape((*batch, rank)),
        kind.with_shape((*batch, rank, columns)),
    )


def _qr_grad(heads: Heads, outputs: Sequence[ndarray], a: ndarray) -> Any:
    (dq, dr), (q, r) = _or_zeros(heads, outputs), outputs
    rows, columns = a.shape[-2:]
    if rows >= columns:
        return solve_matrices(r, (dq + q @ _mirrored(r @ dr.mT - dq.mT @ q)).mT).mT
    # The leading square of a wide matrix determines Q, and the rest of R is Qᵀ times the rest.
    heads = dq + a[..., rows:] @ dr[..., rows:].mT, dr[..., :rows]
    square = _qr_grad(heads, (q, r[..., :rows]), a[..., :rows])
    return concatenate(square, q @ dr[..., rows:], dim=-1)


qr = Op[Arrays](
    "qr",
    outputs=2,
    infer=lambda a: _thin_types(a)[::2],
    compute=lapack("qr", onp.linalg.qr),
    grad=[_qr_grad],
    mxnet="_npi_qr",
)


def _svd_grad(heads: Heads, outputs: Sequence[ndarray], a: ndarray) -> ndarray:
    (du, ds, dvt), (u, s, vt) = _or_zeros(heads, outputs), outputs
    row, column = s[..., None, :], s[..., None]
    if heads[0] is None and heads[2] is None:
        return (u * ds[..., None, :]) @ vt
    left, right = u.mT @ du, vt @ dvt.mT
    turns = _over((left - left.mT) * row + column * (right - right.mT), _gaps(s * s))
    result = u @ (turns + _diagonal_matrix(ds)) @ vt
    rows, columns = a.shape[-2:]
    if rows > columns:  # the longer vectors can also leave the space that they span
        return result + _over(du - u @ left, row) @ vt
    return result + u @ _over(dvt - right.mT @ vt, column) if rows < columns else result


svd = Op[Arrays](
    "svd",
    outputs=3,
    infer=_thin_types,
    compute=lapack("svd", lambda a: onp.linalg.svd(a, full_matrices=False)),
    grad=[_svd_grad],
    mxnet="_npi_svd",
)


def _eigen_types(a: ArrayType) -> tuple[ArrayType, ArrayType]:
    return squares(a).with_shape(a.shape[:-1]), squares(a)


def _in_eigenbasis(heads: Heads, outputs: Sequence[ndarray]) -> ndarray:
    """The gradient of V⁻¹ A V. Eigenvectors have length 1, so no gradient acts along them."""
    (dw, dv), (w, v) = _or_zeros(heads, outputs), outputs
    if heads[1] is None:
        return _diagonal_matrix(dw)
    across = dv - v * (v * dv).sum(-2, keepdims=True)
    return _diagonal_matrix(dw) + _over(v.mT @ across, _gaps(w))


def _eigh_grad(heads: Heads, outputs: Sequence[ndarray], a: ndarray) -> ndarray:
    inner = _in_eigenbasis(heads, outputs)
    return outputs[1] @ ((inner + inner.mT) / 2) @ outputs[1].mT


eigh = Op[Arrays](
    "eigh",
    outputs=2,
    infer=_eigen_types,
    compute=lapack("eigh", onp.linalg.eigh),
    grad=[_eigh_grad],
    mxnet=Spelling("_npi_eigh", {"UPLO": "L"}),
)


def _real_eig(a: Data) -> tuple[Data, Data]:
    values, vectors = onp.linalg.eig(a)
    if values.imag.any():
        raise onp.linalg.LinAlgError("some eigenvalues are complex, and arrays hold real numbers")
    return values.real, vectors.real


def _eig_grad(heads: Heads, outputs: Sequence[ndarray], a: ndarray) -> ndarray:
    return call("solve_matrices", outputs[1].mT, _in_eigenbasis(heads, outputs) @ outputs[1].mT)


eig = Op[Arrays](
    "eig",
    outputs=2,
    infer=_eigen_types,
    compute=lapack("eig", _real_eig),
    grad=[_eig_grad],
    mxnet="_npi_eig",
)
