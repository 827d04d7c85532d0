"""Learning rates as functions of the number of updates, or of a score's progress."""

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
    "OneCycleScheduler",
    "PlateauScheduler",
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


class OneCycleScheduler(LRScheduler):
    """Up to `base_lr` and down again, along two halves of a cosine wave (Smith and Topin, 2017).

    Update 1 has `start_factor` × base_lr. The peak comes after the share `rise` of the updates,
    and update `max_update` has `final_factor` × base_lr. The momentum stays as it is.
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        rise: float = 0.3,
        start_factor: float = 0.04,
        final_factor: float = 4e-6,
    ) -> None:
        super().__init__(base_lr)
        if not 1 < rise * max_update < max_update or min(start_factor, final_factor) < 0:
            raise ArgumentError(
                f"rise is {rise} of {max_update} updates; expected a peak between the first and "
                "the last, and factors from 0 up"
            )
        self.max_update, self.rise = max_update, rise
        self.start_factor, self.final_factor = start_factor, final_factor

    def _after_warmup(self, num_update: int) -> float:
        peak = self.rise * self.max_update
        end, low = (
            (1, self.start_factor) if num_update < peak else (self.max_update, self.final_factor)
        )
        distance = min(1, (num_update - peak) / (end - peak))
        return self.base_lr * (low + (1 - low) * (1 + math.cos(math.pi * distance)) / 2)


class PlateauScheduler(LRScheduler):
    """Multiplies the rate by `factor` when a score stops improving. Call `step` after each epoch.

    Args:
        mode: Whether the best score is the "min" or the "max".
        patience: How many scores in a row may fail to improve before the rate drops.
        threshold: The share of the best score by which a score must beat it.
        cooldown: How many scores after a drop do not count against the patience.
        min_lr: The rate drops no lower.
        warmup: The other arguments of `LRScheduler`.
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
        **warmup: Any,
    ) -> None:
        super().__init__(base_lr, **warmup)
        check_choice("mode", mode, "min", "max")
        if not 0 < factor < 1 or min(patience, threshold, cooldown, min_lr) < 0:
            raise ArgumentError(
                f"factor is {factor}; expected one between 0 and 1, and no negative patience, "
                "threshold, cooldown or min_lr"
            )
        self.mode, self.factor, self.patience, self.threshold = mode, factor, patience, threshold
        self.cooldown, self.min_lr = cooldown, min_lr
        self._lowest: float | None = None
        self._drops = self._failures = self._resting = 0

    def step(self, score: Any) -> None:
        """Take in a score, such as the loss on validation data. NaN is no improvement."""
        loss = float(score) if self.mode == "min" else -float(score)
        bar = (
            math.inf if self._lowest is None else self._lowest - abs(self._lowest) * self.threshold
        )
        self._lowest, self._failures = (
            (loss, 0) if loss < bar else (self._lowest, self._failures + 1)
        )
        if self._resting:
            self._resting, self._failures = self._resting - 1, 0
        if self._failures > self.patience:
            self._drops, self._failures, self._resting = self._drops + 1, 0, self.cooldown

    def _after_warmup(self, num_update: int) -> float:
        return max(self.base_lr * self.factor**self._drops, min(self.min_lr, self.base_lr))
