"""What convolution and pooling layers have in common."""

from __future__ import annotations

import functools
import inspect
from typing import Any, ClassVar, NoReturn

from minigluon.core.array import as_attribute
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.types import Shape
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.ops import window

_PER_AXIS = ("kernel_size", "pool_size", "strides", "padding", "output_padding", "dilation")


def checked_layout(layout: str | None, rank: int) -> str:
    """Channels come first unless `layout` says otherwise."""
    first, last = window.CHANNELS_FIRST[rank - 1], window.CHANNELS_LAST[rank - 1]
    check_choice("layout", layout, first, last, None)
    return layout or first


def per_axis(name: str, value: Any, rank: int, lowest: int) -> Shape:
    """One number for all axes, or one for each."""
    return window.per_axis(name, as_attribute(value), rank, lowest)


def padding_for(padding: Any, spans: Shape) -> Shape:
    """Both sides' padding, for windows of these spans. "same" may need one more at the end."""
    if not isinstance(padding, str):
        return per_axis("padding", padding, len(spans), 0)
    check_choice("padding", padding, "same", "valid")
    return tuple((span - 1) // 2 * (padding == "same") for span in spans)


def is_uneven(padding: Any, spans: Shape, strides: Shape) -> bool:
    """Whether it is "same", where that may differ from side to side or with the input's size."""
    pairs = zip(spans, strides, strict=True)
    is_even = all(span == 1 or (span % 2 and stride == 1) for span, stride in pairs)
    return isinstance(padding, str) and padding == "same" and not is_even


def refuse_uneven(layer: object) -> NoReturn:
    raise ArgumentError(
        f'{type(layer).__name__} takes padding="same" only for an odd window at a stride of 1; '
        "give the padding as a number"
    )


class Windowed(HybridBlock):
    """A layer that slides a window along `_rank` axes.

    One constructor serves all ranks, with defaults such as 1 and None. The signature of a class
    that sets `_rank` shows what they mean for it, such as (1, 1) and "NCHW".
    """

    _rank: ClassVar[int]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_rank" not in vars(cls):
            return
        shared = cls.__init__

        @functools.wraps(shared)
        def init(self: Windowed, *args: Any, **options: Any) -> None:
            shared(self, *args, **options)

        signature = inspect.signature(shared)
        shown = [p.replace(default=cls._default(p)) for p in signature.parameters.values()]
        vars(init)["__signature__"] = signature.replace(parameters=shown)
        setattr(cls, "__init__", init)  # noqa: B010 (editors would take `init` for the signature)

    @classmethod
    def _default(cls, parameter: inspect.Parameter) -> Any:
        if parameter.name == "layout":
            return checked_layout(parameter.default, cls._rank)
        is_size = parameter.name in _PER_AXIS and isinstance(parameter.default, int)
        return (parameter.default,) * cls._rank if is_size and cls._rank > 1 else parameter.default
