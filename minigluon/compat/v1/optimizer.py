"""The optimizers of 2.0, with the arguments, the defaults and the `update` of 1.x."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from minigluon.compat.v1 import formulas, lr_scheduler
from minigluon.compat.v1.adapters import subclass
from minigluon.compat.v1.mode import handed_out
from minigluon.core.files import PathLike
from minigluon.core.state import modes
from minigluon.train import optimizer, optimizers, trainer

# The arguments that each takes by position in 1.x, where they are not those of 2.0.
_POSITIONAL = {
    "AdaDelta": "rho epsilon",
    "AdaGrad": "eps",
    "DCASGD": "momentum lamda",
    "FTML": "beta1 beta2 epsilon",
    "Ftrl": "lamda1 learning_rate beta",
    "GroupAdaGrad": "eps",
    "LARS": "momentum lazy_update eta eps",
    "NAG": "momentum",
    "RMSProp": "learning_rate gamma1 gamma2 epsilon centered clip_weights",
    "SGD": "momentum lazy_update",
    "SGLD": "",
}
_RENAMED = {"eps": "epsilon", "gamma1": "rho", "gamma2": "momentum"}
_DEFAULTS: dict[str, dict[str, float]] = {
    "AdaDelta": {"epsilon": 1e-5},
    "AdaGrad": {"epsilon": 1e-7},
    "GroupAdaGrad": {"epsilon": 1e-5},
    "NAG": {"momentum": 0.0},
}
_CLIPPING_DECAY = ("Adam", "Adamax", "FTML", "Nadam")
_LAZY = ("AdaGrad", "Adam", "Ftrl", "SGD")
_SLOWER = ("DCASGD", "FTML", "LARS", "NAG", "SGD", "SGLD")  # their rate is that of the base class


def _one_by_one(update: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(update)
    def spread(self: Any, index: Any, *arrays: Any) -> None:
        calls = zip(index, *arrays, strict=True) if isinstance(index, list) else [(index, *arrays)]
        with modes(recording=False):
            for call in calls:
                update(self, *handed_out(call))

    return spread


def _as_lists(index: Any, *arrays: Any) -> list[Any]:
    return [x if isinstance(index, list | tuple) else [x] for x in (index, *arrays)]


class Optimizer(optimizer.Optimizer):
    """A subclass defines `create_state`, and `update(index, weight, grad, state)` of one weight."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.set_lr_mult({})
        self.set_wd_mult({})

    def _declared(self, kind: str) -> dict[Any, float]:
        hints = self._variables.items()
        return {name: float(x[f"__{kind}__"]) for name, x in hints if f"__{kind}__" in x}

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Learning-rate factors by index or name, on top of those in the symbol's variables."""
        self.lr_mult = self._declared("lr_mult") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """As `set_lr_mult`. A name that ends in neither "_weight" nor "_gamma" starts with 0."""
        spared = (
            name for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))
        )
        self.wd_mult = dict.fromkeys(spared, 0.0) | self._declared("wd_mult") | dict(args_wd_mult)

    @staticmethod
    def create_optimizer(name: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """An optimizer from its name and options."""
        return create(name, **kwargs)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "update" in vars(cls):
            cls.update = _one_by_one(cls.update)  # type: ignore[method-assign]

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update one weight and its state in place, or lists of them."""
        super().update(*_as_lists(index, weight, grad, state))

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """`update`, for states from `create_state_multi_precision`."""
        super().update_multi_precision(*_as_lists(index, weight, grad, state))


class _VelocityFirst(Optimizer):
    """Its state for a float16 weight is the list [velocity, float32 weight].

    A tuple, as in older files, has them the other way round.
    """

    def create_state_multi_precision(self, index: int, weight: Any) -> Any:
        state = super().create_state_multi_precision(index, weight)
        return [*reversed(state)] if self._has_master(weight) else state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        indices, weights, grads, states = _as_lists(index, weight, grad, state)
        states = [tuple(x[::-1]) if isinstance(x, list) else x for x in states]
        super().update_multi_precision(indices, weights, grads, states)


def _adapter(name: str) -> type:
    cls: Any = getattr(formulas, name, getattr(optimizers, name))

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if name in _POSITIONAL:
            names = _POSITIONAL[name].split()[: len(args)]
            if len(names) < len(args) or kwargs.keys() & names:
                raise TypeError(f"{name} got too many arguments, or one twice")
            args, kwargs = (), dict(zip(names, args, strict=True)) | kwargs
        renamed = {_RENAMED.get(key, key): value for key, value in kwargs.items()}
        is_lazy = renamed.pop("lazy_update", True) if name in _LAZY else False
        cls.__init__(self, *args, **_DEFAULTS.get(name, {}) | renamed)
        self.lazy_update = is_lazy
        self.set_lr_mult({})
        self.set_wd_mult({})

    rate = (Optimizer if name in _SLOWER else cls).default_learning_rate
    mixins = {formulas.Lazy: _LAZY, formulas.ClipsDecay: _CLIPPING_DECAY}
    base = _VelocityFirst if name in ("NAG", "SGD") else Optimizer
    before = (base, *(mixin for mixin, names in mixins.items() if name in names))
    adapter = subclass(cls, before, __init__=__init__, default_learning_rate=rate)
    adapter.__module__ = __name__
    return adapter


_ADAPTERS = {
    name: _adapter(name) for name in (*_POSITIONAL, "Adam", "Adamax", "LAMB", "Nadam", "Signum")
}
globals().update(_ADAPTERS)
__all__ = ["Optimizer", "create", *_ADAPTERS]  # noqa: PLE0604 (they are names)


def create(name: Any, **kwargs: Any) -> Any:
    """An optimizer from its name and options. Given one, returns it."""
    found = Optimizer.opt_registry.get(name.lower()) if isinstance(name, str) else None
    for own, adapter in _ADAPTERS.items():
        if found is getattr(optimizers, own):  # and not a class that a program has registered
            return adapter(**kwargs)
    return optimizer.create(name, **kwargs)


class Trainer(trainer.Trainer):
    """As in 2.0. An optimizer that is given by name takes the options of 1.x."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(params, create(optimizer, **optimizer_params or {}), None, *args, **kwargs)

    def load_states(self, fname: PathLike) -> None:
        """As in 2.0. A schedule that was saved as one of 1.x comes back as that."""
        super().load_states(fname)
        schedule = self._optimizer.lr_scheduler
        if hasattr(schedule, "base_lr_orig") and not isinstance(schedule, lr_scheduler.LRScheduler):
            schedule.__class__ = getattr(lr_scheduler, type(schedule).__name__)
