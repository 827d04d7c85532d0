"""What the image operators share, and the step from an image to a network's input."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Op
from minigluon.core.types import FLOAT32, ArrayType, Data, DType, as_dtype, as_tuple, floating
from minigluon.ops.shape import move_axis


def expect_image(x: ArrayType, channels: int | None = None) -> ArrayType:
    if x.ndim not in (3, 4) or 0 in x.shape[-3:] or channels not in (None, x.shape[-1]):
        raise ShapeError(
            f"the image has shape {x.shape}; expected (height, width, {channels or 'channels'}) "
            "or a batch of those"
        )
    return x


def as_floats(x: Data) -> Data:
    """The values in a float dtype that is wide enough to compute with them."""
    return x.astype(onp.promote_types(x.dtype, FLOAT32), copy=False)


def saturated(values: Data, dtype: DType) -> Data:
    """Float values as `dtype`: for integers the nearest ones in its range."""
    if dtype.kind in "iu":
        values = onp.rint(values).clip(onp.iinfo(dtype).min, onp.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


image_constants = Op(
    "image_constants",
    attrs={"values": REQUIRED, "dtype": REQUIRED},
    infer=lambda values, dtype: ArrayType((len(values),), as_dtype(dtype)),
    compute=lambda values, dtype: onp.array(values).astype(dtype),
)


def _to_tensor(x: ndarray) -> ndarray:
    expect_image(x.type)
    return move_axis(x, -1, -3).astype(FLOAT32) / 255


to_tensor = Op("image_to_tensor", formula=_to_tensor, mxnet="_image_to_tensor")


def _normalize(x: ndarray, mean: Any, std: Any) -> ndarray:
    mean, std = as_tuple(mean), as_tuple(std)
    if x.ndim not in (3, 4) or not {len(mean), len(std)} <= {1, x.type.shape[-3]}:
        raise ShapeError(
            f"got {len(mean)} means and {len(std)} deviations for shape {x.type.shape}; expected "
            "one or one for each channel of (channels, height, width). ToTensor comes first"
        )
    if 0 in std:
        raise ArgumentError(f"std is {std}; cannot divide by 0")
    shift, scale = (
        image_constants(values=values, dtype=floating(x.dtype).name).reshape(-1, 1, 1)
        for values in (mean, std)
    )
    return (x - shift) / scale


normalize = Op(
    "image_normalize", attrs={"mean": 0.0, "std": 1.0}, formula=_normalize, mxnet="_image_normalize"
)
