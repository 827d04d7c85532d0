"""Pooling layers.

Each size of the output is (size + 2 padding - pool_size) / strides + 1, rounded down, or up with
`ceil_mode`. The strides default to the pool size.
"""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.nn.layers.windows import (
    Windowed,
    checked_layout,
    is_uneven,
    padding_for,
    per_axis,
    refuse_uneven,
)

# fmt: off
__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D",
    "GlobalMaxPool1D", "GlobalMaxPool2D", "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D",
]
# fmt: on


class _Pool(Windowed):
    _type: ClassVar[str]

    def __init__(
        self,
        size: Any,
        strides: Any,
        padding: Any,
        layout: str | None,
        ceil_mode: bool,
        **more: Any,
    ) -> None:
        super().__init__()
        kernel = per_axis("pool_size", size, self._rank, 1)
        strides = per_axis("strides", size if strides is None else strides, self._rank, 1)
        if is_uneven(padding, kernel, strides):
            refuse_uneven(self)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": strides,
            "pad": padding_for(padding, kernel),
            "pooling_convention": "full" if ceil_mode else "valid",
            "layout": checked_layout(layout, self._rank),
            **more,
        }

    def forward(self, x: ndarray) -> ndarray:
        return npx.pooling(x, pool_type=self._type, **self._kwargs)

    def _describe(self) -> str:
        size, stride, padding, convention, *_ = self._kwargs.values()
        return f"size={size}, stride={stride}, padding={padding}, ceil_mode={convention == 'full'}"


class _MaxPool(_Pool):
    _type = "max"

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class _AvgPool(_Pool):
    _type = "avg"

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            pool_size, strides, padding, layout, ceil_mode, count_include_pad=count_include_pad
        )


class _GlobalPool(_Pool):
    def __init__(self, layout: str | None = None) -> None:
        super().__init__(1, 1, 0, layout, ceil_mode=True, global_pool=True)

    def _describe(self) -> str:
        return ""


class MaxPool1D(_MaxPool):
    """The largest value of each window of a sequence."""

    _rank = 1


class MaxPool2D(_MaxPool):
    """The largest value of each window of an image."""

    _rank = 2


class MaxPool3D(_Pool):
    """The largest value of each window of a volume."""

    _rank, _type = 3, "max"

    def __init__(  # MXNet has `ceil_mode` and `layout` in this order here
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class AvgPool1D(_AvgPool):
    """The mean of each window of a sequence."""

    _rank = 1

    def __init__(  # MXNet has `layout` and `ceil_mode` in this order here
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad)


class AvgPool2D(_AvgPool):
    """The mean of each window of an image; padding counts as zeros unless told otherwise."""

    _rank = 2


class AvgPool3D(_AvgPool):
    """The mean of each window of a volume."""

    _rank = 3


class GlobalMaxPool1D(_GlobalPool):
    """The largest value of each channel of a sequence."""

    _rank, _type = 1, "max"


class GlobalMaxPool2D(_GlobalPool):
    """The largest value of each channel of an image."""

    _rank, _type = 2, "max"


class GlobalMaxPool3D(_GlobalPool):
    """The largest value of each channel of a volume."""

    _rank, _type = 3, "max"


class GlobalAvgPool1D(_GlobalPool):
    """The mean of each channel of a sequence."""

    _rank, _type = 1, "avg"


class GlobalAvgPool2D(_GlobalPool):
    """The mean of each channel of an image."""

    _rank, _type = 2, "avg"


class GlobalAvgPool3D(_GlobalPool):
    """The mean of each channel of a volume."""

    _rank, _type = 3, "avg"
