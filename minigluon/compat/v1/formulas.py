"""The update rules that 2.0 has changed, as they were in 1.x."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from minigluon import np
from minigluon.train import optimizers
from minigluon.train.optimizers.update_rule import FormulaOptimizer, blend


class ClipsDecay(FormulaOptimizer):
    """`clip_gradient` limits the sum of the gradient and the weight decay."""

    def _decayed(self, grad: Any, weight: Any, wd: Any) -> Any:
        return self._clipped(grad + wd * weight)


class Lazy(FormulaOptimizer):
    """Knows which weights of a symbol have row-sparse gradients."""

    _sparse_names: Collection[str] = ()

    def _is_row_sparse(self, index: Any, grad: Any) -> bool:
        is_named = self.idx2name.get(index, index) in self._sparse_names
        return is_named or super()._is_row_sparse(index, grad)


class AdaGrad(optimizers.AdaGrad):
    """h ← h + g²;  w ← w - lr (g / √(h + ε) + wd w)"""

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._clipped(grad)
        history = state[0] + np.square(grad)
        return weight - lr * (grad / np.sqrt(history + self.epsilon) + wd * weight), history


class AdaDelta(optimizers.AdaDelta):
    """w ← w - d - wd w, with the d of 2.0. The learning rate has no effect."""

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        moved, *averages = super().formula(weight, grad, *state, lr=1, wd=0, t=t)
        return moved - wd * weight, *averages


class RMSProp(ClipsDecay, optimizers.RMSProp):
    """As in 2.0, but ε is always under the root."""

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        if self.centered:
            return super().formula(weight, grad, *state, lr=lr, wd=wd, t=t)
        grad, limit = self._decayed(grad, weight, wd), self.clip_weights
        var = blend(state[0], np.square(grad), self.rho)
        weight = weight - lr * grad / np.sqrt(var + self.epsilon)
        return weight.clip(-limit, limit) if limit and limit > 0 else weight, var


class GroupAdaGrad(optimizers.GroupAdaGrad):
    """Its epsilon is under the root."""

    def formula(self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any) -> Any:
        grad = self._decayed(grad, weight, wd)
        history = state[0] + np.square(grad).mean(1, keepdims=True)
        return weight - lr * grad / np.sqrt(history + self.epsilon), history
