"""Learning rates as functions of the number of updates. They keep no state of their own."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import Any

from minigluon.core.errors import ArgumentError, check_choice

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class LRScheduler:
    """The base of schedules. A subclass defines `__call__(num_update)`.

    For the first `warmup_steps` updates, the rate rises from `warmup_begin_lr` to `base_lr`
    ("linear"), or stays at `warmup_begin_lr` ("constant").
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        check_choice("warmup_mode", warmup_mode, "linear", "constant")
        if warmup_steps < 0 or warmup_begin_lr > base_lr:
            raise ArgumentError("warm-up needs warmup_steps >= 0 and warmup_begin_lr <= base_lr")
        self.base_lr, self.warmup_steps = base_lr, warmup_steps
        self.warmup_begin_lr, self.warmup_mode = warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate during warm-up."""
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + progress * (self.base_lr - self.warmup_begin_lr)

    def __call__(self, num_update: int) -> float:
        warming = num_update < self.warmup_steps
        return self.get_warmup_lr(num_update) if warming else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update)")


class FactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *base: Any, **options: Any
    ) -> None:
        super().__init__(*base, **options)
        if step < 1 or factor > 1:
            raise ArgumentError(f"expected step >= 1 and factor <= 1; got {step} and {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        drops = max(0, num_update - 1) // self.step
        return (
            max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops else self.base_lr
        )


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after each of the updates listed in `step`."""

    def __init__(self, step: Sequence[int], factor: float = 1, *base: Any, **options: Any) -> None:
        super().__init__(*base, **options)
        if not len(step) or step[0] < 1 or list(step) != sorted(set(step)) or factor > 1:
            raise ArgumentError(
                f"expected rising steps from 1 and factor <= 1; got {step}, {factor}"
            )
        self.step, self.factor = list(step), factor

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Decay(LRScheduler):
    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        *warmup: Any,
        **options: Any,
    ) -> None:
        super().__init__(base_lr, *warmup, **options)
        if max_update <= self.warmup_steps:
            raise ArgumentError(f"max_update is {max_update}; expected more than warmup_steps")
        self.max_update, self.final_lr = max_update, final_lr

    def _after_warmup(self, num_update: int) -> float:
        progress = min(1, (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps))
        return self.final_lr + (self.base_lr - self.final_lr) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Decay):
    """From `base_lr` to `final_lr` at `max_update`, as (1 - progress) ** pwr."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        *warmup: Any,
        **options: Any,
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, *warmup, **options)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Decay):
    """From `base_lr` to `final_lr` at `max_update`, along half a cosine wave."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
