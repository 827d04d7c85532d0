"""Classic operators that resize or warp NCHW images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Spelling
from minigluon.core.sizes import deferred, is_static
from minigluon.core.types import Shape
from minigluon.ops.checks import expect_at_least, expect_float
from minigluon.ops.classic.define import classic
from minigluon.ops.creation import arange, coordinates
from minigluon.ops.pooling import pooling
from minigluon.ops.resampling import sampled
from minigluon.ops.shape import join, stack
from minigluon.ops.window import per_axis


def image_size(name: str, x: ndarray) -> Shape:
    if x.ndim != 4:
        raise ShapeError(f"{name}: an input has shape {x.shape}; expected NCHW images")
    return x.shape[2:]


def _resampled(x: ndarray, size: Shape, weights: Callable[[int, int], ndarray]) -> ndarray:
    """`weights(old, new)[i, j]` is the share of old pixel i in new pixel j, along one axis.

    As two matrix products, resizing and its gradient run on the product kernel.
    """
    expect_at_least("the new size", size, 1)
    dtype = expect_float("the input", x.type).dtype
    down, across = (weights(*pair).astype(dtype) for pair in zip(x.shape[2:], size, strict=True))
    return down.T @ (x @ across)


def _pixels(old: int, new: int) -> tuple[ndarray, ndarray]:
    return arange(stop=old, dtype="float64")[:, None], arange(stop=new, dtype="float64")


def _whole_product(size: float, scale: float) -> int:
    return int(onp.float32(size) * onp.float32(scale))  # where it is cut depends on the precision


def _scaled(size: int, scale: Any) -> int:
    return deferred(_whole_product, size, scale)


# From a size, and its scale if there is one, to the new size.
_NEW_SIZE: dict[str, Callable[[int, float], int]] = {
    "size": _scaled,
    "odd_scale": lambda size, scale: _scaled(size - size % 2, scale) + size % 2,
    "to_even_down": lambda size, _: size - size % 2,
    "to_even_up": lambda size, _: size + size % 2,
    "to_odd_down": lambda size, _: size - 1 + size % 2,
    "to_odd_up": lambda size, _: size + 1 - size % 2,
}


def _bilinear_size(x: ndarray, like: tuple[ndarray, ...], mode: str, **attrs: Any) -> Shape:
    check_choice("mode", mode, "like", *_NEW_SIZE)
    old = image_size("BilinearResize2D", x)
    if len(like) != (mode == "like"):
        raise ArgumentError("BilinearResize2D takes a second input if and only if mode is 'like'")
    if like:
        return image_size("BilinearResize2D", like[0])
    scales = attrs["scale_height"], attrs["scale_width"] or attrs["scale_height"]
    if mode == "size" and scales[0] is None:
        return attrs["height"], attrs["width"]
    if mode == "odd_scale" and scales[0] is None:
        raise ArgumentError("BilinearResize2D: mode 'odd_scale' needs scale_height and scale_width")
    return tuple(map(_NEW_SIZE[mode], old, scales))


def _bilinear_resize(x: ndarray, *like: ndarray, align_corners: bool, **attrs: Any) -> ndarray:
    def weights(old: int, new: int) -> ndarray:
        source, target = _pixels(old, new)
        if align_corners or new == 1:
            place = target * ((old - 1) / max(new - 1, 1))
        else:
            place = ((target + 0.5) * (old / new) - 0.5).clip(0, old - 1)
        return (1 - abs(place - source)).clip(0)

    return _resampled(x, _bilinear_size(x, like, **attrs), weights)


def _shares_of_cells(old: int, new: int) -> ndarray:
    source, cell = _pixels(old, new)
    inside = ((source + 1) * new > cell * old) & (source * new < (cell + 1) * old)
    return inside.astype("float64") / inside.sum(0)


def _adaptive_average(x: ndarray, output_size: Shape) -> Any:
    """The means of `output_size` cells that cover the image, and overlap where a pixel is cut."""
    old = image_size("AdaptiveAvgPooling2D", x)
    new = (1, 1) if output_size == () else per_axis("output_size", output_size, 2, 1)
    if old[0] % new[0] + old[1] % new[1]:
        return _resampled(x, new, _shares_of_cells)
    cell = (old[0] // new[0], old[1] // new[1])
    if new != (1, 1) and not is_static(*cell):  # a pooling kernel is compiled for one window
        return x.reshape(*x.shape[:2], new[0], cell[0], new[1], cell[1]).mean((3, 5))
    return pooling(x, pool_type="avg", kernel=cell, stride=cell, global_pool=new == (1, 1))


def _nearest_upsampling(*inputs: ndarray, scale: int, multi_input_mode: str) -> ndarray:
    """Every input is brought to `scale` times the size of the first."""
    expect_at_least("scale", scale, 1)
    check_choice("multi_input_mode", multi_input_mode, "concat", "sum")
    size, results = [scale * old for old in image_size("UpSampling", inputs[0])], []
    for x in inputs:
        for axis, old, new in zip((2, 3), image_size("UpSampling", x), size, strict=True):
            if new % old:
                raise ShapeError(f"UpSampling: the size {size} is no multiple of that in {x.shape}")
            x = x.repeat(new // old, axis)  # noqa: PLW2901
        results.append(x)
    if multi_input_mode == "sum" or len(results) == 1:
        return sum(results[1:], results[0])
    return join(results, 1)


def _filter_size(scale: int) -> Shape:
    return (2 * scale - scale % 2,) * 2


def _filtered_upsampling(x: ndarray, weight: ndarray, scale: int) -> ndarray:
    """A deconvolution of each channel, which is bilinear if `init.Bilinear` made the weight."""
    image_size("UpSampling", x)
    window = {"kernel": _filter_size(scale), "stride": (scale, scale), "pad": (scale // 2,) * 2}
    channels = {"num_filter": x.shape[1], "num_group": x.shape[1]}
    return call("deconvolution", x, weight, **window, **channels, no_bias=True)


def _crop(x: ndarray, *like: ndarray, offset: Shape, h_w: Shape, center_crop: bool) -> ndarray:
    old, new = image_size("Crop", x), image_size("Crop", like[0]) if like else h_w
    spare = [whole - part for whole, part in zip(old, per_axis("h_w", new, 2, 1), strict=True)]
    top, left = [size // 2 for size in spare] if center_crop else per_axis("offset", offset, 2, 0)
    if not (0 <= top <= spare[0] and 0 <= left <= spare[1]):
        raise ShapeError(f"Crop: the size {new} at {(top, left)} does not lie in shape {x.shape}")
    return x[:, :, top : top + new[0], left : left + new[1]]


_UNUSED = dict.fromkeys(["workspace", "num_filter", "multi_input_mode"], ANY_VALUE)

classic(
    Spelling("_contrib_BilinearResize2D", {}, {"num_args": ANY_VALUE}),
    _bilinear_resize,
    height=1,
    width=1,
    scale_height=None,
    scale_width=None,
    mode="size",
    align_corners=True,
)
classic("_contrib_AdaptiveAvgPooling2D", _adaptive_average, output_size=())
classic(
    Spelling("UpSampling", {"sample_type": "nearest"}, _UNUSED, counts_inputs=True),
    _nearest_upsampling,
    scale=REQUIRED,
    multi_input_mode="concat",
)
Op(
    "classic_filtered_UpSampling",
    attrs={"scale": REQUIRED},
    formula=_filtered_upsampling,
    weights=lambda shape, scale: [(shape[1], 1, *_filter_size(scale))],
    mxnet=Spelling("UpSampling", {"sample_type": "bilinear"}, _UNUSED, counts_inputs=True),
)
classic(Spelling("Crop", counts_inputs=True), _crop, offset=(0, 0), h_w=(0, 0), center_crop=False)


# Spatial transformers. A grid has shape (batch, 2, height, width): x, then y, from -1 to 1.


def _sample(x: ndarray, grid: ndarray) -> Any:
    image_size("BilinearSampler", x)
    if grid.ndim != 4 or grid.shape[:2] != (x.shape[0], 2):
        raise ShapeError(
            f"the grid has shape {grid.shape}; expected ({x.shape[0]}, 2, rows, columns)"
        )
    return sampled(x, grid[:, :1], grid[:, 1:])


def _grid(data: ndarray, transform_type: str, target_shape: Shape) -> Any:
    """From an affine matrix of 2 × 3 for each image, or from each pixel's shift ("warp")."""
    check_choice("transform_type", transform_type, "affine", "warp")
    is_affine = transform_type == "affine"
    size = per_axis("target_shape", target_shape, 2, 1) if is_affine else image_size("warp", data)
    down, across = (2 / max(side - 1, 1) for side in size)
    y, x = (coordinates(size, axis).astype(data.dtype) for axis in (0, 1))
    if not is_affine:
        return stack((data[:, 0] + x) * across - 1, (data[:, 1] + y) * down - 1, axis=1)
    by_x, by_y, shift = data.reshape(data.shape[0], 2, 3, 1, 1).transpose(2, 0, 1, 3, 4)
    return by_x * (x * across - 1) + by_y * (y * down - 1) + shift


_ON_THE_CPU = {"cudnn_off": ANY_VALUE}

classic(Spelling("BilinearSampler", {}, _ON_THE_CPU), _sample)
classic("GridGenerator", _grid, transform_type=REQUIRED, target_shape=(0, 0))
classic(
    Spelling(
        "SpatialTransformer", {"transform_type": "affine", "sampler_type": "bilinear"}, _ON_THE_CPU
    ),
    lambda x, matrices, target_shape: _sample(x, _grid(matrices, "affine", target_shape)),
    target_shape=REQUIRED,
)
