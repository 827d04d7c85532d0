"""The warps and colour shifts that only `ImageRecordIter` has."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.core.types import Data


def warped(
    pixels: Data,
    size: tuple[int, int],
    zoom: tuple[float, float],
    shear: float,
    degrees: float,
    fill: int,
) -> Data:
    """An image of `size`, (width, height), turned, zoomed and sheared about its centre.

    It is interpolated bilinearly, with `fill` outside.
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    forward = onp.array([[1, shear], [0, 1]]) @ onp.diag(zoom) @ [[cos, sin], [-sin, cos]]
    places = onp.stack(onp.meshgrid(*map(onp.arange, size)), -1) - onp.divide(size, 2)
    sides = onp.array(pixels.shape[1::-1])
    sources = (places @ onp.linalg.inv(forward).T + sides / 2).clip(-1, sides) + 1
    corner = sources.astype(int)
    (x, y), (right, down) = (
        corner.transpose(2, 0, 1),
        (sources - corner).transpose(2, 0, 1)[..., None],
    )
    padded = onp.pad(pixels, ((1, 2), (1, 2), (0, 0)), constant_values=fill)
    top, bottom = ((1 - right) * padded[row, x] + right * padded[row, x + 1] for row in (y, y + 1))
    return onp.asarray(((1 - down) * top + down * bottom).round(), pixels.dtype)


def shifted_hsl(pixels: Data, hue: float, saturation: float, lightness: float) -> Data:
    """An RGB image of bytes with numbers added to its hue, of 0 to 180, and the two of 0 to 255."""
    rgb = pixels / 255
    high, low, first = rgb.max(-1), rgb.min(-1), rgb.argmax(-1)
    following, last = (onp.choose((first + n) % 3, rgb.transpose(2, 0, 1)) for n in (1, 2))
    h = 30 * ((2 * first + (following - last) / onp.maximum(high - low, 1e-9)) % 6)
    s = (high - low) / onp.maximum(1 - abs(high + low - 1), 1e-9)
    h, s = (h + hue).clip(0, 180), (s + saturation / 255).clip(0, 1)
    light = ((high + low) / 2 + lightness / 255).clip(0, 1)[..., None]
    sector = (h[..., None] / 15 + [0, 8, 4]) % 12
    reach = s[..., None] * onp.minimum(light, 1 - light)
    rgb = light - reach * onp.minimum(sector - 3, 9 - sector).clip(-1, 1)
    return onp.asarray((255 * rgb).round(), pixels.dtype)
