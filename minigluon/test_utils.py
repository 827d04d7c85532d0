"""Helpers for the tests of programs: comparing arrays, and random inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as onp

from minigluon import aliases, nd, np
from minigluon.core.device import Device, current_device, num_gpus
from minigluon.core.types import Data, Shape
from minigluon.nd.ndarray import require_dense

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_exception",
    "default_context",
    "default_device",
    "list_gpus",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "same",
]

default_device = default_context = current_device

# The relative and absolute tolerance by the size of a float. Other dtypes have to be equal.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}


def list_gpus() -> list[int]:
    """The numbers of the GPUs that minigluon can use."""
    return list(range(num_gpus()))


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and values are equal."""
    return onp.array_equal(onp.asarray(a), onp.asarray(b))


def _tolerance(x: Data) -> tuple[float, float]:
    return _TOLERANCES[x.itemsize] if x.dtype.kind == "f" else (0, 0)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> None:
    """Raise unless |a - b| <= atol + rtol × |b|. The defaults suit the less exact dtype."""
    a, b = onp.asarray(a), onp.asarray(b)
    if a.shape != b.shape and not use_broadcast:
        raise AssertionError(f"{names[0]} has shape {a.shape}, and {names[1]} has {b.shape}")
    usual = max(_tolerance(a), _tolerance(b))
    a, b = onp.broadcast_arrays(a, b)
    onp.testing.assert_allclose(
        a,
        b,
        rtol=usual[0] if rtol is None else rtol,
        atol=usual[1] if atol is None else atol,
        equal_nan=equal_nan,
        err_msg=f"{names[0]} differs from {names[1]}",
    )


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True
) -> None:
    """`assert_almost_equal` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `assert_almost_equal` would pass."""
    try:
        assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan, use_broadcast=use_broadcast)
    except AssertionError:
        return False
    return True


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Raise unless `f(*args, **kwargs)` raises this kind of exception."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f!r} did not raise {exception_type!r}")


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


def rand_ndarray(
    shape: Shape, stype: str = "default", *, dtype: Any = None, ctx: Device | None = None
) -> Any:
    """An `NDArray` of standard Gaussian samples."""
    require_dense(stype)
    return nd.random.normal(shape=shape, ctx=ctx).astype(dtype)


if not TYPE_CHECKING:
    __getattr__ = aliases.left_out_of(__name__)
