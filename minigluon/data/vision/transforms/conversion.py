"""From an image to a network's input."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.types import as_dtype, as_tuple
from minigluon.data.vision.transforms.base import OperatorTransform
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.ops.image import pixels

__all__ = ["Cast", "Normalize", "ToTensor"]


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
