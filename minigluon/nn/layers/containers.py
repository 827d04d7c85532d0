"""Blocks that arrange other blocks, or wrap a function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.graph.source import warn
from minigluon.nn.block import Block, count_required
from minigluon.nn.hybrid_block import HybridBlock

__all__ = [
    "Concatenate",
    "HybridConcatenate",
    "HybridLambda",
    "HybridSequential",
    "Identity",
    "Lambda",
    "Sequential",
]


class _Chain(Block):
    _is_summarized = False
    _spreads_results = True  # Gluon 1.x passes a list on as one argument

    def __init__(self, *blocks: Block) -> None:
        super().__init__()
        self.add(*blocks)

    def add(self, *blocks: Block) -> None:
        """Append blocks."""
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any, *args: Any) -> Any:
        """Each block gets the result of the one before; a tuple becomes several arguments."""
        for block in self._children.values():
            x, args = block(x, *args), ()
            if self._spreads_results and isinstance(x, tuple | list):
                x, args = x[0], tuple(x[1:])
        return (x, *args) if args else x

    def _count_inputs(self, offered: int) -> int:
        return self[0]._count_inputs(offered) if self._children else 1

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if isinstance(chosen, Block):
            return chosen
        part = self._empty_like()
        part.add(*chosen)
        return part

    def _empty_like(self) -> _Chain:
        return HybridSequential() if isinstance(self, HybridBlock) else Sequential()

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())


class Sequential(_Chain):
    """Blocks applied one after another: those that it is made with, then those from `add`."""

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize each child by itself, and warn if they could have been one graph."""
        if active and self._children and all(isinstance(x, HybridBlock) for x in self):
            message = "all blocks of this Sequential are HybridBlocks; HybridSequential is faster"
            warn(message)
        super().hybridize(active, **kwargs)


class HybridSequential(_Chain, HybridBlock):
    """Blocks applied one after another, which hybridize into one graph."""


class Identity(HybridBlock):
    """Returns its input."""

    def forward(self, x: Any) -> Any:
        return x


class _Branches(_Chain):
    _is_summarized = True

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: ndarray) -> ndarray:
        return np.concatenate([block(x) for block in self], self.axis)

    def _count_inputs(self, offered: int) -> int:
        return 1

    def _empty_like(self) -> _Chain:
        return (HybridConcatenate if isinstance(self, HybridBlock) else Concatenate)(self.axis)


class Concatenate(_Branches, Sequential):
    """Blocks that all get the same input, with their results joined along `axis`."""


class HybridConcatenate(_Branches, HybridSequential):
    """`Concatenate`, hybridized into one graph."""


class _Function(Block):
    def __init__(self, function: str | Callable[..., Any]) -> None:
        super().__init__()
        found: Any = function
        if isinstance(function, str):
            found = getattr(np, function, None) or getattr(npx, function, None)
        if not callable(found):
            raise ArgumentError(f"{function!r} is neither a function nor one's name in np or npx")
        self._func = found
        self._func_name = getattr(function, "__name__", str(function))

    def forward(self, *args: Any) -> Any:
        return self._func(*args)

    def _count_inputs(self, offered: int) -> int:
        return count_required(self._func, offered)

    def _describe(self) -> str:
        return self._func_name


class Lambda(_Function):
    """A function as a block. It may be given by its name in `np` or `npx`."""


class HybridLambda(_Function, HybridBlock):
    """`Lambda` for a function that can be traced."""
