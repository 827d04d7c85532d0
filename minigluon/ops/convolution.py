"""Convolution in one to three dimensions, its two gradients, and its transpose.

Data is (batch, channels, ...) and weights are (filters, channels / groups, ...). The first three
operators are the three derivatives of one trilinear form, so each one's gradients are the others.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Spelling, Trait
from minigluon.core.types import ArrayType, Data, Shape, as_tuple
from minigluon.ops import summation, window
from minigluon.ops.checks import expect_at_least, expect_bias, expect_dtype_of_weights, expect_shape

GEOMETRY = {"kernel": REQUIRED, "stride": (), "pad": (), "dilate": (), "num_group": 1}
CONVOLUTION = {**GEOMETRY, "num_filter": REQUIRED, "no_bias": False}


def check_groups(shape: Shape, num_filter: int, num_group: int) -> None:
    expect_at_least("num_filter", num_filter, 1)
    expect_at_least("num_group", num_group, 1)
    if num_filter % num_group:
        raise ArgumentError(f"{num_filter} filters cannot form {num_group} equal groups")
    if shape[1] % num_group:
        raise ShapeError(
            f"the input of shape {shape} has {shape[1]} channels; expected a multiple of "
            f"{num_group}, the number of groups"
        )


def _weight_shapes(shape: Shape, num_filter: int, num_group: int, **attrs: Any) -> list[Shape]:
    window.slides(shape, **attrs)
    check_groups(shape, num_filter, num_group)
    return [(num_filter, shape[1] // num_group, *as_tuple(attrs["kernel"])), (num_filter,)]


def convolved_shape(x: ArrayType, weight: ArrayType, **attrs: Any) -> Shape:
    expected = _weight_shapes(x.shape, **attrs)[0]
    if (weight.shape[:1], weight.shape[2:]) != (expected[:1], expected[2:]):
        raise ShapeError(f"the weight has shape {weight.shape}; expected {expected}")
    if weight.shape != expected:
        raise ShapeError(
            f"the input of shape {x.shape} has {x.shape[1]} channels; expected "
            f"{weight.shape[1] * attrs['num_group']}, for a weight of shape {weight.shape}"
        )
    return (x.shape[0], expected[0], *window.output_size(window.slides(x.shape, **attrs)))


def _convolution_type(x: ArrayType, weight: ArrayType, *bias: ArrayType, **attrs: Any) -> ArrayType:
    shape = convolved_shape(x, weight, **attrs)
    expect_dtype_of_weights(x, weight)
    expect_bias(bias, attrs["no_bias"], shape[1], x.dtype)
    return x.with_shape(shape)


def _by_group(x: Data, groups: int) -> Data:
    """(batch, channels, ...) as (batch, groups, channels / groups, pixels)."""
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _matrices(weight: Data, groups: int) -> Data:
    """One tap's (filters, channels) as (groups, filters / groups, channels), for BLAS."""
    wide = onp.ascontiguousarray(weight, onp.promote_types(weight.dtype, onp.float32))
    return wide.reshape(groups, len(weight) // groups, weight.shape[1])


def convolve(x: Data, weight: Data, *bias: Data, num_group: int, **attrs: Any) -> Any:
    """Each tap of the kernel adds a matrix product over the channels."""
    axes = window.slides(x.shape, **attrs)
    source = window.padded(x, axes)
    total: Any = sum(
        _matrices(weight[tap], num_group) @ _by_group(source[pixels], num_group)
        for tap, pixels in window.taps(axes)
    )
    y = total.reshape(len(x), len(weight), *window.output_size(axes))
    return y + per_channel(bias[0], y.ndim) if bias else y


def per_channel(vector: Any, ndim: int, axis: int = 1) -> Any:
    """A vector shaped to broadcast along `axis` of an array of `ndim` dimensions."""
    return vector.reshape(vector.size, *[1] * (ndim - 1 - axis % ndim))


def _data_gradient(dy: Data, weight: Data, shape: Shape, num_group: int, **attrs: Any) -> Any:
    axes = window.slides(shape, **attrs)
    dx = onp.zeros(window.padded_shape(shape, axes), dy.dtype)
    for tap, pixels in window.taps(axes):
        share = _matrices(weight[tap], num_group).swapaxes(1, 2) @ _by_group(dy, num_group)
        dx[pixels] += share.reshape(*shape[:2], *dy.shape[2:])
    return dx[window.interior(axes)]


def _weight_gradient(dy: Data, x: Data, num_group: int, **attrs: Any) -> Data:
    axes = window.slides(x.shape, **attrs)
    source = window.padded(x, axes)
    dw = onp.empty(_weight_gradient_type(dy, x, num_group=num_group, **attrs).shape, dy.dtype)
    for tap, pixels in window.taps(axes):
        products = _by_group(dy, num_group) @ _by_group(source[pixels], num_group).swapaxes(2, 3)
        dw[tap] = summation.total(products, 0).reshape(dw.shape[:2])
    return dw


def _weight_gradient_type(dy: Any, x: Any, **attrs: Any) -> ArrayType:
    return ArrayType(_weight_shapes(x.shape, num_filter=dy.shape[1], **attrs)[0], dy.dtype)


def _geometry(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: attrs[name] for name in GEOMETRY}


def _y(x: Any, weight: Any, attrs: dict[str, Any]) -> Any:
    return convolution(x, weight, num_filter=weight.shape[0], no_bias=True, **_geometry(attrs))


def _dx(dy: Any, weight: Any, x: Any, attrs: dict[str, Any]) -> Any:
    return convolution_data_grad(dy, weight, shape=x.shape, **_geometry(attrs))


def _dw(dy: Any, x: Any, attrs: dict[str, Any]) -> Any:
    return convolution_weight_grad(dy, x, **_geometry(attrs))


# Attributes with which MXNet tunes its own kernels.
TUNING = dict.fromkeys(["workspace", "cudnn_tune", "cudnn_off"], ANY_VALUE)
LAYOUT = {"layout": (None, *window.CHANNELS_FIRST)}

convolution: Op = Op(
    "convolution",
    attrs=CONVOLUTION,
    infer=_convolution_type,
    compute=convolve,
    grad=(
        lambda dy, y, x, weight, *bias, **attrs: _dx(dy, weight, x, attrs),
        lambda dy, y, x, weight, *bias, **attrs: _dw(dy, x, attrs),
        lambda dy, *others, **attrs: dy.sum((0, *range(2, dy.ndim))),
    ),
    weights=_weight_shapes,
    mxnet=Spelling("Convolution", {}, TUNING | LAYOUT),
    traits=Trait.LAYER | Trait.CONTRACTION,
)

convolution_data_grad: Op = Op(
    "convolution_data_grad",
    attrs={**GEOMETRY, "shape": REQUIRED, "is_layer": False},  # whose small results count too
    infer=lambda dy, weight, shape, **_: dy.with_shape(shape),
    compute=_data_gradient,
    in_files=False,
    grad=(
        lambda ddx, dx, dy, weight, **attrs: _y(ddx, weight, attrs),
        lambda ddx, dx, dy, weight, **attrs: _dw(dy, ddx, attrs),
    ),
)

convolution_weight_grad: Op = Op(
    "convolution_weight_grad",
    attrs=GEOMETRY,
    infer=_weight_gradient_type,
    compute=_weight_gradient,
    in_files=False,
    grad=(
        lambda ddw, dw, dy, x, **attrs: _y(x, ddw, attrs),
        lambda ddw, dw, dy, x, **attrs: _dx(dy, ddw, x, attrs),
    ),
)


# Transposed convolution: the gradient of a convolution's data, used as a layer.


def _transposed_weight_shapes(
    shape: Shape, num_filter: int, num_group: int, **attrs: Any
) -> list[Shape]:
    kernel = window.geometry(shape, attrs["kernel"], (), (), ())[0]
    check_groups(shape, num_filter, num_group)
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
    return convolution_data_grad(x, weight, shape=shape, pad=pad, is_layer=True, **attrs)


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
    expected = _transposed_weight_shapes(x.shape, num_filter, **attrs)[0]
    if weight.shape != expected:
        expect_shape(f"deconvolution: for an input of {x.shape}, the weight", weight.type, expected)
    expect_dtype_of_weights(x.type, weight.type)
    expect_bias(tuple(array.type for array in bias), no_bias, num_filter, x.dtype)
    if any(as_tuple(target_shape)):
        whole = _transposed(x, weight, **attrs | {"pad": (), "adj": ()})
        y = _cropped(whole, window.per_axis("target_shape", target_shape, x.ndim - 2, 1))
    else:
        y = _transposed(x, weight, **attrs)
    return y + per_channel(bias[0], y.ndim) if bias else y


deconvolution = Op(
    "deconvolution",
    attrs={**CONVOLUTION, "no_bias": True, "adj": (), "target_shape": ()},
    formula=_deconvolve,
    weights=_transposed_weight_shapes,
    mxnet=Spelling("Deconvolution", {}, TUNING | LAYOUT),
    traits=Trait.LAYER | Trait.CONTRACTION,
)
