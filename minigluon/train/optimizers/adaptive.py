"""Optimizers that give each element its own rate, from the squares of its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.train.optimizer import register
from minigluon.train.optimizers.update_rule import FormulaOptimizer, blend, zeros

__all__ = ["FTML", "AdaDelta", "AdaGrad", "Ftrl", "GroupAdaGrad", "RMSProp"]


@register
class AdaGrad(FormulaOptimizer):
    """Rates that fall with all gradients so far:  h ← h + g²;  w ← w - lr g / (√h + ε)."""

    _slots = 1

    def __init__(
        self,
        learning_rate: float | None = None,
        epsilon: float = 1e-6,
        *,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.epsilon, self.lazy_update = epsilon, lazy_update

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        history = state[0] + np.square(grad)
        return weight - lr * grad / (np.sqrt(history) + self.epsilon), history


@register
class GroupAdaGrad(AdaGrad):
    """`AdaGrad` for matrices such as embeddings, with one sum for each row: of its mean g²."""

    def create_state(self, index: int, weight: ndarray) -> Any:
        if weight.ndim != 2:
            raise ShapeError(f"GroupAdaGrad updates matrices; got a weight of shape {weight.shape}")
        return np.zeros((len(weight), 1), weight.dtype, device=weight.device)

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        history = state[0] + np.square(grad).mean(1, keepdims=True)
        return weight - lr * grad / (np.sqrt(history) + self.epsilon), history


@register
class AdaDelta(FormulaOptimizer):
    """Steps in the units of the earlier ones.

    v ← ρ v + (1 - ρ) g²;  d = g √(u + ε) / √(v + ε);  u ← ρ u + (1 - ρ) d²;  w ← w - lr d
    """

    default_learning_rate = 1.0
    _slots = 2

    def __init__(
        self,
        learning_rate: float | None = None,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.rho, self.epsilon = rho, epsilon

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        var = blend(state[0], np.square(grad), self.rho)
        delta = np.sqrt(state[1] + self.epsilon) / np.sqrt(var + self.epsilon) * grad
        return weight - lr * delta, var, blend(state[1], np.square(delta), self.rho)


@register
class RMSProp(FormulaOptimizer):
    """Divides by the recent size of the gradient:  v ← ρ v + (1 - ρ) g²;  w ← w - lr g / (√v + ε).

    Only Graves's `centered` form has momentum:
    m ← ρ m + (1 - ρ) g;  u ← momentum u - lr g / √(v - m² + ε);  w ← w + u

    The new weights are limited to ± `clip_weights`.
    """

    default_learning_rate = 0.001
    _slots = 1

    def __init__(
        self,
        learning_rate: float | None = None,
        rho: float = 0.9,
        momentum: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.rho, self.momentum, self.epsilon = rho, momentum, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: int, weight: ndarray) -> Any:
        return zeros(weight, 3) if self.centered else super().create_state(index, weight)

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        if self.centered:
            mean, var = blend(state[0], grad, self.rho), blend(state[1], np.square(grad), self.rho)
            spread = np.maximum(var - np.square(mean), 0)  # rounding can make it negative
            velocity = self.momentum * state[2] - lr * grad / np.sqrt(spread + self.epsilon)
            weight, state = weight + velocity, (mean, var, velocity)
        else:
            var = blend(state[0], np.square(grad), self.rho)
            weight, state = weight - lr * grad / (np.sqrt(var) + self.epsilon), (var,)
        limit = self.clip_weights
        return weight.clip(-limit, limit) if limit and limit > 0 else weight, *state


def _divisor(lr: Any) -> Any:
    """`lr`, or 1 in place of 0. A warm-up or `lr_mult` may make it 0; that step is skipped."""
    return lr + (lr == 0)


def _unless_zero(lr: Any, new: Sequence[Any], old: Sequence[Any]) -> list[ndarray]:
    return [np.where(lr == 0, before, after) for before, after in zip(old, new, strict=True)]


@register
class Ftrl(FormulaOptimizer):
    """Follow the regularized leader, whose L1 penalty `lamda1` makes weights exactly zero.

    z ← z + g - (√(n + g²) - √n) w / lr;  n ← n + g²
    w ← -sign(z) max(|z| - lamda1, 0) / ((beta + √n) / lr + wd)
    """

    default_learning_rate = 0.1
    _slots = 2

    def __init__(
        self,
        learning_rate: float | None = None,
        lamda1: float = 0.01,
        beta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta = lamda1, beta

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad, rate = self._clipped(grad), _divisor(lr)
        n = state[1] + np.square(grad)
        z = state[0] + grad - (np.sqrt(n) - np.sqrt(state[1])) * weight / rate
        excess = z.clip(-self.lamda1, self.lamda1) - z
        leader = excess / ((self.beta + np.sqrt(n)) / rate + wd)
        return _unless_zero(lr, (leader, z, n), (weight, *state))


@register
class FTML(FormulaOptimizer):
    """Follow the moving leader.

    v ← β₂ v + (1 - β₂) g²;  d' = (1 - β₁ᵗ) / lr (√(v / (1 - β₂ᵗ)) + ε)
    z ← β₁ z + (1 - β₁) g - (d' - β₁ d) w;  d ← d';  w ← -z / d
    """

    default_learning_rate = 0.0025
    _slots = 3

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.6,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        var = blend(state[1], np.square(grad), self.beta2)
        d = (1 - self.beta1**t) / _divisor(lr) * (np.sqrt(var / (1 - self.beta2**t)) + self.epsilon)
        z = blend(state[2], grad, self.beta1) - (d - self.beta1 * state[0]) * weight
        return _unless_zero(lr, (-z / d, d, var, z), (weight, *state))
