"""Comparing arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.types import DType, as_dtype

# fmt: off
__all__ = [
    "almost_equal", "assert_allclose", "assert_almost_equal", "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err", "assert_exception", "compare_ndarray_tuple", "effective_dtype",
    "get_atol", "get_etol", "get_rtol", "get_tols", "same", "same_array",
]
# fmt: on

# The relative and absolute tolerance by the size of a float. Other dtypes have to be equal.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}


def _tolerance(dtype: Any) -> tuple[float, float]:
    dtype = onp.dtype(dtype)
    return _TOLERANCES[dtype.itemsize] if dtype.kind == "f" else (0, 0)


def effective_dtype(dat: Any) -> DType:
    """The dtype whose precision an array was computed in, which is its own."""
    return as_dtype(dat.dtype)


def get_rtol(rtol: float | None = None, dtype: Any = "float64") -> float:
    """`rtol`, or else the usual relative tolerance for a dtype."""
    return _tolerance(dtype)[0] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = "float64") -> float:
    """`atol`, or else the usual absolute tolerance for a dtype."""
    return _tolerance(dtype)[1] if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    """`etol`, or else the usual share of elements that may differ, which is 0."""
    return etol or 0


def get_tols(x: Any, y: Any, rtol: float | None, atol: float | None) -> tuple[float, float]:
    """`rtol` and `atol`; for a None, what suits the less exact of two arrays."""
    dtype = max((onp.asarray(each).dtype for each in (x, y)), key=_tolerance)
    return get_rtol(rtol, dtype), get_atol(atol, dtype)


def same_array(array1: ndarray, array2: ndarray) -> bool:
    """Whether two arrays are the same memory."""
    return array1._storage is array2._storage and bool(onp.shares_memory(array1, array2))


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and values are equal."""
    return onp.array_equal(onp.asarray(a), onp.asarray(b))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Any = None,
) -> None:
    """Raise unless |a - b| <= atol + rtol × |b|. The defaults suit the less exact dtype.

    `mismatches`, which sets the length of MXNet's message, has no effect.
    """
    a, b = onp.asarray(a), onp.asarray(b)
    if a.shape != b.shape and not use_broadcast:
        raise AssertionError(f"{names[0]} has shape {a.shape}, and {names[1]} has {b.shape}")
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = onp.broadcast_arrays(a, b)
    onp.testing.assert_allclose(
        a,
        b,
        rtol=rtol,
        atol=atol,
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


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Any = None,
) -> None:
    """As `assert_almost_equal`, but a share `etol` of the elements may differ."""
    rtol, atol = get_tols(a, b, rtol, atol)
    differs = ~onp.isclose(onp.asarray(a), onp.asarray(b), rtol, atol, equal_nan)
    if differs.sum() > get_etol(etol) * differs.size:
        assert_almost_equal(a, b, rtol, atol, names, equal_nan, mismatches=mismatches)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
) -> None:
    """As `assert_almost_equal`, for the places where neither is NaN."""
    a, b = onp.broadcast_arrays(onp.asarray(a), onp.asarray(b))
    counts = ~(onp.isnan(a) | onp.isnan(b))
    assert_almost_equal(a[counts], b[counts], rtol, atol, names)


def compare_ndarray_tuple(
    t1: Any, t2: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    """`assert_almost_equal` for each array of two nested tuples. A None matches anything."""
    if isinstance(t1, tuple | list) and t2 is not None:
        for first, second in zip(t1, t2, strict=True):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)
