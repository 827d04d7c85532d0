"""Modules without a symbol, whose steps a program writes in Python."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from minigluon import nd
from minigluon.compat.v1.module.base import BaseModule
from minigluon.core.errors import ArgumentError

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """A module without parameters. A subclass defines its steps and `_compute_output_shapes`."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._label_names = list(data_names), list(label_names or ())
        self._output_names = list(output_names)
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    data_names = property(lambda self: self._data_names)
    output_names = property(lambda self: self._output_names)
    data_shapes = property(lambda self: self._data_shapes)
    label_shapes = property(lambda self: self._label_shapes)
    output_shapes = property(lambda self: self._output_shapes)

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: str = "write",
    ) -> None:
        """Note the shapes. `shared_module` and `grad_req` have no effect."""
        if force_rebind or not self.binded:
            self._data_shapes, self._label_shapes = data_shapes, label_shapes
            self._output_shapes = self._compute_output_shapes()
            self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
            self.binded = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Two empty dicts."""
        return {}, {}

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        """There are no parameters, so the arguments have no effect."""
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """There are no parameters, so the arguments have no effect."""
        self.optimizer_initialized = True

    def update(self) -> None:
        """There is nothing to update."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Add the outputs to a metric, if it takes labels."""
        if pre_sliced:
            labels = [nd.concatenate(parts) for parts in zip(*labels, strict=True)]
        if self._label_shapes is not None:
            eval_metric.update(labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """Hands its scores on, and takes their gradient from `grad_func(scores, labels)`."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._grad_func = grad_func
        self._scores = self._labels = self._scores_grad = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Keep the scores, and in training the labels."""
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: Any = None) -> None:
        """Compute the scores' gradient."""
        if out_grads is not None:
            raise ArgumentError("a loss takes no out_grads")
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise NotImplementedError("give a grad_func, or define _backward_impl")
        self._scores_grad = nd.array(self._grad_func(self._scores, self._labels))  # type: ignore[assignment]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The scores."""
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Their gradient."""
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
