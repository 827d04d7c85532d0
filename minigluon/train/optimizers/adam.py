"""Adam and its relatives, which step along the running mean m of the gradient."""

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.train.optimizer import register
from minigluon.train.optimizers.update_rule import MomentsOptimizer, blend

__all__ = ["AdaBelief", "Adam", "AdamW", "Adamax", "Nadam"]


class _AdamLike(MomentsOptimizer):
    default_learning_rate = 0.001
    correct_bias = True

    def _corrected(self, lr: Any, t: Any) -> Any:
        """The rate that makes up for the moments starting at zero."""
        return lr * (1 - self.beta2**t) ** 0.5 / (1 - self.beta1**t) if self.correct_bias else lr


@register
class Adam(_AdamLike):
    """Steps scaled by running moments of the gradient.

    m ← β₁ m + (1 - β₁) g;  v ← β₂ v + (1 - β₂) g²;  w ← w - lr √(1 - β₂ᵗ) / (1 - β₁ᵗ) m / (√v + ε)
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lazy_update = lazy_update

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        mean, var = self._moments(self._decayed(grad, weight, wd), state)
        return weight - self._corrected(lr, t) * mean / (np.sqrt(var) + self.epsilon), mean, var


class _OptionallyCorrected(_AdamLike):
    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        correct_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.correct_bias = correct_bias


@register
class AdamW(_OptionallyCorrected):
    """`Adam` with weight decay kept out of the moments:  w ← w - rate (m / (√v + ε) + wd w).

    The rate is lr, times √(1 - β₂ᵗ) / (1 - β₁ᵗ) with `correct_bias`.
    """

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        mean, var = self._moments(self._clipped(grad), state)
        direction = mean / (np.sqrt(var) + self.epsilon) + wd * weight
        return weight - self._corrected(lr, t) * direction, mean, var


@register
class AdaBelief(_OptionallyCorrected):
    """`Adam` with the spread around the mean:  v ← β₂ v + (1 - β₂) (g - m)² + ε.

    Weight decay is added before clipping.
    """

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._clipped(grad + wd * weight)
        mean = blend(state[0], grad, self.beta1)
        var = blend(state[1], np.square(grad - mean), self.beta2) + self.epsilon
        return weight - self._corrected(lr, t) * mean / (np.sqrt(var) + self.epsilon), mean, var


@register
class Adamax(MomentsOptimizer):
    """`Adam` with a maximum norm:  u ← max(β₂ u, |g|);  w ← w - lr / (1 - β₁ᵗ) m / (u + ε)."""

    default_learning_rate = 0.002

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        mean, peak = blend(state[0], grad, self.beta1), np.maximum(self.beta2 * state[1], abs(grad))
        return weight - lr / (1 - self.beta1**t) * mean / (peak + self.epsilon), mean, peak


@register
class Nadam(MomentsOptimizer):
    """`Adam` with Nesterov's momentum, μₜ = β₁ (1 - 0.96^(t schedule_decay) / 2).

    w ← w - lr ((1 - μₜ) g / (1 - P) + μₜ₊₁ m / (1 - P μₜ₊₁)) / (√(v / (1 - β₂ᵗ)) + ε)

    As in MXNet, the product P of all μ so far is one number, which each weight's update advances.
    """

    default_learning_rate = 0.001
    _changing = (*MomentsOptimizer._changing, "m_schedule")

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0

    def _momentum(self, t: Any) -> Any:
        return self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2)

    def _scalars(self, index: int) -> dict[str, float]:
        scalars = super()._scalars(index)
        self.m_schedule *= self._momentum(scalars["t"])
        return scalars | {"product": self.m_schedule}

    def formula(
        self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any, product: Any
    ) -> Any:
        grad = self._decayed(grad, weight, wd)
        mean, var = self._moments(grad, state)
        now, then = self._momentum(t), self._momentum(t + 1)
        ahead = (1 - now) / (1 - product) * grad + then / (1 - product * then) * mean
        return weight - lr * ahead / (np.sqrt(var / (1 - self.beta2**t)) + self.epsilon), mean, var
