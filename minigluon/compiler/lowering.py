"""From a graph of kernels to steps: each value gets a buffer and strides, each node its calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from minigluon.compiler.view import View
from minigluon.core.op import Attrs, Op
from minigluon.core.types import Shape
from minigluon.graph.ir import Node

_SCATTERED = 16  # a gap of more than one in so many elements, across the dense axis
Order = Sequence[int]  # axes as they lie in memory, outermost first


@dataclass(frozen=True)
class NumPyStep:
    """An operator that has no kernel, and runs as its reference."""

    op: Op
    attrs: Attrs
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def views(self) -> list[View]:
        return [*self.inputs, *self.outputs]


def natural_order(shape: Shape, operands: Sequence[View]) -> Order:
    """The order of the largest operand. In this way channels-last spreads from a convolution."""

    def weight(order: Order) -> tuple[int, bool]:
        return math.prod(shape[axis] for axis in order), order != sorted(order)

    order = max((view.broadcast_to(shape).order for view in operands), key=weight, default=[])
    if order == sorted(order):
        return range(len(shape))
    return [*order[:-1], *(axis for axis in range(len(shape)) if axis not in order), order[-1]]


def _with_last(order: Order, *last: int) -> Order:
    return [*(axis for axis in order if axis not in last), *last]


def _gaps(node: Node) -> list[tuple[slice, ...]]:
    """Subscripts that cover what the pieces of an `assemble` leave: a border, or else all of it."""
    shape, regions = node.attrs["shape"], node.attrs["regions"]
    if sum(piece.type.size for piece in node.inputs[1:]) == math.prod(shape):
        return []
    boxed = len(regions) == 1 and len(regions[0]) == len(shape)
    if not (boxed and all(isinstance(item, tuple) and item[2] == 1 for item in regions[0])):
        return [(slice(None),) * len(shape)]
    spans = [slice(*item).indices(size) for item, size in zip(regions[0], shape, strict=True)]
    return [
        (*(slice(*span) for span in spans[:axis]), side)
        for axis, (start, stop, _) in enumerate(spans)
        for side in (slice(0, start), slice(stop, None))
    ]
