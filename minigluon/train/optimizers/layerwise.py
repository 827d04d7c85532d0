"""Optimizers for large batches, which size each array's step by the norm of its weights."""

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.core.errors import UnsupportedError
from minigluon.train.optimizer import register
from minigluon.train.optimizers.update_rule import MomentsOptimizer, MomentumOptimizer

__all__ = ["LAMB", "LANS", "LARS"]


def _norm(x: Any) -> Any:
    """In at least float32, because the squares of float16 overflow."""
    wide = x.astype("float32") if x.dtype == np.float16 else x
    return np.sqrt(np.square(wide).sum()).astype(x.dtype, copy=False)


def _ratio(top: Any, bottom: Any) -> Any:
    """top / bottom, or 1 if either is zero."""
    defined = (top > 0) & (bottom > 0)
    return np.where(defined, top, 1) / np.where(defined, bottom, 1)


@register
class LARS(MomentumOptimizer):
    """`SGD` with lr scaled by  eta ‖w‖ / (‖g‖ + wd ‖w‖ + ε),  for g before clipping and decay.

    The scale is 1 if a norm is zero, or `param_idx2name` names a bias, gamma or beta.
    `lazy_update` is refused for a row-sparse gradient, since the norms are of the whole weight.
    """

    default_learning_rate = 0.1

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        eta: float = 0.001,
        epsilon: float = 1e-8,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.eta, self.epsilon = momentum, eta, epsilon
        self.lazy_update = lazy_update

    def _is_row_sparse(self, index: Any, grad: Any) -> bool:
        if super()._is_row_sparse(index, grad):
            raise UnsupportedError("LARS cannot update only some rows; pass lazy_update=False")
        return False

    def _scalars(self, index: int) -> dict[str, float]:
        exempt = self.idx2name.get(index, "").endswith(("bias", "gamma", "beta"))
        return super()._scalars(index) | {"eta": 0.0 if exempt else self.eta}

    def formula(
        self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any, eta: Any
    ) -> Any:
        size, slope = _norm(weight), _norm(grad)
        trust = _ratio(eta * size, (slope + wd * size + self.epsilon) * (slope > 0))
        return self._move(weight, -lr * trust * self._decayed(grad, weight, wd), state)


class _Trusting(MomentsOptimizer):
    default_learning_rate = 0.001

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _size(self, weight: Any) -> Any:
        bounds = self.lower_bound, self.upper_bound
        return _norm(weight) if bounds == (None, None) else _norm(weight).clip(*bounds)


@register
class LAMB(_Trusting):
    """`AdamW`'s step at the weight's length:  d = m / (√v + ε) + wd w;  w ← w - lr ‖w‖ d / ‖d‖.

    ‖w‖ is limited to the bounds. `bias_correction` divides m by 1 - β₁ᵗ and v by 1 - β₂ᵗ.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, lower_bound, upper_bound, **kwargs)
        self.bias_correction = bias_correction

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        m, v = mean, var = self._moments(self._clipped(grad), state)
        if self.bias_correction:
            m, v = mean / (1 - self.beta1**t), var / (1 - self.beta2**t)
        direction = m / (np.sqrt(v) + self.epsilon) + wd * weight
        return weight - lr * _ratio(self._size(weight), _norm(direction)) * direction, mean, var


@register
class LANS(_Trusting):
    """`LAMB` on g / ‖g‖, with Nesterov's momentum.

    The step is β₁ times `LAMB`'s, plus 1 - β₁ times the one that has g in place of m.
    """

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        slope = _norm(grad)
        grad = self._clipped(grad / np.where(slope > 0, slope, 1))
        mean, var = self._moments(grad, state)
        spread, size = np.sqrt(var / (1 - self.beta2**t)) + self.epsilon, self._size(weight)
        change = 0
        for share, part in ((self.beta1, mean / (1 - self.beta1**t)), (1 - self.beta1, grad)):
            direction = part / spread + wd * weight
            change = change + share * _ratio(size, _norm(direction)) * direction
        return weight - lr * change, mean, var
