"""`mx.mod.Module` for programs that do not install the 1.x layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.compat.v1 import module
from minigluon.compat.v1.module.base import DEFAULT_INITIALIZER
from minigluon.train import metric

__all__ = ["Module"]


def _inherited(name: str) -> Callable[..., Any]:
    def method(self: Module, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(Module, self), name)(*args, **kwargs)

    method.__doc__ = getattr(module.Module, name).__doc__
    return method


class Module(module.Module):
    """As in 1.x, but its outputs are copies, and `score` leaves out a batch's padding."""

    def bind(  # type: ignore[override]
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        grad_req: str = "write",
        shared_module: Module | None = None,
    ) -> None:
        """Make all arrays, for `DataDesc`s or (name, shape) pairs."""
        modes = for_training, inputs_need_grad, force_rebind
        super().bind(data_shapes, label_shapes, *modes, shared_module, grad_req)

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take values from the dicts, or without `arg_params` from `initializer` or the default."""
        initializer = initializer or (DEFAULT_INITIALIZER if arg_params is None else None)
        flags = allow_missing, force_init, allow_extra
        super().init_params(initializer, arg_params, aux_params, *flags)

    # These were released as taking any arguments.
    fit, backward, forward_backward = map(_inherited, ("fit", "backward", "forward_backward"))
    update, init_optimizer = map(_inherited, ("update", "init_optimizer"))
    get_input_grads, borrow_optimizer = map(_inherited, ("get_input_grads", "borrow_optimizer"))
    load_optimizer_states = _inherited("load_optimizer_states")
    save_optimizer_states = _inherited("save_optimizer_states")

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last `forward`; without merging, a list over the devices for each."""
        outputs = super().get_outputs(merge_multi_context)
        return [y.copy() if merge_multi_context else [x.copy() for x in y] for y in outputs]

    def _measure_scored(self, eval_metric: Any, batch: Any) -> None:
        lists = batch.label, self.get_outputs()
        eval_metric.update(*([x[: len(x) - (batch.pad or 0)] for x in arrays] for arrays in lists))

    def score(  # type: ignore[override]
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        reset: bool = True,
        *,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        epoch: int = 0,
    ) -> Any:
        """The (name, value) pairs of a metric of `gluon.metric` over an iterator."""
        callbacks = batch_end_callback, score_end_callback
        return super().score(
            eval_data, metric.create(eval_metric), num_batch, *callbacks, reset, epoch
        )
