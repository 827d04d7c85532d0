"""The `_linalg_` operators, which have the names of BLAS and LAPACK routines."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Trait
from minigluon.ops.classic.define import classic, with_an_axis
from minigluon.ops.creation import coordinates
from minigluon.ops.diagonals import diagonal, tril, triu
from minigluon.ops.elementwise import select
from minigluon.ops.linalg import cholesky, eigh, inv, qr, solve_matrices, squares
from minigluon.ops.shape import join, move_axis


def _gemm2(
    a: ndarray, b: ndarray, transpose_a: bool, transpose_b: bool, alpha: float, axis: int
) -> Any:
    """alpha × a @ b, for matrices whose rows lie along `axis`."""
    if axis != -2:
        a, b = move_axis(a, axis, -2), move_axis(b, axis, -2)
    product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b) * alpha
    return product if axis == -2 else move_axis(product, -2, axis)


def _triangle(a: ndarray, lower: bool, transpose: bool = False) -> Any:
    squares(a.type)
    part = tril(a) if lower else triu(a)
    return part.mT if transpose else part


def _trmm(a: ndarray, b: ndarray, rightside: bool, alpha: float, **form: bool) -> Any:
    return alpha * (b @ _triangle(a, **form) if rightside else _triangle(a, **form) @ b)


def _trsm(a: ndarray, b: ndarray, rightside: bool, alpha: float, **form: bool) -> Any:
    a = _triangle(a, **form)
    return alpha * (solve_matrices(a.mT, b.mT).mT if rightside else solve_matrices(a, b))


def _potri(factor: ndarray, lower: bool) -> Any:
    """The inverse of the matrix that has this Cholesky factor."""
    inverse = inv(_triangle(factor, lower, transpose=not lower))
    return inverse.mT @ inverse


def _gelqf(a: ndarray) -> tuple[ndarray, ndarray]:
    """Q with orthonormal rows, and a lower triangular L, such that a = L @ Q."""
    q, r = qr(a.mT)
    return q.mT, r.mT


def _syevd(a: ndarray) -> tuple[ndarray, ndarray]:
    """Eigenvectors as rows, each with a positive largest element, and rising eigenvalues."""
    values, vectors = eigh(a)
    largest = call("pick", vectors.mT, abs(vectors).argmax(-2), keepdims=True)
    return vectors.mT * call("sign", largest), values


def _extractdiag(a: ndarray, offset: int = 0) -> Any:
    squares(a.type)
    return diagonal(a, offset=offset, axis1=-2, axis2=-1)


def _placed(values: ndarray, where: ndarray, number: ndarray) -> ndarray:
    """Matrices with `values[..., number]` at the places `where`, and zeros elsewhere."""
    return select(where, call("take", values, number, axis=-1), 0)


def _grid(size: int) -> tuple[ndarray, ndarray]:
    return coordinates((size, size), 0), coordinates((size, size), 1)


def _makediag(values: ndarray, offset: int) -> ndarray:
    row, column = _grid(values.shape[-1] + abs(offset))
    return _placed(values, column - row == offset, row + min(offset, 0))


def _is_upper(offset: int, lower: bool) -> bool:
    return offset > 0 or (offset == 0 and not lower)


def _extracttrian(a: ndarray, offset: int, lower: bool) -> ndarray:
    """The triangle from diagonal `offset` outwards: a lower one by rows, an upper by columns."""
    a, skipped = a.mT if _is_upper(offset, lower) else a, abs(offset)
    rows = range(skipped, squares(a.type).shape[-1])
    return join([a[..., row, : row - skipped + 1] for row in rows], -1)


def _maketrian(values: ndarray, offset: int, lower: bool) -> ndarray:
    count = values.shape[-1]
    side = math.isqrt(2 * count)
    if side * (side + 1) != 2 * count:
        raise ShapeError(f"maketrian: no triangle has {count} elements")
    row, column = _grid(side + abs(offset))
    row = row - abs(offset)
    matrices = _placed(values, column <= row, row * (row + 1) // 2 + column)
    return matrices.mT if _is_upper(offset, lower) else matrices


_PRODUCT = {"transpose_a": False, "transpose_b": False, "alpha": 1.0, "axis": -2}
_TRIANGULAR = {"transpose": False, "rightside": False, "lower": True, "alpha": 1.0}

classic("_linalg_gemm2", _gemm2, **_PRODUCT, traits=Trait.CONTRACTION)
classic(
    "_linalg_gemm",
    lambda a, b, c, beta, **attrs: _gemm2(a, b, **attrs) + beta * c,
    **_PRODUCT,
    beta=1.0,
)
classic(
    "_linalg_syrk",
    lambda a, transpose, alpha: _gemm2(a, a, transpose, not transpose, alpha, -2),
    transpose=False,
    alpha=1.0,
)
classic("_linalg_trmm", _trmm, **_TRIANGULAR)
classic("_linalg_trsm", _trsm, **_TRIANGULAR)
classic("_linalg_potrf", lambda a, lower: cholesky(a) if lower else cholesky(a.mT).mT, lower=True)
classic("_linalg_potri", _potri, lower=True)
classic("_linalg_gelqf", _gelqf, 2)
classic("_linalg_syevd", _syevd, 2)
classic("_linalg_sumlogdiag", lambda a: with_an_axis(call("log", _extractdiag(a)).sum(-1)))
classic("_linalg_extractdiag", _extractdiag, offset=0)
classic("_linalg_makediag", _makediag, offset=0)
classic("_linalg_extracttrian", _extracttrian, offset=0, lower=True)
classic("_linalg_maketrian", _maketrian, offset=0, lower=True)
