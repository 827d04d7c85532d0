"""The augmenters of `ImageIter`, which came before `gluon.data.vision.transforms`.

Each is called with an image and returns another. `mx.random.seed` fixes their choices. Those of
colour take RGB, give floats and do not clip.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.array import from_argument, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data, Shape, floating
from minigluon.graph.faces import call_plainly
from minigluon.image import functions
from minigluon.ops.image.color import COMPONENTS, EIGENVALUES, LUMA
from minigluon.ops.image.pixels import expect_image

# fmt: off
__all__ = [
    "Augmenter", "BrightnessJitterAug", "CastAug", "CenterCropAug", "ColorJitterAug",
    "ColorNormalizeAug", "ContrastJitterAug", "CreateAugmenter", "ForceResizeAug",
    "HorizontalFlipAug", "HueJitterAug", "LightingAug", "RandomCropAug", "RandomGrayAug",
    "RandomOrderAug", "RandomSizedCropAug", "ResizeAug", "SaturationJitterAug", "SequentialAug",
]
# fmt: on

_TO_YIQ = onp.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_GRAY = (0.21, 0.72, 0.07)
_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)


def _rng() -> onp.random.Generator:
    return random.generator(random.next_key())


def _factor(spread: float) -> float:
    return 1 + _rng().uniform(-spread, spread)


def _mixed(src: ndarray, matrix: Data) -> ndarray:
    """Each pixel, as a column, multiplied by a matrix."""
    dtype = floating(expect_image(src.type, 3).dtype)
    return src.astype(dtype) @ from_argument(matrix.T, dtype)


class Settings:
    """Keeps its keywords, and has them as attributes."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        vars(self).update(kwargs)

    def dumps(self) -> Any:
        """The name and settings, as JSON."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda x: x.tolist())


class Augmenter(Settings):
    """The base of augmenters. A subclass defines `__call__`; the keywords become attributes."""

    def __call__(self, src: ndarray) -> Any:
        return call_plainly(lambda args, _: self._change(*args), (src,), {})

    def _change(self, src: ndarray) -> ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """The augmenters `ts`, one after another."""

    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        """The name, and a list of what each augmenter dumps."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.ts]]

    def _order(self) -> Any:
        return range(len(self.ts))

    def __call__(self, src: ndarray) -> Any:
        for number in self._order():
            src = self.ts[number](src)
        return src


class RandomOrderAug(SequentialAug):
    """The augmenters `ts`, in another order for each image."""

    def _order(self) -> Any:
        return _rng().permutation(len(self.ts))


class _Sized(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)


class ResizeAug(_Sized):
    """`resize_short`."""

    def _change(self, src: ndarray) -> ndarray:
        return functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    """`imresize` to `size`, which is (width, height)."""

    def _change(self, src: ndarray) -> ndarray:
        width, height = functions.as_size(self.size)
        return functions.imresize(src, width, height, self.interp)


class RandomCropAug(_Sized):
    """`random_crop`."""

    def _change(self, src: ndarray) -> ndarray:
        return functions.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    """`center_crop`."""

    def _change(self, src: ndarray) -> ndarray:
        return functions.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """`random_size_crop`."""

    def __init__(self, size: Any, area: Any, ratio: Any, interp: int = 2) -> None:
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)

    def _change(self, src: ndarray) -> ndarray:
        return functions.random_size_crop(src, **self._kwargs)[0]


class BrightnessJitterAug(Augmenter):
    """Multiplies by a factor within `brightness` of 1."""

    brightness: float

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)

    def _change(self, src: ndarray) -> ndarray:
        return src * _factor(self.brightness)


class ContrastJitterAug(Augmenter):
    """Scales the distance from the image's mean gray, by a factor within `contrast` of 1."""

    contrast: float

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)

    def _change(self, src: ndarray) -> ndarray:
        gray = _mixed(src, onp.array([LUMA])).mean()
        return gray + (src - gray) * _factor(self.contrast)


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its own gray, by a factor within `saturation` of 1."""

    saturation: float

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)

    def _change(self, src: ndarray) -> ndarray:
        gray = _mixed(src, onp.array([LUMA]))
        return gray + (src - gray) * _factor(self.saturation)


class HueJitterAug(Augmenter):
    """Turns the colours in YIQ space by up to `hue` half turns, either way."""

    hue: float

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)

    def _change(self, src: ndarray) -> ndarray:
        angle = math.pi * _rng().uniform(-self.hue, self.hue)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = onp.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        return _mixed(src, onp.linalg.solve(_TO_YIQ, turn @ _TO_YIQ))


class ColorJitterAug(RandomOrderAug):
    """Random brightness, contrast and saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        pairs = zip(kinds, (brightness, contrast, saturation), strict=True)
        super().__init__([kind(amount) for kind, amount in pairs if amount > 0])


class LightingAug(Augmenter):
    """Adds the colours in the columns of `eigvec`, each times its `eigval` and N(0, alphastd²)."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=onp.asarray(eigval), eigvec=onp.asarray(eigvec))

    def _change(self, src: ndarray) -> ndarray:
        shift = self.eigvec @ (self.eigval * _rng().normal(0, self.alphastd, 3))
        return src + from_argument(shift, floating(src.dtype))


class ColorNormalizeAug(Augmenter):
    """`color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)

    def _change(self, src: ndarray) -> ndarray:
        return functions.color_normalize(src, **self._kwargs).as_np_ndarray()


class _ByChance(Augmenter):
    p: float

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: ndarray) -> Any:
        return super().__call__(src) if _rng().random() < self.p else src


class RandomGrayAug(_ByChance):
    """With probability `p`, puts the gray value in all three channels."""

    def _change(self, src: ndarray) -> ndarray:
        return _mixed(src, onp.array([_GRAY] * 3))


class HorizontalFlipAug(_ByChance):
    """With probability `p`, exchanges left and right."""

    def _change(self, src: ndarray) -> ndarray:
        return src[:, ::-1]


class CastAug(Augmenter):
    """Converts to the dtype `typ`."""

    def __init__(self, typ: str = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def _change(self, src: ndarray) -> ndarray:
        return src.astype(self.typ)


def CreateAugmenter(
    data_shape: Shape,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual augmenters for float images of `data_shape`, (channels, height, width).

    A `mean` or `std` of True is ImageNet's.
    """
    if rand_resize and not rand_crop:
        raise ArgumentError("rand_resize is a kind of random crop; also set rand_crop=True")
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    if rand_resize:
        crop = RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method)
    mean, std = _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std
    steps: list[tuple[Any, Augmenter]] = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (True, crop),
        (rand_mirror, HorizontalFlipAug(0.5)),
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, EIGENVALUES, COMPONENTS.T)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [augmenter for wanted, augmenter in steps if wanted]
