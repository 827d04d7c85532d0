"""A GPU in use: its card and memory, and what has been loaded or planned on it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from minigluon.backends.cuda.kernels.kernel import WIDEST_ACCESS, Launch
from minigluon.backends.cuda.kernels.ptx import KernelSource
from minigluon.backends.cuda.nvidia import Card, Convolution, Matmul, Work
from minigluon.backends.cuda.runtime.allocator import Allocator, Block
from minigluon.core.device import Device

_MOST_PLANS = 4096


class Context:
    """Turns tasks into work for the card."""

    def __init__(self, device: Device, card: Card) -> None:
        self.device, self.card, self.allocator = device, card, Allocator(card, str(device))
        self._function = functools.cache(lambda kernel: card.load(KernelSource(kernel)))
        self._plan = functools.lru_cache(_MOST_PLANS)(card.plan)
        self._workspace: tuple[Block, int] | None = None  # which all convolutions take turns in

    def work(self, task: Launch | Matmul | Convolution, addresses: Sequence[int]) -> Work:
        """Compile, plan and allocate for a task, inside `with card:`, and return what is left."""
        if isinstance(task, Matmul):
            return self.card.matmul(task, addresses)
        if isinstance(task, Convolution):
            return self._convolution(task, addresses)
        kernel, blocks = task.variant(addresses)
        if not blocks:
            return lambda: None
        return self.card.launch(self._function(kernel), blocks, addresses, task.numbers)

    def _convolution(self, task: Convolution, addresses: Sequence[int]) -> Work:
        plan = self._plan(task, math.gcd(WIDEST_ACCESS, *addresses))
        if self._workspace is None or self._workspace[1] < plan.workspace:
            size = 1 << plan.workspace.bit_length()
            self._workspace = self.allocator.take(size), size
        block = self._workspace[0]
        convolve = self.card.convolution(plan, addresses, block.address)
        return lambda kept=block: convolve()  # type: ignore[misc]
