"""The private attributes of MXNet's `Parameter` that packages read and write."""

from __future__ import annotations

from typing import Any

from minigluon.compat.v1.mode import handed_out, stored_as
from minigluon.core.array import from_values, ndarray
from minigluon.graph.faces import plain, variable_behind
from minigluon.nn import parameter


class PrivateNames(parameter.Parameter):
    """A parameter whose state can also be reached as MXNet keeps it."""

    _ctx_map = _trainer = None  # packages only copy these from parameter to parameter

    _allow_deferred_init = property(lambda self: self.allow_deferred_init)

    @property
    def _data(self) -> list[Any] | None:
        return [stored_as(self._stype, array) for array in self._arrays] or None

    @_data.setter
    def _data(self, arrays: list[ndarray] | None) -> None:
        self._arrays = tuple(map(variable_behind, arrays or ()))
        self._arrays = tuple(map(plain, self._arrays))
        self._devices = tuple(array.device for array in self._arrays) or self._devices
        for array in self._arrays:
            if getattr(array, "_grad_req", None) != self.grad_req:
                array.attach_grad(self.grad_req)

    @property
    def _grad(self) -> list[Any] | None:
        return super()._grad

    @_grad.setter
    def _grad(self, gradients: list[ndarray] | None) -> None:
        for array, gradient in zip(self._arrays, gradients or (), strict=False):
            array._grad = gradient.as_np_ndarray()

    @property
    def _ctx_list(self) -> list[Any] | None:
        return list(self._devices) or None

    @_ctx_list.setter
    def _ctx_list(self, devices: list[Any] | None) -> None:
        self._devices = tuple(devices or ())

    @property
    def _deferred_init(self) -> tuple[Any, ...]:
        deferred = self._deferred
        return () if deferred is None else (deferred[0], self._ctx_list, deferred[1], None)

    @_deferred_init.setter
    def _deferred_init(self, waiting: tuple[Any, ...]) -> None:
        self._deferred = (waiting[0], waiting[2]) if waiting else None
        if waiting:
            self._ctx_list = waiting[1]

    def _check_and_get(self, arr_list: Any, ctx: Any) -> Any:
        """The entry of `_data` or `_grad` for a device, or for `list` all of them."""
        if ctx is list:
            return arr_list or handed_out(list(self._ready()))
        own = self._on(ctx)  # which settles a deferred one
        return arr_list[self._devices.index(own.device)] if arr_list else handed_out(own)

    def _reduce(self) -> Any:
        """A copy of the values on the host."""
        return handed_out(from_values(self._merged()))
