"""Linear algebra. Unless a function says otherwise, all axes before the last two are a batch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.core.array import as_array, as_attribute, call, deliver, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.core.sizes import hint, max_size
from minigluon.core.types import FLOAT32, as_tuple, normalize_axes, promote
from minigluon.ops import linalg as ops, norms
from minigluon.ops.linalg import LinAlgError

# fmt: off
__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]
# fmt: on

Pair = tuple[ndarray, ndarray]

# Norms


def _order(ord: Any) -> Any:
    if isinstance(ord, str) and ord not in ("fro", "nuc", "inf", "-inf"):
        raise ArgumentError(f"ord is {ord!r}; expected a number, 'fro', 'nuc', 'inf' or '-inf'")
    if ord in (None, "fro", "nuc"):
        return ord
    return int(ord) if float(ord).is_integer() else float(ord)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """`vector_norm` along one axis, or `matrix_norm` along two.

    Without `axis`, it is the Euclidean length of all of `x`; or, given `ord`, the norm of a vector
    or of the matrices in the last two axes.
    """
    x, order, axis = as_array(x), _order(ord), as_attribute(axis)
    if axis is None and order is None:
        return call("linalg_norm", x, keepdims=bool(keepdims))
    axes = tuple(range(x.ndim))[-2:] if axis is None else as_tuple(axis)
    if order == "fro" and len(axes) != 2:
        raise ArgumentError("the Frobenius norm is for matrices: give two axes")
    flag = norms.EUCLIDEAN if order == "fro" else norms.FLAGS.get(order, norms.NUMBERED)
    number = order if flag == norms.NUMBERED else 2
    return call("linalg_norm", x, ord=number, flag=flag, axis=axes, keepdims=bool(keepdims))


def vector_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """(Σ |x|^ord)^(1 / ord) over the given axes, or all; `ord` is 2 by default.

    ±inf give the largest and the smallest |x|, and 0 counts the elements that are not zero.
    """
    order = 2 if ord is None else _order(ord)
    if isinstance(order, str):
        raise ArgumentError(f"ord is {ord!r}, which is for matrices; expected a number")
    axis = as_attribute(axis)
    return call("vector_norm", as_array(x), ord=order, axis=axis, keepdims=bool(keepdims))


def matrix_norm(x: Any, ord: Any = "fro", axis: Any = (-2, -1), keepdims: bool = False) -> ndarray:
    """The Frobenius norm, or with "nuc" the sum of the singular values.

    1, 2 and inf give the largest column sum of |x|, singular value and row sum of |x|; their
    negatives give the smallest.
    """
    if len(as_tuple(axis)) != 2:
        raise ShapeError(f"axis is {axis!r}; a matrix norm needs two")
    return norm(x, ord, axis, keepdims)


def cond(x: Any, p: Any = None) -> ndarray:
    """The condition number |x| |x⁻¹| in the matrix norm `p`, by default 2.

    Only for ±2 may `x` be singular, or other than square.
    """
    if p not in (None, 2, -2):
        return matrix_norm(x, p) * matrix_norm(inv(x), p)
    values = svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


# Factorizations


def cholesky(a: Any, upper: bool = False) -> ndarray:
    """The lower triangular L with a = L Lᵀ, from the lower triangle of a positive definite `a`.

    With `upper`, it is Lᵀ, from the upper triangle.
    """
    return cholesky(as_array(a).mT).mT if upper else call("cholesky", as_array(a))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and an upper triangular R, with a = Q R; in mode "r", only R."""
    if mode not in ("reduced", "r"):
        raise UnsupportedError(f"qr has no mode {mode!r}; use 'reduced' or 'r'")
    factors = ops.qr(as_array(a))
    return factors[1] if mode == "r" else factors


def svd(a: Any) -> tuple[ndarray, ndarray, ndarray]:
    """The reduced U, S and Vᵀ with a = (U * S) @ Vᵀ. S descends."""
    u, s, vt = ops.svd(as_array(a))
    return u, s, vt


def svdvals(a: Any) -> ndarray:
    """The singular values, in descending order."""
    return svd(a)[1]


def eigh(a: Any, upper: bool = False) -> Pair:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    Only the lower triangle is read, or the `upper` one.
    """
    values, vectors = ops.eigh(as_array(a).mT if upper else as_array(a))
    return values, vectors


def eigvalsh(a: Any, upper: bool = False) -> ndarray:
    """The eigenvalues of `eigh`."""
    return eigh(a, upper)[0]


def eig(a: Any) -> Pair:
    """The eigenvalues, which must be real, in no set order; and the eigenvectors as columns."""
    values, vectors = ops.eig(as_array(a))
    return values, vectors


def eigvals(a: Any) -> ndarray:
    """The eigenvalues of `eig`."""
    return eig(a)[0]


# Inverses and linear systems


def inv(a: Any) -> ndarray:
    """The inverse."""
    return call("inv", as_array(a))


def det(a: Any) -> ndarray:
    """The determinant."""
    return call("det", as_array(a))


def slogdet(a: Any) -> Pair:
    """The sign of the determinant, and the logarithm of its magnitude."""
    sign, logarithm = ops.slogdet(as_array(a))
    return sign, logarithm


def solve(a: Any, b: Any) -> ndarray:
    """The x with a @ x = b. `b` holds vectors if it has one axis, or one fewer than `a`."""
    return call("solve", as_array(a), as_array(b))


def _epsilon(a: ndarray) -> float:
    return float(onp.finfo(promote(a.dtype, FLOAT32)).eps)


def _tolerance(a: ndarray, rtol: Any) -> ndarray:
    if rtol is not None and not isinstance(rtol, int | float):
        return as_array(rtol)
    if rtol is None:
        rtol = max_size(*a.shape[-2:]) * _epsilon(a)
    return np.full((), rtol, promote(a.dtype, FLOAT32))


def pinv(a: Any, rtol: Any = None, hermitian: bool = False) -> ndarray:
    """The Moore-Penrose inverse. Singular values up to `rtol` times the largest count as zero.

    `rtol` is by default the longer side times the dtype's epsilon. `hermitian` says that `a` is
    symmetric, so that only its lower triangle is read.
    """
    a = as_array(a)
    ops.matrices(a.type)
    return call("pinv", a, _tolerance(a, rtol), hermitian=bool(hermitian))


def matrix_rank(M: Any, rtol: Any = None, hermitian: bool = False) -> ndarray:
    """How many singular values exceed `rtol` times the largest. The options are those of `pinv`."""
    a = as_array(M)
    if a.ndim < 2:
        return (a != 0).any().astype("int64")
    values = abs(eigvalsh(a)) if hermitian else svdvals(a)
    largest = vector_norm(values, math.inf, -1)
    return (values > (largest * _tolerance(a, rtol))[..., None]).sum(-1)


def lstsq(a: Any, b: Any, rcond: Any = "warn") -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """For one matrix: the shortest x that minimizes |a x - b|, the squared residual of each column
    of `b`, the rank of `a` and its singular values.

    `rcond` is `pinv`'s `rtol`; "warn", or a number outside (0, 1), means the dtype's epsilon. The
    residuals are empty unless `a` is tall and of full rank.
    """
    a, b = as_array(a), as_array(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.type.shape[0] != b.type.shape[0]:
        raise ShapeError(
            f"lstsq: got shapes {a.type.shape} and {b.type.shape}; "
            "expected (m, n) and either (m,) or (m, k)"
        )
    rtol = rcond if rcond is None or (rcond != "warn" and 0 < rcond < 1) else _epsilon(a)
    x, rank = pinv(a, rtol) @ b, matrix_rank(a, rtol)
    residuals = np.square(a @ x - b).sum(0).reshape(-1)
    if a.shape[0] <= a.shape[1]:
        return x, residuals[:0], rank, svdvals(a)
    return x, residuals[np.broadcast_to(rank == a.shape[1], residuals.shape)], rank, svdvals(a)


def _unfolded(a: ndarray, split: int) -> ndarray:
    """The square matrix whose rows run through the first `split` axes."""
    shape = a.type.shape
    if math.prod(shape[:split]) != math.prod(shape[split:]):
        raise ShapeError(f"shapes {shape[:split]} and {shape[split:]} differ in size")
    return a.reshape(math.prod(a.shape[:split]), math.prod(a.shape[split:]))


def tensorinv(a: Any, ind: int = 2) -> ndarray:
    """The inverse of one array under `tensordot(·, a, ind)`."""
    a = as_array(a)
    if ind < 1:
        raise ArgumentError(f"ind is {ind}; expected a positive number of axes")
    return inv(_unfolded(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: Any, b: Any, axes: Any = None) -> ndarray:
    """The x with `tensordot(a, x, x.ndim)` = b, once the given axes of `a` are moved to its end."""
    a, b = as_array(a), as_array(b)
    moved = normalize_axes(() if axes is None else axes, a.ndim)
    a = a.transpose(*(axis for axis in range(a.ndim) if axis not in moved), *moved)
    shape = a.shape[b.ndim - a.ndim :]  # as in NumPy, all of it if `b` has as many axes
    return solve(_unfolded(a, b.ndim), b.reshape(-1)).reshape(shape)


# Products


def matrix_power(a: Any, n: int) -> ndarray:
    """The product of `n` copies of a square matrix, or of -`n` copies of its inverse."""
    a, n = as_array(a), operator.index(n)
    ops.squares(a.type)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return (
            a.copy()
            if n
            else np.full_like(a, 0) + np.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        )
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def multi_dot(arrays: Sequence[Any], *, out: ndarray | None = None) -> ndarray:
    """The product of matrices, in the cheapest order. The first and last may be vectors."""
    factors = [as_array(x) for x in arrays]
    shapes = [x.type.shape for x in factors]
    if len(shapes) < 2 or {*map(len, shapes)} - {1, 2} or {*map(len, shapes[1:-1])} - {2}:
        raise ShapeError(f"multi_dot: got shapes {shapes}; expected two or more matrices")
    sizes = hint(
        [math.prod(shapes[0][:-1]), *(x[0] for x in shapes[1:]), math.prod(shapes[-1][1:])]
    )

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The fewest multiplications for these factors, and where the last product divides them."""
        ends = sizes[start] * sizes[stop]
        splits = range(start + 1, stop)
        costs = ((best(start, i)[0] + best(i, stop)[0] + ends * sizes[i], i) for i in splits)
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> ndarray:
        split = best(start, stop)[1]
        return factors[start] if split == start else product(start, split) @ product(split, stop)

    return deliver(product(0, len(factors)), out)


def matmul(a: Any, b: Any) -> ndarray:
    """a @ b"""
    return np.matmul(a, b)


def vecdot(a: Any, b: Any, axis: int | None = None) -> ndarray:
    """The dot products of the vectors along `axis`, by default the last. The others broadcast."""
    left, right = (np.moveaxis(x, -1 if axis is None else axis, -1) for x in (a, b))
    return (left[..., None, :] @ right[..., None]).squeeze((-2, -1))


def cross(a: Any, b: Any, axis: int = -1) -> ndarray:
    """The cross products of the vectors along `axis`."""
    return np.cross(a, b, axis=axis)


def outer(a: Any, b: Any) -> ndarray:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return np.outer(a, b)


def tensordot(a: Any, b: Any, axes: Any = 2) -> ndarray:
    """The same as `np.tensordot`."""
    return np.tensordot(a, b, axes)


def matrix_transpose(a: Any) -> ndarray:
    """The last two axes exchanged."""
    return as_array(a).mT


def diagonal(a: Any, offset: int = 0) -> ndarray:
    """The diagonal `offset` places above the main one."""
    return np.diagonal(a, offset, -2, -1)


def trace(a: Any, offset: int = 0) -> ndarray:
    """The sum of `diagonal`."""
    return diagonal(a, offset).sum(-1)
