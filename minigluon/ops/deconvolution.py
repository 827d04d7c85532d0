"""Transposed convolution: the gradient of a convolution's data, used as a layer."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import Op, Spelling, Trait
from minigluon.core.types import Shape, as_tuple
from minigluon.ops import convolution as conv, window
from minigluon.ops.checks import expect_bias, expect_dtype_of_weights, expect_shape


def _weight_shapes(shape: Shape, num_filter: int, num_group: int, **attrs: Any) -> list[Shape]:
    kernel = window.geometry(shape, attrs["kernel"], (), (), ())[0]
    conv.check_groups(shape, num_filter, num_group)
    return [(shape[1], num_filter // num_group, *kernel), (num_filter,)]


def check_overhang(name: str, extra: Shape, stride: Shape) -> None:
    """A convolution leaves less than a stride of its input unread, and only that can come back."""
    if any(size >= step for size, step in zip(extra, stride, strict=True)):
        raise ArgumentError(f"{name} is {extra}; expected less than the stride, {stride}")


def _transposed(x: ndarray, weight: ndarray, pad: Any, adj: Any, **attrs: Any) -> ndarray:
    columns = window.geometry(x.shape, attrs["kernel"], attrs["stride"], pad, attrs["dilate"])
    adj = window.per_axis("adj", adj, x.ndim - 2, 0)
    check_overhang("adj", adj, columns[1])
    sizes = tuple(
        (size - 1) * stride + (kernel - 1) * dilate + 1 - 2 * padding + extra
        for size, kernel, stride, padding, dilate, extra in zip(
            x.shape[2:], *columns, adj, strict=True
        )
    )
    if any(size < 1 for size in (*sizes, *x.shape[2:])):
        raise ShapeError(
            f"deconvolution: the input of shape {x.shape} is too small; it would give {sizes}"
        )
    shape = (x.shape[0], weight.shape[1] * attrs["num_group"], *sizes)
    return conv.convolution_data_grad(x, weight, shape=shape, pad=pad, **attrs)


def _cropped(y: ndarray, target: Shape) -> ndarray:
    spare = [size - wanted for size, wanted in zip(y.shape[2:], target, strict=True)]
    if any(size < 0 for size in spare):
        raise ShapeError(f"deconvolution: target_shape is {target}; the most is {y.shape[2:]}")
    starts = [(size + 1) // 2 for size in spare]
    return y[(..., *(slice(at, at + size) for at, size in zip(starts, target, strict=True)))]


def _deconvolve(
    x: ndarray,
    weight: ndarray,
    *bias: ndarray,
    num_filter: int,
    no_bias: bool,
    target_shape: Shape,
    **attrs: Any,
) -> ndarray:
    expected = _weight_shapes(x.shape, num_filter, **attrs)[0]
    if weight.shape != expected:
        expect_shape(f"deconvolution: for an input of {x.shape}, the weight", weight.type, expected)
    expect_dtype_of_weights(x.type, weight.type)
    expect_bias(tuple(array.type for array in bias), no_bias, num_filter, x.dtype)
    if any(as_tuple(target_shape)):
        whole = _transposed(x, weight, **attrs | {"pad": (), "adj": ()})
        y = _cropped(whole, window.per_axis("target_shape", target_shape, x.ndim - 2, 1))
    else:
        y = _transposed(x, weight, **attrs)
    return y + conv.per_channel(bias[0], y.ndim) if bias else y


deconvolution = Op(
    "deconvolution",
    attrs={**conv.CONVOLUTION, "no_bias": True, "adj": (), "target_shape": ()},
    formula=_deconvolve,
    weights=_weight_shapes,
    mxnet=Spelling("Deconvolution", {}, conv.TUNING | conv.LAYOUT),
    traits=Trait.LAYER | Trait.CONTRACTION,
)
