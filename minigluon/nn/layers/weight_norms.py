"""Wrappers that run a layer with a weight which is computed from its own."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from minigluon import autograd, np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.state import state
from minigluon.core.types import normalize_axis
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.initializer import Initializer
from minigluon.nn.parameter import Parameter, deferred
from minigluon.ops.checks import expect_at_least

__all__ = ["SpectralNorm", "WeightNorm"]

_FIRST_ITERATIONS = 15


class _Computed:
    """Stands in for a parameter during one call."""

    def __init__(self, param: Parameter, values: ndarray) -> None:
        self._param, self._values = param, values

    def data(self, device: object = None) -> ndarray:
        return self._values

    def __getattr__(self, name: str) -> Any:
        return getattr(self._param, name)


class _Derived(Initializer):
    """Fills a parameter with what a function gives."""

    def __init__(self, function: Callable[[], ndarray]) -> None:
        super().__init__()
        self._function = function

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = self._function()


class _Reparametrized(HybridBlock):
    """A wrapper with one parameter, which has a value for each slice of the weight along `axis`."""

    def __init__(self, layer: HybridBlock, name: str, axis: int) -> None:
        super().__init__()
        if not isinstance(getattr(layer, name, None), Parameter):
            raise ArgumentError(f"{type(layer).__name__} has no parameter named {name!r}")
        self.layer, self._name, self._axis = layer, name, axis

    def computed_weight(self) -> ndarray:
        """The weight that the layer runs with."""
        raise NotImplementedError

    @property
    def _weight(self) -> Parameter:
        return self.layer.params[self._name]

    def _rows(self) -> ndarray:
        """The layer's own weight as a matrix, with a row for each slice."""
        weight = np.moveaxis(self._weight.data(), self._axis, 0)
        return weight.reshape(weight.shape[0], -1)

    def infer_shape(self, *args: Any) -> None:
        if not self._weight.has_shape:
            self.layer.infer_shape(*args)
        shape, (own,) = self._weight.shape or (), self.params.values()
        own.shape = (shape[normalize_axis(self._axis, len(shape))],)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        twin = copy.copy(self.layer)
        vars(twin)[self._name] = _Computed(self._weight, self.computed_weight())
        if state.trace is None:
            vars(twin).update(_active=False, _is_checkpoint=False)  # it lives for one call
            return twin(*args, **kwargs)
        with state.trace.calling(self.layer):
            return twin._settle_and_forward(args, kwargs)

    def _count_inputs(self, offered: int) -> int:
        return self.layer._count_inputs(offered)


class WeightNorm(_Reparametrized):
    """Runs `layer` with the weight  magnitude × v / ‖v‖  (Salimans and Kingma, 2016).

    v is the layer's parameter `name`, and each of its slices along `axis` has a norm and a learned
    `magnitude`. The first call sets those to the norms, so the layer starts as it would alone.
    """

    def __init__(self, layer: HybridBlock, name: str = "weight", axis: int = 0) -> None:
        super().__init__(layer, name, axis)
        self.magnitude = deferred("magnitude", -1, _Derived(self._norms))

    def _norms(self) -> ndarray:
        return np.sqrt(np.square(self._rows()).sum(1))

    def computed_weight(self) -> ndarray:
        weight = self._weight.data()
        trailing = weight.ndim - 1 - normalize_axis(self._axis, weight.ndim)
        return weight * (self.magnitude.data() / self._norms()).reshape(-1, *[1] * trailing)


class SpectralNorm(_Reparametrized):
    """Runs `layer` with its weight divided by its largest singular value (Miyato and others, 2018).

    The parameter `name` counts as a matrix with a row for each slice along `axis`; for a transposed
    convolution, pass 1. Each call in training mode improves the estimate `u` of the singular
    vector by `num_iterations` steps of power iteration.
    """

    def __init__(
        self,
        layer: HybridBlock,
        name: str = "weight",
        axis: int = 0,
        num_iterations: int = 1,
        epsilon: float = 1e-12,
    ) -> None:
        super().__init__(layer, name, axis)
        expect_at_least("num_iterations", num_iterations, 1)
        self._iterations, self._epsilon = num_iterations, epsilon
        self.u = deferred("u", -1, _Derived(self._first_vector), differentiable=False)

    def _length(self, vector: ndarray) -> ndarray:
        return np.sqrt(np.maximum(np.square(vector).sum(), self._epsilon**2))

    def _iterated(self, u: ndarray, count: int) -> ndarray:
        rows = self._rows()
        for _ in range(count):
            v = u @ rows
            u = rows @ (v / self._length(v))
            u = u / self._length(u)
        return u

    def _first_vector(self) -> ndarray:
        rows = self._rows()
        return self._iterated(np.random.normal(size=len(rows), dtype=rows.dtype), _FIRST_ITERATIONS)

    def computed_weight(self) -> ndarray:
        u = self.u.data().copy()  # a later call may move it before this one's backward
        if autograd.is_training():
            with autograd.pause():
                better = self._iterated(u, self._iterations)
                u = np.where(better.any(), better, u)  # a weight of zeros must not wipe it out
                self.u.data()[...] = u
        return self._weight.data() / self._length(u @ self._rows())
