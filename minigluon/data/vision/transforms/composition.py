"""Transforms made of other transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from minigluon.core import tree
from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError
from minigluon.data.vision.transforms.base import probability
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.containers import HybridSequential, Lambda, Sequential
from minigluon.ops.elementwise import select
from minigluon.ops.image.geometry import by_chance

__all__ = ["Compose", "HybridCompose", "HybridRandomApply", "RandomApply"]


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
        if by_chance(self.p):
            return super().forward(x, *args)
        return (x, *args) if args else x


class HybridRandomApply(HybridCompose):
    """As `RandomApply`. To be hybridized, the transforms must keep shapes and dtypes."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(listed(transforms))
        self.p = probability(p)

    def forward(self, x: Any, *args: Any) -> Any:
        chosen = by_chance(self.p)
        changed, plain = super().forward(x, *args), (x, *args) if args else x
        (new, structure), (old, old_structure) = tree.flatten(changed, id), tree.flatten(plain, id)
        if structure != old_structure or [a.type for a in new] != [a.type for a in old]:
            return changed if chosen else plain  # transforms that change a type cannot be traced
        mixed = [select(chosen, a, b) for a, b in zip(new, old, strict=True)]
        return tree.unflatten(structure, mixed)
