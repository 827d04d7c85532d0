"""The base of optimizers: hyperparameters, update counts and state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from minigluon import np
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import MXNetError
from minigluon.core.named import Named
from minigluon.core.state import modes
from minigluon.nn.parameter import Parameter

_named: Named[Optimizer] = Named("optimizer")
register, create = _named.register, _named.create


class Optimizer:
    """Updates weights from their gradients.

    A subclass defines `create_state` and `step`, which writes to the weights and states.

    Args:
        rescale_grad: Multiplies each gradient; `Trainer.step` divides it by the batch size.
        wd: Weight decay: adds wd × weight to the gradient, after clipping.
        clip_gradient: Limits each element of the rescaled gradient to ± this.
        lr_scheduler: From the number of updates to the learning rate. A `learning_rate` replaces
            its `base_lr`.
        multi_precision: Update a float32 copy of float16 weights.
        param_dict: Each index's parameter, for its `lr_mult` and `wd_mult`.
        aggregate_num, use_fused_step: Choose among MXNet's kernels, and have no effect.
    """

    register = staticmethod(register)
    create_optimizer = staticmethod(create)

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[int, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Callable[[int], float] | None = None,
        *,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[int, Parameter] | None = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = learning_rate  # type: ignore[union-attr]
        self.multi_precision = multi_precision
        self.idx2name, self.param_dict = dict(param_idx2name or {}), dict(param_dict or {})
        self.lr_mult: dict[Any, float] = {}
        self.wd_mult: dict[Any, float] = {}
        self.num_update = self.begin_num_update = begin_num_update
        self._index_update_count: dict[int, int] = {}

    @property
    def learning_rate(self) -> float:
        return self.lr_scheduler(self.num_update) if self.lr_scheduler else self.lr

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate, which must not be under a scheduler's control."""
        if self.lr_scheduler is not None:
            raise MXNetError("this optimizer's learning rate is set by its lr_scheduler")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Learning-rate factors by index or name, for weights that are not in `param_dict`."""
        self.lr_mult = dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Weight-decay factors by index or name, for weights that are not in `param_dict`."""
        self.wd_mult = dict(args_wd_mult)

    def _multiplier(self, kind: str, index: int) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        factors = getattr(self, kind)
        return float(factors.get(index, factors.get(self.idx2name.get(index), 1.0)))

    def _get_lr(self, index: int) -> float:
        return self.learning_rate * self._multiplier("lr_mult", index)

    def _get_wd(self, index: int) -> float:
        return self.wd * self._multiplier("wd_mult", index)

    def _update_count(self, index: int | Sequence[int]) -> None:
        for each in [index] if isinstance(index, int) else index:
            count = self._index_update_count.get(each, self.begin_num_update) + 1
            self._index_update_count[each], self.num_update = count, max(count, self.num_update)

    def create_state(self, index: int, weight: ndarray) -> Any:
        """What the optimizer remembers about a weight: arrays, in any nesting, or None."""
        return None

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """Update each weight and its state in place."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def update(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """`step`, off the tape."""
        with modes(recording=False):
            self.step(indices, weights, grads, states)

    def _has_master(self, weight: ndarray) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def create_state_multi_precision(self, index: int, weight: ndarray) -> Any:
        """`create_state`, paired with a float32 copy of the weight where one is kept."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.detach().astype("float32")
        return master, self.create_state(index, master)

    def update_multi_precision(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """`update`, for states from `create_state_multi_precision`."""
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            if self._has_master(weight):
                self.update([index], [state[0]], [grad.astype("float32")], [state[1]])
                state[0].copyto(weight.detach())
            else:
                self.update([index], [weight], [grad], [state])


class FormulaOptimizer(Optimizer):
    """An optimizer given by a pure formula in array operations."""

    _slots: ClassVar[int] = 0  # arrays of state per weight, which start as zeros

    def formula(
        self, weight: Any, grad: Any, *state: Any, lr: Any, wd: Any, t: Any
    ) -> Sequence[ndarray]:
        """The new weight and state after update number `t`; `grad` is rescaled and clipped."""
        raise NotImplementedError

    def create_state(self, index: int, weight: ndarray) -> Any:
        state = tuple(np.zeros_like(weight) for _ in range(self._slots))
        return state if len(state) > 1 else next(iter(state), None)

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self._update_count(index)
            scaled = grad * self.rescale_grad
            if self.clip_gradient is not None:
                scaled = scaled.clip(-self.clip_gradient, self.clip_gradient)
            slots, t = tree.flatten(state)[0], self._index_update_count[index]
            results = self.formula(
                weight, scaled, *slots, lr=self._get_lr(index), wd=self._get_wd(index), t=t
            )
            for array, value in zip((weight, *slots), results, strict=True):
                array._assign(value)
