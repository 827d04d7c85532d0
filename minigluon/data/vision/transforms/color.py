"""Random changes of colour. Integer images are rounded, and stay within their dtype's range."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.data.vision.transforms.base import ImageTransform, OperatorTransform, probability
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.ops.elementwise import select
from minigluon.ops.image import color
from minigluon.ops.image.geometry import by_chance
from minigluon.ops.random import random_key

__all__ = [
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomGray",
    "RandomHue",
    "RandomLighting",
    "RandomSaturation",
]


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
        return select(by_chance(self.p), color.grayscale(x), x)
