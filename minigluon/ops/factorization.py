"""Factorizations of the matrices in the last two axes.

Those of a symmetric matrix read its lower triangle, and give it a symmetric gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.op import Arrays, Op, Spelling
from minigluon.core.sizes import min_size
from minigluon.core.types import ArrayType, Data
from minigluon.ops.creation import arange, full_like
from minigluon.ops.elementwise import select
from minigluon.ops.linalg import inv, lapack, matrices, solve_matrices, squares
from minigluon.ops.shape import concatenate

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
