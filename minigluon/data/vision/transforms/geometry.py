"""Transforms that resize, crop, flip or rotate."""

from __future__ import annotations

from typing import Any

from minigluon import image
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import AnyOp
from minigluon.core.types import as_tuple
from minigluon.data.vision.transforms.base import ImageTransform, OperatorTransform, probability
from minigluon.ops.image import geometry

__all__ = [
    "CenterCrop",
    "CropResize",
    "RandomCrop",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomResizedCrop",
    "RandomRotation",
    "Resize",
    "Rotate",
]


class Resize(OperatorTransform):
    """To `size`. With `keep_ratio`, a single number is the length of the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        image.as_size(size)
        super().__init__(
            geometry.resize, size=as_attribute(size), keep_ratio=keep_ratio, interp=interpolation
        )


class CropResize(OperatorTransform):
    """The box with its top left at (`x`, `y`), resized if a `size` is given."""

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Any = None,
        interpolation: int | None = None,
    ) -> None:
        x, y, width, height = as_attribute((x, y, width, height))
        super().__init__(geometry.crop, x=x, y=y, width=width, height=height)
        self._size = None if size is None else image.as_size(size)
        self._interpolation = 1 if interpolation is None else interpolation

    def change(self, x: ndarray) -> ndarray:
        part = super().change(x)
        if self._size is None:
            return part
        return image.imresize(part, self._size[0], self._size[1], self._interpolation)


class _Crop(OperatorTransform):
    def __init__(self, op: AnyOp, size: Any, interpolation: int, **attrs: Any) -> None:
        width, height = image.as_size(size)
        super().__init__(op, width=width, height=height, interp=interpolation, **attrs)


class CenterCrop(_Crop):
    """The middle of the image. If that is too small, a box of the same proportions is enlarged."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        middle = (0.5, 0.5)
        super().__init__(geometry.random_crop, size, interpolation, xrange=middle, yrange=middle)


class RandomCrop(_Crop):
    """As `CenterCrop`, anywhere in the image once it has a border of `pad_value`.

    `pad` is the width of all four sides, or (top, bottom, left, right).
    """

    def __init__(
        self, size: Any, pad: Any = None, pad_value: float = 0, interpolation: int = 1
    ) -> None:
        super().__init__(geometry.random_crop, size, interpolation)
        self._margins, self._value = as_tuple(as_attribute(0 if pad is None else pad), 4), pad_value
        if len(self._margins) != 4:
            raise ArgumentError(f"pad is {pad}; expected one number or (top, bottom, left, right)")

    def change(self, x: ndarray) -> ndarray:
        if any(self._margins):
            x = geometry.frame(x, margins=self._margins, value=float(self._value))
        return super().change(x)


class RandomResizedCrop(_Crop):
    """A box with a random share in `scale` of the image and width / height in `ratio`, resized."""

    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        ranges = image.crop_ranges(scale, ratio)
        super().__init__(geometry.random_resized_crop, size, interpolation, **ranges)


class RandomFlipLeftRight(OperatorTransform):
    """Mirrors the image with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(geometry.random_flip_left_right, p=probability(p))


class RandomFlipTopBottom(OperatorTransform):
    """Exchanges top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(geometry.random_flip_top_bottom, p=probability(p))


class Rotate(ImageTransform):
    """`mx.image.imrotate`, after `ToTensor`."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        image.check_zoom(zoom_in, zoom_out)
        self._arguments = rotation_degrees, zoom_in, zoom_out

    def change(self, x: ndarray) -> ndarray:
        return image.imrotate(x, *self._arguments)


class RandomRotation(Rotate):
    """`mx.image.random_rotate` with probability `rotate_with_proba`, after `ToTensor`."""

    def __init__(
        self,
        angle_limits: Any,
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__(angle_limits, zoom_in, zoom_out)
        if len(as_tuple(angle_limits)) != 2 or angle_limits[0] > angle_limits[1]:
            raise ArgumentError(f"angle_limits is {angle_limits}; expected (least, most)")
        self._p = probability(rotate_with_proba)

    def change(self, x: ndarray) -> ndarray:
        return image.random_rotate(x, *self._arguments) if geometry.by_chance(self._p) else x
