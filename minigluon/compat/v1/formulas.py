"""The update rules that 2.0 has changed, as they were in 1.x."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from minigluon import np
from minigluon.core.arguments import listed
from minigluon.train import optimizers
from minigluon.train.optimizers.fused_update import Update
from minigluon.train.optimizers.update_rule import FormulaOptimizer, blend


class ClipsDecay(FormulaOptimizer):
    """`clip_gradient` limits the sum of the gradient and the weight decay."""

    def _decayed(self, grad: Any, weight: Any, wd: Any) -> Any:
        return self._clipped(grad + wd * weight)


class Lazy(FormulaOptimizer):
    """With `lazy_update`, a row-sparse gradient changes only its own rows of weight and state."""

    lazy_update = True
    _sparse_names: Collection[str] = ()  # of a symbol's weights with such gradients

    def _is_sparse(self, index: Any, grad: Any) -> bool:
        declared = getattr(self.param_dict.get(index), "_grad_stype", None)
        is_named = self.idx2name.get(index, index) in self._sparse_names
        return is_named or "row_sparse" in (declared, getattr(grad, "stype", None))

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        dense = []
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            if self.lazy_update and self._is_sparse(index, grad):
                self._step_rows(index, weight, grad, state)
            else:
                dense.append((index, weight, grad, state))
        if dense:
            super().step(*map(list, zip(*dense, strict=True)))

    def _step_rows(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        grad = grad if hasattr(grad, "retain") else grad.as_nd_ndarray().tostype("row_sparse")
        rows, scalars = grad.indices.as_np_ndarray(), self._scalars(index)
        arrays = [x.as_np_ndarray() for x in (weight, *listed(state)) if x is not None]
        parts, scalars = [x[rows] for x in arrays], {"rescale": self.rescale_grad, **scalars}
        new = self._new_values(Update(grad.data.as_np_ndarray(), parts, scalars))
        for array, values in zip(arrays, new, strict=True):
            array[rows] = values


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
