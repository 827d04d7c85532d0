"""The base of optimizers: hyperparameters, update counts and state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from minigluon import np
from minigluon.core.arguments import listed
from minigluon.core.array import Storage, ndarray
from minigluon.core.errors import MXNetError
from minigluon.core.named import Named
from minigluon.core.state import modes
from minigluon.graph.source import warn
from minigluon.nn.parameter import Parameter

_named: Named[Optimizer] = Named("optimizer")
register, create = _named.register, _named.create


class _Scheduled(MXNetError, UserWarning):
    """MXNet raises a `UserWarning` here."""


class Optimizer:
    """Updates weights from their gradients.

    A subclass defines `create_state` and `step`, which writes to the weights and states.

    Args:
        rescale_grad: Multiplies each gradient; `Trainer.step` divides it by the batch size.
        wd: Weight decay: adds wd × weight to the gradient, after clipping.
        clip_gradient: Limits each element of the rescaled gradient to ± this, if it is positive.
        learning_rate: By default, the class's `default_learning_rate`.
        lr_scheduler: From the number of updates to the learning rate. A `learning_rate`, if one
            is given, replaces its `base_lr`.
        sym: A symbol whose variables carry `lr_mult` and `wd_mult`, found by `param_idx2name`.
        multi_precision: Update a float32 copy of float16 weights.
        param_dict: Each index's parameter, for its `lr_mult` and `wd_mult`.
        aggregate_num: Groups the calls of MXNet's kernels, and has no effect.
        use_fused_step: Call `fused_step`, which is `step` unless a subclass defines it.
    """

    default_learning_rate: ClassVar[float] = 0.01
    opt_registry = _named.classes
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
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[int, Parameter] | None = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = self.default_learning_rate if learning_rate is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = learning_rate  # type: ignore[union-attr]
        self.multi_precision, self.use_fused_step = multi_precision, bool(use_fused_step)
        self.idx2name, self.param_dict = dict(param_idx2name or {}), dict(param_dict or {})
        hints, names = ({}, ()) if sym is None else (sym.attr_dict(), sym.list_arguments())
        self._variables: dict[str, dict[str, str]] = {x: hints[x] for x in names if x in hints}
        self.lr_mult: dict[Any, float] = {}
        self.wd_mult: dict[Any, float] = {}
        self.num_update = self.begin_num_update = begin_num_update
        self._index_update_count: dict[int, int] = {}
        # For each float16 weight, the memory and the version that its last update left.
        self._last_written: dict[int, tuple[Storage, int]] = {}

    @property
    def learning_rate(self) -> float:
        """The scheduler's rate after the updates so far, or without one the fixed rate."""
        return self.lr_scheduler(self.num_update) if self.lr_scheduler else self.lr

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate, which must not be under a scheduler's control."""
        if self.lr_scheduler is not None:
            raise _Scheduled("this optimizer's learning rate is set by its lr_scheduler")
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
        factors, name = getattr(self, kind), self.idx2name.get(index, "")
        declared = self._variables.get(name, {}).get(f"__{kind}__", 1.0)
        return float(factors.get(index, factors.get(name, declared)))

    def _get_lr(self, index: int) -> float:
        return self.learning_rate * self._multiplier("lr_mult", index)

    def _get_wd(self, index: int) -> float:
        return self.wd * self._multiplier("wd_mult", index)

    def _get_lrs(self, indices: Sequence[int]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: Sequence[int]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def _update_count(self, index: Any) -> None:
        for each in (index,) if type(index) is int else listed(index):
            count = self._index_update_count.get(each, self.begin_num_update) + 1
            self._index_update_count[each] = count
            if count > self.num_update:
                self.num_update = count

    def create_state(self, index: int, weight: ndarray) -> Any:
        """What the optimizer remembers about a weight: arrays, in any nesting, or None."""
        return None

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """Update each weight and its state in place."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def fused_step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """A subclass's faster form of `step`."""
        self.step(indices, weights, grads, states)

    def update(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """`step`, off the tape."""
        with modes(recording=False):
            (self.fused_step if self.use_fused_step else self.step)(indices, weights, grads, states)

    def _has_master(self, weight: ndarray) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def create_state_multi_precision(self, index: int, weight: ndarray) -> Any:
        """`create_state`, paired with a float32 copy of the weight where one is kept."""
        if not self._has_master(weight):
            if weight.dtype == np.float16:
                warn(
                    f"{type(self).__name__} is updating weights in float16, where small steps "
                    "vanish and an epsilon may be 0, which gives NaN. Set multi_precision=True"
                )
            return self.create_state(index, weight)
        master = weight.detach().astype("float32")
        return master, self.create_state(index, master)

    def update_multi_precision(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """`update`, for states from `create_state_multi_precision`."""
        targets, grads, states = list(weights), list(grads), list(states)
        if not self.multi_precision:
            self.update(indices, targets, grads, states)
            return
        copied = [n for n, weight in enumerate(weights) if self._has_master(weight)]
        with modes(recording=False):
            for n in copied:
                (targets[n], states[n]), grads[n] = states[n], grads[n].astype("float32")
                if self._last_written.get(indices[n]) != _version(weights[n]):
                    _take_changes(targets[n].as_np_ndarray(), weights[n].as_np_ndarray())
            self.update(indices, targets, grads, states)
            for n in copied:
                targets[n].copyto(weights[n])
                self._last_written[indices[n]] = _version(weights[n])


def _version(weight: ndarray) -> tuple[Storage, int]:
    return weight._storage, weight._storage.version


def _take_changes(master: ndarray, weight: ndarray) -> None:
    """Give a float32 copy the values that have been set or loaded since it was last rounded."""
    master._assign(np.where(master.astype(weight.dtype) == weight, master, weight))
