"""The methods of `NDArray` whose results share its memory in 1.x."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from minigluon.core.array import ndarray, wrap
from minigluon.core.state import state
from minigluon.graph.faces import twin
from minigluon.graph.tracer import Trace
from minigluon.nd.ndarray import NDArray, face
from minigluon.nd.table import ARITHMETIC


def _is_alone(array: ndarray) -> bool:
    """Whether no other array, tape entry or graph has this one's memory."""
    return sys.getrefcount(array._storage) <= 2 and not array._storage.is_exposed


def _make_row_major(array: NDArray) -> bool:
    """Lay out an array as views need it, if it can be. A convolution leaves its channels last."""
    if state.trace is not None or array.stype != "default":
        return False
    if not array._data.flags.c_contiguous and _is_alone(array):
        array._data = array._data.copy("C")
    return bool(array._data.flags.c_contiguous)


def _view(array: NDArray, reshaped: Callable[[Any], NDArray]) -> NDArray:
    """What `reshaped` gives, in the memory of `array`."""
    if isinstance(state.trace, Trace):
        read, write = lambda base: twin(reshaped(face(base))), lambda base, x: x.reshape(base.shape)
        return face(state.trace.view(twin(array), read, write))
    if not _make_row_major(array):
        return reshaped(array)
    result = reshaped(array)
    array._storage.has_views = True
    view = wrap(array._data.reshape(result.shape), array._storage)
    view._source = result._source
    return face(view)


def _sharing(method: Callable[..., NDArray], by_default: bool) -> Callable[..., NDArray]:
    @functools.wraps(method)
    def share(self: NDArray, *args: Any, inplace: bool = by_default, **kwargs: Any) -> NDArray:
        if not inplace or "out" in kwargs:
            return method(self, *args, **kwargs)
        return _view(self, lambda array: method(array, *args, **kwargs))

    return share


def _aliasing(method: Callable[..., ndarray]) -> Callable[..., ndarray]:
    """Once another array shares this one's memory, it is too late to lay it out for views."""

    @functools.wraps(method)
    def alias(self: NDArray, *args: Any) -> ndarray:
        _make_row_major(self)
        return method(self, *args)

    return alias


def _writing(method: Callable[..., Any]) -> Callable[..., Any]:
    """An array whose views are all gone may take over a recorded value."""

    def write(self: NDArray, *args: Any) -> Any:
        if state.recording and _is_alone(self):
            self._storage.has_views = False
        return method(self, *args)

    return write


def install() -> None:
    """Make `reshape` give a view, and the other changes of shape too with `inplace=True`."""
    for name in ("reshape", "expand_dims", "flatten", "squeeze"):
        setattr(NDArray, name, _sharing(getattr(NDArray, name), name == "reshape"))
    for name in ("__getitem__", "detach"):
        setattr(NDArray, name, _aliasing(getattr(NDArray, name)))
    for name in (f"__i{operator}__" for operator in ARITHMETIC):
        setattr(NDArray, name, _writing(getattr(NDArray, name)))
