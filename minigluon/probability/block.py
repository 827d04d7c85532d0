"""Blocks whose `forward` produces losses, such as a KL divergence, beside its result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from minigluon import aliases
from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.containers import HybridSequential

__all__ = ["StochasticBlock", "StochasticSequential"]

# For each block whose `forward` is running, by id, the losses that it has added so far.
_open: ContextVar[dict[int, list[Any]]] = ContextVar("losses")


class _WithLosses(NamedTuple):
    result: Any
    losses: list[Any]


class StochasticBlock(HybridBlock):
    """A block whose `forward`, decorated with `collectLoss`, may call `add_loss`.

    Calling the block gives the result alone, and leaves that call's losses in `losses`. An exported
    graph has them as further outputs.
    """

    def __init__(self) -> None:
        super().__init__()
        self._losses: list[Any] = []

    @staticmethod
    def collectLoss(func: Callable[..., Any]) -> Callable[..., Any]:
        """Make `forward` return `(result, losses)`."""

        @functools.wraps(func)
        def forward(self: StochasticBlock, *args: Any, **kwargs: Any) -> _WithLosses:
            losses: list[Any] = []
            token = _open.set({**_open.get({}), id(self): losses})
            try:
                result = func(self, *args, **kwargs)
            finally:
                _open.reset(token)
            self._losses = losses
            return _WithLosses(result, losses)

        return forward

    def add_loss(self, loss: Any) -> None:
        """Add an array to the losses of the call that is under way."""
        if id(self) not in _open.get({}):
            raise self._undecorated()
        _open.get()[id(self)].append(loss)

    @property
    def losses(self) -> list[Any]:
        """The losses of the last call, in the order in which they were added."""
        return list(self._losses)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        returned = super().__call__(*args, **kwargs)
        if not isinstance(returned, _WithLosses):
            raise self._undecorated()
        return returned.result

    def _undecorated(self) -> ArgumentError:
        return ArgumentError(
            f"{type(self).__name__} adds losses only inside a forward that is decorated with "
            "@StochasticBlock.collectLoss"
        )


class StochasticSequential(StochasticBlock, HybridSequential):
    """Blocks applied one after another. `losses` has a list for each stochastic one among them."""

    @StochasticBlock.collectLoss
    def forward(self, x: Any, *args: Any) -> Any:
        """Each block gets the result of the one before; a tuple becomes several arguments."""
        inputs = (x, *args)
        for block in self:
            result = block(*inputs)
            inputs = tuple(listed(result))
            if isinstance(block, StochasticBlock):
                self.add_loss(block.losses)  # now, since the block may come again
        return inputs if len(inputs) > 1 else inputs[0]

    def _empty_like(self) -> StochasticSequential:
        return StochasticSequential()


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "stochastic_block")
