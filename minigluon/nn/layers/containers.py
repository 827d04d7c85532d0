"""Blocks that arrange other blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock

__all__ = ["HybridSequential", "Identity", "Sequential"]


class _Chain(Block):
    def add(self, *blocks: Block) -> None:
        """Append blocks."""
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any, *args: Any) -> Any:
        """Each block gets the result of the one before; a tuple becomes several arguments."""
        for block in self._children.values():
            x, args = block(x, *args), ()
            if isinstance(x, tuple | list):
                x, args = x[0], tuple(x[1:])
        return (x, *args) if args else x

    def _count_inputs(self, offered: int) -> int:
        return self[0]._count_inputs(offered) if self._children else 1

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if isinstance(chosen, Block):
            return chosen
        part = HybridSequential() if isinstance(self, HybridBlock) else Sequential()
        part.add(*chosen)
        return part

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())


class Sequential(_Chain):
    """Blocks applied one after another."""


class HybridSequential(_Chain, HybridBlock):
    """Blocks applied one after another, which hybridize into one graph."""


class Identity(HybridBlock):
    """Returns its input."""

    def forward(self, x: Any) -> Any:
        return x
