"""The schedules of 1.x, which take some of their rates from the `base_lr` that they are made with.

So an optimizer's `learning_rate` changes neither the warm-up, nor a polynomial or a cosine.
"""

from __future__ import annotations

import copy
from typing import Any

from minigluon.train import lr_scheduler

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class LRScheduler(lr_scheduler.LRScheduler):
    """The base of schedules, whose warm-up ends at `warmup_final_lr`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.warmup_final_lr = self.base_lr_orig = self.base_lr

    def _from(self, base_lr: float) -> Any:
        other = copy.copy(self)
        other.base_lr = base_lr
        return other

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate during warm-up."""
        return lr_scheduler.LRScheduler.get_warmup_lr(self._from(self.warmup_final_lr), num_update)


class _Curve(LRScheduler):
    def _after_warmup(self, num_update: int) -> float:
        self.base_lr = super(_Curve, self._from(self.base_lr_orig))._after_warmup(num_update)
        return self.base_lr


class FactorScheduler(LRScheduler, lr_scheduler.FactorScheduler):
    """Multiplies its own `base_lr` by `factor` after every `step` updates."""

    count = 0  # the update after which it last did

    def _after_warmup(self, num_update: int) -> float:
        while num_update > self.count + self.step:
            self.count += self.step
            self.base_lr = max(self.base_lr * self.factor, self.stop_factor_lr)
        return self.base_lr


class MultiFactorScheduler(LRScheduler, lr_scheduler.MultiFactorScheduler):
    """Multiplies its own `base_lr` by `factor` after each of the updates listed in `step`."""

    cur_step_ind = 0  # how often it has

    def _after_warmup(self, num_update: int) -> float:
        while self.cur_step_ind < len(self.step) and num_update > self.step[self.cur_step_ind]:
            self.cur_step_ind += 1
            self.base_lr *= self.factor
        return self.base_lr


class PolyScheduler(_Curve, lr_scheduler.PolyScheduler):
    """Falls from `base_lr_orig` along a polynomial."""


class CosineScheduler(_Curve, lr_scheduler.CosineScheduler):
    """Falls from `base_lr_orig` along half a cosine."""
