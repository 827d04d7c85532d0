"""Blocks that prepare and vary images.

Images are (height, width, channels) up to `ToTensor` and (channels, height, width) after it; a
batch of them is treated as one, with one random choice. Further arguments, such as labels, pass
through. Sizes and `interpolation` are as in `mx.image`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from minigluon import image
from minigluon.core import tree
from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError, DTypeError
from minigluon.core.op import AnyOp
from minigluon.core.types import as_dtype, as_tuple
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.containers import HybridSequential, Lambda, Sequential
from minigluon.ops.checks import expect_probability
from minigluon.ops.elementwise import select
from minigluon.ops.image import color, geometry, pixels
from minigluon.ops.random import random_key

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "HybridCompose",
    "HybridRandomApply",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomGray",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


def probability(p: float) -> float:
    return float(expect_probability("the probability", p))


class ImageTransform(Block):
    """Changes its first argument, and passes the others on."""

    def change(self, x: ndarray) -> ndarray:
        """The new image."""
        raise NotImplementedError

    def _count_inputs(self, offered: int) -> int:
        return 1

    def forward(self, x: ndarray, *args: Any) -> Any:
        if not isinstance(x, ndarray):
            kind = f"{type(x).__module__}.{type(x).__name__}"
            raise DTypeError(f"the image is a {kind}; convert it with mx.np.array")
        return (self.change(x), *args) if args else self.change(x)


class OperatorTransform(ImageTransform, HybridBlock):
    """A transform that applies one operator."""

    def __init__(self, op: AnyOp, **attrs: Any) -> None:
        super().__init__()
        self._op, self._attrs = op, attrs

    def change(self, x: ndarray) -> ndarray:
        result: ndarray = self._op(x, **self._attrs)
        return result


# From an image to a network's input


class Cast(HybridBlock):
    """Converts every argument, labels too, to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = as_dtype(dtype)

    def forward(self, x: ndarray, *args: Any) -> Any:
        results = tuple(
            value.astype(self._dtype) if hasattr(value, "astype") else self._dtype.type(value)
            for value in (x, *args)
        )
        return results if args else results[0]


class ToTensor(OperatorTransform):
    """From (height, width, channels) in 0..255 to float32 (channels, height, width) in 0..1."""

    def __init__(self) -> None:
        super().__init__(pixels.to_tensor)


class Normalize(OperatorTransform):
    """(x - mean) / std after `ToTensor`, with one number or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        mean, std = (tuple(map(float, as_tuple(values))) for values in (mean, std))
        super().__init__(pixels.normalize, mean=mean, std=std)


# Resizing, cropping, flipping and rotating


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


# Random changes of colour. Integer images are rounded, and stay within their dtype's range.


class _Keyed(OperatorTransform):
    def __init__(self, op: AnyOp, **amounts: Any) -> None:
        super().__init__(op, **{name: float(amount) for name, amount in amounts.items()})

    def change(self, x: ndarray) -> ndarray:
        result: ndarray = self._op(random_key(), x, **self._attrs)
        return result


class RandomBrightness(_Keyed):
    """Multiplies by a factor from max(0, 1 - brightness) to 1 + brightness."""

    def __init__(self, brightness: float) -> None:
        super().__init__(color.jitter, brightness=brightness)


class RandomContrast(_Keyed):
    """Scales the distance from the image's mean gray, by a factor as in `RandomBrightness`."""

    def __init__(self, contrast: float) -> None:
        super().__init__(color.jitter, contrast=contrast)


class RandomSaturation(_Keyed):
    """Scales each pixel's distance from its own gray, by a factor as in `RandomBrightness`."""

    def __init__(self, saturation: float) -> None:
        super().__init__(color.jitter, saturation=saturation)


class RandomHue(_Keyed):
    """Moves all colours by up to `hue` turns of the colour circle, either way."""

    def __init__(self, hue: float) -> None:
        super().__init__(color.jitter, hue=hue)


class RandomColorJitter(_Keyed):
    """Random brightness, contrast, saturation and hue, in a random order."""

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(
            color.jitter, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )


class RandomLighting(_Keyed):
    """AlexNet's noise: adds ImageNet's principal colours (in 0..255), each times N(0, alpha²)."""

    def __init__(self, alpha: float) -> None:
        super().__init__(color.lighting, std=alpha)


class RandomGray(ImageTransform, HybridBlock):
    """With probability `p`, puts the gray value in all three channels. The result is float."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def change(self, x: ndarray) -> ndarray:
        return select(geometry.by_chance(self.p), color.grayscale(x), x)


# Transforms made of other transforms


class Compose(Sequential):
    """Blocks or functions, applied one after another."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        for step in transforms:
            if not callable(step):
                raise ArgumentError(f"{step!r} is not a transform")
            self.add(step if isinstance(step, Block) else Lambda(step))


class HybridCompose(HybridSequential):
    """As `Compose`, for HybridBlocks. `hybridize()` compiles it, for each size of image."""

    def __init__(self, transforms: Iterable[HybridBlock]) -> None:
        super().__init__()
        for step in transforms:
            if not isinstance(step, HybridBlock):
                raise ArgumentError(f"{type(step).__name__} is not a HybridBlock; use Compose")
            self.add(step)


class RandomApply(Compose):
    """Applies a transform, or a list of them, with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(listed(transforms))
        self.p = probability(p)

    def forward(self, x: Any, *args: Any) -> Any:
        if geometry.by_chance(self.p):
            return super().forward(x, *args)
        return (x, *args) if args else x


class HybridRandomApply(HybridCompose):
    """As `RandomApply`. To be hybridized, the transforms must keep shapes and dtypes."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(listed(transforms))
        self.p = probability(p)

    def forward(self, x: Any, *args: Any) -> Any:
        chosen = geometry.by_chance(self.p)
        changed, plain = super().forward(x, *args), (x, *args) if args else x
        (new, structure), (old, old_structure) = tree.flatten(changed, id), tree.flatten(plain, id)
        if structure != old_structure or [a.type for a in new] != [a.type for a in old]:
            return changed if chosen else plain  # transforms that change a type cannot be traced
        mixed = [select(chosen, a, b) for a, b in zip(new, old, strict=True)]
        return tree.unflatten(structure, mixed)
