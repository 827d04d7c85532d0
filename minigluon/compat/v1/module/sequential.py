"""`SequentialModule`: a chain of modules."""

from __future__ import annotations

import copy
import logging
from typing import Any

from minigluon.compat.v1.module.base import DEFAULT_INITIALIZER, BaseModule
from minigluon.core.errors import ArgumentError, UnsupportedError
from minigluon.executor import Requests

__all__ = ["SequentialModule"]


class SequentialModule(BaseModule):
    """Modules of which each takes the outputs of the one before as its data."""

    META_TAKE_LABELS, META_AUTO_WIRING = "take_labels", "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._labelled: list[Any] = []
        self._renaming: list[Any] = []
        self.label_shapes: Any = None

    def add(self, module: Any, take_labels: bool = False, auto_wiring: bool = False) -> Any:
        """Append a module. With `auto_wiring`, its data need not be named as those outputs are."""
        self._modules.append(module)
        self._labelled += [module] * bool(take_labels)
        self._renaming += [module] * bool(auto_wiring)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    data_names = property(lambda self: self._modules[0].data_names if self._modules else [])
    output_names = property(lambda self: self._modules[-1].output_names if self._modules else [])
    data_shapes = property(lambda self: self._modules[0].data_shapes)
    output_shapes = property(lambda self: self._modules[-1].output_shapes)

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Requests = "write",
    ) -> None:
        """Bind each module for the outputs of the one before."""
        if self.binded and not force_rebind:
            return
        if shared_module is not None:
            raise UnsupportedError("a SequentialModule cannot share another's parameters")
        for index, module in enumerate(self._modules):
            if module in self._renaming:
                pairs = zip(module.data_names, data_shapes, strict=True)
                data_shapes = [(name, desc[1]) for name, desc in pairs]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if module in self._labelled else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and index > 0),
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self.label_shapes = label_shapes if self._labelled else None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The weights and the auxiliary states of all modules."""
        merged: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        for module in self._modules:
            for found, own in zip(merged, module.get_params(), strict=True):
                for name in found.keys() & own.keys():
                    raise ArgumentError(f"two of the modules have a parameter named {name!r}")
                found.update(own)
        return merged

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """As `Module.init_params`. `allow_extra` has no effect: each module skips the others'."""
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, True)
        self.get_params()  # raises if names clash
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """As `Module.init_optimizer`, for each module."""
        for module in self._modules:
            module.init_optimizer(*args, **kwargs)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run the modules in turn."""
        batch = copy.copy(data_batch)
        for module in self._modules:
            module.forward(batch, is_train=is_train)
            batch.data, batch.provide_data = module.get_outputs(), None

    def backward(self, out_grads: Any = None) -> None:
        """Pass the gradients back through the modules."""
        for module in self._modules[:0:-1]:
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads=out_grads)

    def update(self) -> None:
        """Update each module."""
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        """The last module's."""
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        """The first module's."""
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Add the outputs of the modules that take labels to a metric."""
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        """Have a `Monitor` watch each module."""
        for module in self._modules:
            module.install_monitor(mon)
