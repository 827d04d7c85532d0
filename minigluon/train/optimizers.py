"""The built-in optimizers. In their formulas, g is the gradient with weight decay added.

Each also takes the options of `Optimizer`.
"""

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.train.optimizer import FormulaOptimizer, register

__all__ = ["SGD", "Adam"]


@register
class SGD(FormulaOptimizer):
    """Gradient descent with momentum:  v ← momentum v - lr g;  w ← w + v.

    `lazy_update` has no effect: gradients are dense.
    """

    _slots = 1

    def __init__(
        self,
        learning_rate: float = 0.1,
        momentum: float = 0.0,
        lazy_update: bool = False,
        multi_precision: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, multi_precision=multi_precision, **kwargs)
        self.momentum = momentum

    def create_state(self, index: int, weight: ndarray) -> Any:
        return super().create_state(index, weight) if self.momentum else None

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        change = -lr * (grad + wd * weight)
        if not state:
            return (weight + change,)
        velocity = self.momentum * state[0] + change
        return weight + velocity, velocity


@register
class Adam(FormulaOptimizer):
    """Steps scaled by running moments of the gradient.

    m ← β₁ m + (1 - β₁) g;  v ← β₂ v + (1 - β₂) g²;  w ← w - lr √(1 - β₂ᵗ) / (1 - β₁ᵗ) m / (√v + ε)

    `lazy_update` has no effect: gradients are dense.
    """

    _slots = 2

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = grad + wd * weight
        mean = self.beta1 * state[0] + (1 - self.beta1) * grad
        var = self.beta2 * state[1] + (1 - self.beta2) * np.square(grad)
        rate = lr * (1 - self.beta2**t) ** 0.5 / (1 - self.beta1**t)
        return weight - rate * mean / (np.sqrt(var) + self.epsilon), mean, var
