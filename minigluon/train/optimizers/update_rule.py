"""The base of the built-in optimizers, and what their formulas share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from minigluon import np
from minigluon.core.arguments import listed
from minigluon.core.array import ndarray
from minigluon.core.row_sparse import put_rows, used_rows
from minigluon.core.types import FLOAT32
from minigluon.graph.source import warn
from minigluon.train.optimizer import Optimizer
from minigluon.train.optimizers.fused_update import FusedSteps, Update

_SCALAR_METHODS = frozenset(["_scalars", "_update_count", "_get_lr", "_get_wd", "_multiplier"])


class FormulaOptimizer(Optimizer):
    """An optimizer given by a pure formula in array operations.

    A formula branches on no array and on none of its scalars, which may be numbers or arrays of
    no dimensions. So it is traced once, into one compiled update of all float32 weights.
    """

    __slots__ = ("_fused",)  # not among the attributes, which are saved with the states
    _fused: FusedSteps
    lazy_update = False
    _slots: ClassVar[int] = 0  # arrays of state per weight, which start as zeros
    _changing: ClassVar[tuple[str, ...]] = ("lr", "wd", "rescale_grad", "num_update")  # in scalars

    def formula(self, weight: Any, grad: Any, *state: Any, **scalars: Any) -> Sequence[ndarray]:
        """The new weight and state. `grad` is rescaled, but not yet clipped."""
        raise NotImplementedError

    def _scalars(self, index: int) -> dict[str, float]:
        """Count an update, and return what changes from one to the next; `t` is its number."""
        self._update_count(index)
        t = self._index_update_count[index]
        return {"lr": self._get_lr(index), "wd": self._get_wd(index), "t": t}

    def _all_scalars(self, indices: Sequence[int]) -> list[dict[str, float]]:
        """`_scalars` for each, with `rescale`. Parameters that are alike share one dict."""
        counts, rescale = self._index_update_count, self.rescale_grad
        cls: Any = type(self)
        if _has_usual_scalars(cls) and _SCALAR_METHODS.isdisjoint(vars(self)):
            params, fresh = [*map(self.param_dict.get, indices)], dict.fromkeys(indices)
            if len({*map(counts.get, indices)}) == 1 and all(params) and len(fresh) == len(params):
                factors = [(float(x.lr_mult), float(x.wd_mult)) for x in params]  # type: ignore[union-attr]
                some = dict(zip(factors, indices, strict=True))
                found = {x: {"rescale": rescale, **self._scalars(n)} for x, n in some.items()}
                counts.update(dict.fromkeys(indices, counts[indices[-1]]))
                return [*map(found.__getitem__, factors)]
        return [{"rescale": rescale, **own} for own in map(self._scalars, indices)]

    def _clipped(self, grad: Any) -> Any:
        limit = self.clip_gradient
        return grad.clip(-limit, limit) if limit and limit > 0 else grad

    def _decayed(self, grad: Any, weight: Any, wd: Any) -> Any:
        return self._clipped(grad) + wd * weight

    def create_state(self, index: int, weight: ndarray) -> Any:
        state = zeros(weight, self._slots)
        return state if len(state) > 1 else next(iter(state), None)

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        if self.lazy_update:
            indices, weights, grads, states = self._step_lazily(indices, weights, grads, states)
        given, scalars = [*weights, *grads, *states], self._all_scalars(indices)
        self._fused = fused = getattr(self, "_fused", None) or FusedSteps()
        if fused.repeat(self, self._changing, given, scalars):
            return
        floats, others = list[Update](), list[Update]()
        for own, weight, grad, state in zip(scalars, weights, grads, states, strict=True):
            arrays = [x.as_np_ndarray() for x in (weight, *listed(state)) if x is not None]
            update = Update(grad.as_np_ndarray(), arrays, own)
            (floats if arrays[0].dtype == FLOAT32 else others).append(update)
        # A list may be edited, and an `mx.nd` array may leave the plain one that was made of it.
        parts = (x for each in given for x in (each if type(each) is tuple else [each]))
        is_repeatable = not others and all(x is None or type(x) is ndarray for x in parts)
        rule, kept = FormulaOptimizer._new_values, given if is_repeatable else None
        is_done = fused.run(rule, self, self._changing, floats, kept)
        for update in others if is_done else floats + others:
            # Last to first, because a state may be the old weight itself.
            for array, value in [*zip(update.arrays, self._new_values(update), strict=True)][::-1]:
                array._assign(value)

    def _is_row_sparse(self, index: Any, grad: Any) -> bool:
        declared = getattr(self.param_dict.get(index), "_grad_stype", None)
        return "row_sparse" in (declared, getattr(grad, "stype", None))

    def _step_lazily(self, *columns: Any) -> list[list[Any]]:
        """Update the used rows of each weight whose gradient is row-sparse. Return the others."""
        others = []
        for index, weight, grad, state in zip(*columns, strict=True):
            if not self._is_row_sparse(index, grad):
                others.append((index, weight, grad, state))
                continue
            stored = hasattr(grad, "retain")  # one of `nd.sparse` may keep rows of zeros
            rows = np.array(
                grad.indices.asnumpy() if stored else used_rows(grad), "int64", weight.device
            )
            arrays = [x.as_np_ndarray() for x in (weight, *listed(state)) if x is not None]
            values = grad.data.as_np_ndarray() if stored else grad.as_np_ndarray()[rows]
            scalars = {"rescale": self.rescale_grad, **self._scalars(index)}
            new = self._new_values(Update(values, [x[rows] for x in arrays], scalars))
            for array, own in zip(arrays, new, strict=True):
                put_rows(array, rows._data, own._data)
        return [[each[n] for each in others] for n in range(len(columns))]

    def _new_values(self, update: Update) -> Sequence[ndarray]:
        (weight, *state), scalars = update.arrays, dict(update.scalars)
        return self.formula(weight, update.grad * scalars.pop("rescale"), *state, **scalars)


@functools.cache
def _has_usual_scalars(cls: type) -> bool:
    """Whether a weight's scalars follow from its count of updates and its two factors alone."""
    return all(getattr(cls, x) is getattr(FormulaOptimizer, x) for x in _SCALAR_METHODS)


class MomentumOptimizer(FormulaOptimizer):
    """Keeps a velocity for each weight, unless `momentum` is zero."""

    _slots = 1
    momentum: float

    def create_state(self, index: int, weight: ndarray) -> Any:
        return super().create_state(index, weight) if self.momentum else None

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        if self.momentum and [
            x for x in states if x is None or (type(x) is tuple and x[0] is None)
        ]:
            warn(
                "the momentum has no effect: it was 0 at the first step, so no velocity is kept. "
                "Start with a tiny one, such as 1e-12"
            )
        super().step(indices, weights, grads, states)

    def _move(self, weight: Any, change: Any, state: Sequence[Any]) -> tuple[Any, ...]:
        if not state:
            return (weight + change,)
        velocity = self.momentum * state[0] + change
        return weight + velocity, velocity


class MomentsOptimizer(FormulaOptimizer):
    """Keeps the running moments  m ← β₁ m + (1 - β₁) g  and  v ← β₂ v + (1 - β₂) g²."""

    _slots = 2

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _moments(self, grad: Any, state: Sequence[Any]) -> tuple[Any, Any]:
        return blend(state[0], grad, self.beta1), blend(state[1], np.square(grad), self.beta2)


def zeros(weight: ndarray, count: int) -> tuple[ndarray, ...]:
    return tuple(np.zeros_like(weight.as_np_ndarray()) for _ in range(count))


def blend(average: Any, value: Any, keep: Any) -> Any:
    """One step of an exponential moving average."""
    return keep * average + (1 - keep) * value
