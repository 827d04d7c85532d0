"""Classic reductions, sorting and products."""

from __future__ import annotations

import functools
import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import ANY_VALUE, Spelling, Trait
from minigluon.core.types import Axes, normalize_axes
from minigluon.ops.checks import expect_shape
from minigluon.ops.classic.define import also_spelled, classic, with_an_axis, with_dtype_of
from minigluon.ops.elementwise import select
from minigluon.ops.reduction import ALONG, cumsum, sum_
from minigluon.ops.shape import move_axis, stack

_ANY_STORAGE = {"forward_stype": ANY_VALUE}  # a graph's values are dense
_TRANSPOSES = {"transpose_a": False, "transpose_b": False}


def _reduction(name: str, *aliases: str, nan: int | None = None) -> None:
    """With `nan`, it is the variant in which NaN counts as that number."""

    def formula(x: ndarray, axis: Axes, keepdims: bool, exclude: bool) -> ndarray:
        """No axes mean all of them; `exclude` means all but those named."""
        x = x if nan is None else select(call("isnan", x), nan, x)
        axes = normalize_axes(None if axis == () else axis, x.ndim)
        if exclude and axis not in (None, ()):
            axes = tuple(index for index in range(x.ndim) if index not in axes)
        return with_an_axis(with_dtype_of(call(name, x, axis=axes, keepdims=bool(keepdims)), x))

    classic([name if nan is None else f"nan{name}", *aliases], formula, **ALONG, exclude=False)


def _position(name: str) -> None:
    def formula(x: ndarray, axis: int | None, keepdims: bool) -> ndarray:
        return with_an_axis(with_dtype_of(call(name, x, axis=axis, keepdims=bool(keepdims)), x))

    classic(name, formula, **ALONG)


_reduction("sum", "sum_axis")
_reduction("sum", nan=0)
_reduction("prod", nan=1)
_reduction("mean")
_reduction("prod")
_reduction("max", "max_axis")
_reduction("min", "min_axis")
also_spelled(sum_, Spelling("_np_sum", {}, {"initial": (None,)}))
_position("argmax")
_position("argmin")
classic("argmax_channel", lambda x: with_dtype_of(x.argmax(1), x))
also_spelled(cumsum, "_np_cumsum", "cumsum")


def _moments(x: ndarray, axes: Axes, keepdims: bool) -> tuple[ndarray, ...]:
    along: dict[str, Any] = {"axis": None if axes == () else axes, "keepdims": bool(keepdims)}
    return with_an_axis(x.mean(**along)), with_an_axis(x.var(**along))


classic("moments", _moments, 2, axes=None, keepdims=False)


def _ordered(name: str, x: ndarray, axis: int | None, is_ascend: bool) -> ndarray:
    return call(name, x.flatten() if axis is None else x, axis=axis or 0, descending=not is_ascend)


classic("sort", functools.partial(_ordered, "sort"), axis=-1, is_ascend=True)
classic(
    "argsort",
    lambda x, dtype, **attrs: _ordered("argsort", x, **attrs).astype(dtype),
    axis=-1,
    is_ascend=True,
    dtype="float32",
)


def _dot(a: ndarray, b: ndarray, transpose_a: bool, transpose_b: bool) -> ndarray:
    """Sums over the last axis of `a` and the first of `b`; a transpose means the other end."""
    left = move_axis(a, 0, -1) if transpose_a else a
    right = move_axis(b, -1, 0) if transpose_b else b
    if left.shape[-1] != right.shape[0]:
        raise ShapeError(f"dot: shapes {left.shape} and {right.shape} have no common inner size")
    product = left @ right.reshape(right.shape[0], math.prod(right.shape[1:]))
    return with_an_axis(product.reshape(left.shape[:-1] + right.shape[1:]))


def _l2_normalization(x: ndarray, eps: float, mode: str) -> Any:
    check_choice("mode", mode, "instance", "channel", "spatial")
    axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
    return x / call("sqrt", (x * x).sum(tuple(axes), keepdims=True) + eps)


def _khatri_rao(*matrices: ndarray) -> ndarray:
    if any(x.shape[1:] != matrices[0].shape[-1:] for x in matrices):
        shapes = [x.shape for x in matrices]
        raise ShapeError(f"khatri_rao: got shapes {shapes}; expected matrices of equal width")
    product = matrices[0].copy()
    for x in matrices[1:]:
        product = (product[:, None] * x).reshape(product.shape[0] * x.shape[0], x.shape[1])
    return product


def _as_flag(holds: ndarray, dtype: str = "float32") -> ndarray:
    return holds.all().astype(dtype).reshape(1)


def _all_finite(*arrays: ndarray, **_: int) -> ndarray:
    return _as_flag(stack(*(call("isfinite", x).all() for x in arrays)))


def _allclose(a: ndarray, b: ndarray, rtol: float, atol: float, equal_nan: bool) -> ndarray:
    expect_shape("b", b.type, a.shape)
    is_close = (a == b) | ((abs(a - b) <= abs(b) * rtol + atol) & call("isfinite", b))
    return _as_flag(is_close | ((a != a) & (b != b)) if equal_nan else is_close, "int32")


def _sums_of_squares(*arrays: ndarray, scale: float, **_: int) -> ndarray:
    return stack(*(((x.astype("float32") * scale) ** 2).sum() for x in arrays))


_FRESH = {"init_output": (True,)}

classic(Spelling("khatri_rao", counts_inputs=True), _khatri_rao)
classic(Spelling("all_finite", {}, _FRESH), _all_finite)
classic(Spelling("multi_all_finite", {}, _FRESH, True), _all_finite, num_arrays=1)
classic(Spelling("multi_sum_sq", counts_inputs=True), _sums_of_squares, num_arrays=1, scale=1.0)
classic("_contrib_allclose", _allclose, rtol=1e-5, atol=1e-8, equal_nan=True)
classic(
    "_square_sum", lambda x, **along: call("classic_sum", x * x, **along), **ALONG, exclude=False
)
classic(Spelling("dot", {}, _ANY_STORAGE), _dot, **_TRANSPOSES, traits=Trait.CONTRACTION)
classic("L2Normalization", _l2_normalization, eps=1e-10, mode="instance")
