"""Optimizers that follow the gradient at one rate for all weights."""

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.random import PARAMETER_STREAM
from minigluon.core.state import modes
from minigluon.ops.random import random_integers, random_key, standard_normal
from minigluon.train.optimizer import register
from minigluon.train.optimizers.update_rule import FormulaOptimizer, MomentumOptimizer, blend

__all__ = ["DCASGD", "NAG", "SGD", "SGLD", "Signum"]


@register
class SGD(MomentumOptimizer):
    """Gradient descent with momentum:  v ← momentum v - lr g;  w ← w + v."""

    default_learning_rate = 0.1

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        lazy_update: bool = False,
        multi_precision: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, multi_precision=multi_precision, **kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        return self._move(weight, -lr * self._decayed(grad, weight, wd), state)


@register
class NAG(MomentumOptimizer):
    """Nesterov's momentum:  v ← momentum v - lr g;  w ← w + momentum v - lr g."""

    default_learning_rate = 0.1

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.9,
        multi_precision: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, multi_precision=multi_precision, **kwargs)
        self.momentum = momentum

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        change = -lr * self._decayed(grad, weight, wd)
        if not state:
            return (weight + change,)
        velocity = self.momentum * state[0] + change
        return weight + self.momentum * velocity + change, velocity


@register
class Signum(MomentumOptimizer):
    """Steps of one size:  v ← momentum v - (1 - momentum) g;  w ← (1 - lr wd_lh) w + lr sign(v).

    Without momentum, `wd` joins `wd_lh` instead of the gradient.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.9,
        wd_lh: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        if not state:
            return ((1 - lr * (wd + self.wd_lh)) * weight - lr * np.sign(grad),)
        velocity = blend(state[0], -self._decayed(grad, weight, wd), self.momentum)
        return (1 - lr * self.wd_lh) * weight + lr * np.sign(velocity), velocity


@register
class DCASGD(MomentumOptimizer):
    """`SGD` that makes up for a delayed gradient by using  g + lamda g² (w - previous w)."""

    default_learning_rate = 0.1

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        lamda: float = 0.04,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: int, weight: ndarray) -> Any:
        return super().create_state(index, weight), weight.detach().copy()

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        *velocity, previous = state
        grad = self._decayed(grad, weight, wd)
        grad = grad + self.lamda * np.square(grad) * (weight - previous)
        return *self._move(weight, -lr * grad, velocity), weight


@register
class SGLD(FormulaOptimizer):
    """Langevin dynamics, which samples weights:  w ← w - lr g / 2 + √lr N(0, 1).

    The key of the noise is its state, so that a resumed run draws the same numbers.
    """

    default_learning_rate = 0.1

    def __init__(self, learning_rate: float | None = None, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)

    def create_state(self, index: int, weight: ndarray) -> Any:
        with modes(stream=PARAMETER_STREAM), weight.device:
            return random_key()

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        (key,) = state
        noise = standard_normal(key, shape=weight.shape, dtype=weight.dtype.name)
        next_key = random_integers(key, high=2**32, shape=key.shape, dtype=key.dtype.name)
        return weight - lr / 2 * self._decayed(grad, weight, wd) + lr**0.5 * noise, next_key
