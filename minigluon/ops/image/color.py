"""Changes of colour. One random choice serves a whole batch, and has no gradient."""

from __future__ import annotations

from collections.abc import Callable

import numpy as onp

from minigluon.core import random
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import Op
from minigluon.core.types import ArrayType, Data, floating
from minigluon.ops.image.pixels import as_floats, expect_image, image_constants, saturated
from minigluon.ops.shape import broadcast_to

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

# The principal components of ImageNet's pixels from 0 to 255, as rows.
EIGENVALUES = onp.array([55.46, 4.794, 1.148])
COMPONENTS = onp.array(
    [
        [-0.5675, -0.5808, -0.5836],
        [0.7192, -0.0045, -0.6948],
        [0.4009, -0.8140, 0.4203],
    ]
)


def _luma(x: Data) -> Data:
    return x if x.shape[-1] == 1 else (x @ onp.array(LUMA, x.dtype))[..., None]


def _blend(x: Data, neutral: Data | float, change: float) -> Data:
    return x + (x - neutral) * change


def _turn_hue(x: Data, turns: float) -> Data:
    """Move round the colour circle, keeping each pixel's largest and smallest value."""
    if x.shape[-1] == 1:
        return x
    red, green, blue = onp.moveaxis(x, -1, 0)
    high = onp.maximum(onp.maximum(red, green), blue)
    chroma = high - onp.minimum(onp.minimum(red, green), blue)
    sixths = onp.select(
        [red == high, green == high],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    ) / onp.where(chroma > 0, chroma, 1)
    phases = ((sixths + (6 * turns + offset)) % 6 for offset in (5, 3, 1))
    return onp.stack([high - chroma * onp.minimum(k, 4 - k).clip(0, 1) for k in phases], -1)


# Each takes an image and an amount, where 0 changes nothing.
_JITTERS: dict[str, Callable[[Data, float], Data]] = {
    "brightness": lambda x, change: _blend(x, 0, change),
    "contrast": lambda x, change: _blend(x, _luma(x).mean((-3, -2), keepdims=True), change),
    "saturation": lambda x, change: _blend(x, _luma(x), change),
    "hue": _turn_hue,
}


def _jitter_type(key: ArrayType, x: ArrayType, **limits: float) -> ArrayType:
    for name, limit in limits.items():
        if not limit >= 0:
            raise ArgumentError(f"{name} is {limit}; expected 0 or more")
    needs_colour = x.shape[-1:] != (1,) and any(limits[name] for name in list(_JITTERS)[1:])
    return expect_image(x, 3 if needs_colour else None)


def _jitter(key: Data, x: Data, **limits: float) -> Data:
    rng, result = random.generator(key), x.copy()
    for name in rng.permutation(list(_JITTERS)):
        if limits[name]:
            change = rng.uniform(max(-1, -limits[name]), limits[name])
            result = saturated(_JITTERS[name](as_floats(result), change), x.dtype)
    return result


jitter = Op("image_jitter", attrs=dict.fromkeys(_JITTERS, 0.0), infer=_jitter_type, compute=_jitter)

# One of the jitters, by the given amount.
adjust = Op(
    "image_adjust",
    attrs={"quality": "brightness"},
    infer=lambda x, amount, quality: _jitter_type(amount, x, **jitter.attrs | {quality: 1}),
    compute=lambda x, amount, quality: saturated(
        _JITTERS[quality](as_floats(x), float(amount)), x.dtype
    ),
    in_files=False,
)


def _light(key: Data, x: Data, std: float) -> Data:
    values = as_floats(x)
    shift = (std * random.generator(key).standard_normal(3) * EIGENVALUES) @ COMPONENTS
    return saturated(values + shift.astype(values.dtype), x.dtype)


lighting = Op(
    "image_lighting",
    attrs={"std": 0.05},
    infer=lambda key, x, std: expect_image(x, 3),
    compute=_light,
)


def grayscale(x: ndarray) -> ndarray:
    """Each pixel's brightness in all three channels, as floats."""
    weights = image_constants(values=LUMA, dtype=floating(expect_image(x.type, 3).dtype).name)
    return broadcast_to((x * weights).sum(-1, keepdims=True), shape=x.shape)
