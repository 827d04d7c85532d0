"""Arrays to test with. `mx.random.seed` fixes the random ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon import nd, np
from minigluon.core import random
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.types import Data, Shape, as_dtype, as_tuple
from minigluon.nd.sparse_array import from_parts
from minigluon.ops.checks import expect_probability
from minigluon.ops.sparse import Compressed

# fmt: off
__all__ = [
    "assign_each", "assign_each2", "collapse_sum_like", "create_2d_np_tensor", "create_2d_tensor",
    "create_sparse_array", "create_vector", "new_matrix_with_real_eigvals_2d",
    "new_matrix_with_real_eigvals_nd", "new_orthonormal_matrix_2d",
    "new_sym_matrix_with_real_eigvals_2d", "new_sym_matrix_with_real_eigvals_nd", "np_reduce",
    "rand_coord_2d", "rand_ndarray", "rand_shape_2d", "rand_shape_3d", "rand_shape_nd",
    "rand_sparse_ndarray", "random_arrays", "random_sample", "random_uniform_arrays",
]
# fmt: on


def _generator() -> onp.random.Generator:
    return random.generator(random.next_key())


def _random_shape(limits: Sequence[int], allow_zero_size: bool) -> Shape:
    return tuple(int(np.random.randint(1 - allow_zero_size, limit + 1)) for limit in limits)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """A random shape of `num_dim` sizes, none above `dim`."""
    return _random_shape([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """A random shape with at most these sizes."""
    return _random_shape([dim0, dim1], allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> Shape:
    """A random shape with at most these sizes."""
    return _random_shape([dim0, dim1, dim2], allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, ...]:
    """A random (x, y), each from its low up to, but without, its high."""
    return tuple(_generator().integers((x_low, y_low), (x_high, y_high)).tolist())


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """`k` distinct items in a random order."""
    return [population[index] for index in _generator().choice(len(population), k, replace=False)]


def random_arrays(*shapes: Shape) -> Any:
    """NumPy arrays of standard Gaussian float32; one by itself, or a list of several."""
    arrays = [_generator().standard_normal(shape, "float32") for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(
    *shapes: Shape, low: float = 0.0, high: float = 1.0, dtype: Any = None
) -> list[Data]:
    """A list of NumPy arrays of uniform samples."""
    return [_generator().uniform(low, high, shape).astype(as_dtype(dtype)) for shape in shapes]


def rand_sparse_ndarray(
    shape: Shape,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Device | None = None,
) -> tuple[Any, tuple[Data, ...]]:
    """A sparse array, and its parts in NumPy: (data, indices), or (indptr, indices, data).

    It stores a random share `density` of its elements or rows, or the rows `rsp_indices`. The
    values are uniform or `data_init`, passed through `modifier_func`.
    """
    check_choice("distribution", distribution, None, "uniform")
    rng, shape = _generator(), as_tuple(shape)
    density = rng.random() if density is None else expect_probability("density", density)
    is_stored = rng.random(shape if stype == "csr" else shape[:1]) < density
    if rsp_indices is not None:
        if stype != "row_sparse":
            raise ArgumentError(f"rsp_indices are for a row_sparse array, not {stype}")
        is_stored = onp.isin(range(shape[0]), rsp_indices)
    indices = Compressed.of(is_stored, stype).indices
    size = (len(indices[-1]), *shape[len(indices) :])
    values = rng.random(size) if data_init is None else onp.full(size, data_init)
    values = assign_each(values, modifier_func).astype(as_dtype(dtype))
    if shuffle_csr_indices and stype == "csr":
        for row in onp.split(indices[1], indices[0][1:-1]):
            rng.shuffle(row)
    array = from_parts(Compressed(shape, values.copy(), tuple(x.copy() for x in indices)), ctx)
    return array, (*indices, values) if stype == "csr" else (values, *indices)


def create_sparse_array(
    shape: Shape,
    stype: str,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    """The array of `rand_sparse_ndarray`."""
    options = data_init, rsp_indices, modifier_func, shuffle_csr_indices
    return rand_sparse_ndarray(shape, stype, density, dtype, None, *options)[0]


def rand_ndarray(
    shape: Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Device | None = None,
) -> Any:
    """An `NDArray` of standard Gaussian samples, or the array of `rand_sparse_ndarray`.

    For a dense one, the options of sparse arrays have no effect.
    """
    if stype == "default":
        return nd.random.normal(shape=shape, ctx=ctx).astype(dtype)
    options = modifier_func, shuffle_csr_indices, ctx
    return rand_sparse_ndarray(shape, stype, density, dtype, distribution, None, None, *options)[0]


def create_vector(size: int, dtype: Any = "int64") -> Any:
    """0, 1, 2 and so on, as an `NDArray`."""
    return nd.arange(size, dtype=dtype)


def create_2d_np_tensor(rows: int, columns: int, dtype: Any = "int64") -> Any:
    """A matrix in which each element is the number of its row."""
    return np.arange(rows, dtype=dtype)[:, None].broadcast_to((rows, columns))


def create_2d_tensor(rows: int, columns: int, dtype: Any = "int64") -> Any:
    """`create_2d_np_tensor` as an `NDArray`."""
    return create_2d_np_tensor(rows, columns, dtype).as_nd_ndarray()


def new_orthonormal_matrix_2d(n: int) -> Data:
    """A random orthogonal matrix, in NumPy."""
    return onp.linalg.qr(_generator().standard_normal((n, n))).Q


def _with_eigenvalues(shape: Shape, is_symmetric: bool) -> Any:
    rng = _generator()
    basis = onp.linalg.qr(rng.standard_normal(shape)).Q
    if not is_symmetric:  # and still well conditioned
        basis = basis * rng.uniform(1, 2, (*shape[:-1], 1))
    eigenvalues = rng.uniform(1, 10, shape[:-1]) * rng.choice((-1, 1), shape[:-1])
    return (basis * eigenvalues[..., None, :]) @ onp.linalg.inv(basis)


def new_matrix_with_real_eigvals_nd(shape: Shape) -> Any:
    """Random square matrices with real eigenvalues, in NumPy."""
    return _with_eigenvalues(shape, is_symmetric=False)


def new_sym_matrix_with_real_eigvals_nd(shape: Shape) -> Any:
    """Random symmetric matrices, in NumPy."""
    return _with_eigenvalues(shape, is_symmetric=True)


def new_matrix_with_real_eigvals_2d(n: int) -> Any:
    """One matrix of `new_matrix_with_real_eigvals_nd`."""
    return new_matrix_with_real_eigvals_nd((n, n))


def new_sym_matrix_with_real_eigvals_2d(n: int) -> Any:
    """One matrix of `new_sym_matrix_with_real_eigvals_nd`."""
    return new_sym_matrix_with_real_eigvals_nd((n, n))


# Expected values, in NumPy


def assign_each(the_input: Any, function: Callable[[float], float] | None) -> Any:
    """`function` of each element; without one, a copy."""
    return onp.array(the_input) if function is None else onp.vectorize(function, "d")(the_input)


def assign_each2(input1: Any, input2: Any, function: Callable[..., float] | None) -> Any:
    """`function` of each pair of elements; without one, a copy of `input1`."""
    return onp.array(input1) if function is None else onp.vectorize(function, "d")(input1, input2)


def np_reduce(dat: Data, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """A reduction over several axes, or all, by a function that takes one."""
    axes = sorted(each % dat.ndim for each in (range(dat.ndim) if axis is None else as_tuple(axis)))
    for each in reversed(axes):
        dat = numpy_reduce_func(dat, axis=each)
    return onp.expand_dims(dat, tuple(axes)) if keepdims else dat


def collapse_sum_like(a: Any, shape: Shape) -> Any:
    """Sum over the axes along which `shape` was broadcast to that of `a`."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)
