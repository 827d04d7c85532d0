"""Whether 1.x code gets `NDArray`s or, after `npx.set_np()`, the arrays of `mx.np`."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.graph.faces import Face, plain

# fmt: off
__all__ = [
    "is_np_array", "is_np_shape", "np_array", "np_shape", "reset_np", "set_np", "set_np_shape",
    "use_np", "use_np_array", "use_np_shape",
]
# fmt: on

_settings = {"shape": False, "array": False}
_scoped = threading.local()  # what this thread's `with` statements have put in their place


def is_np_array() -> bool:
    """Whether blocks, parameters and data loaders hand out the arrays of `mx.np`."""
    return bool(getattr(_scoped, "array", _settings["array"]))


def is_np_shape() -> bool:
    """Whether a parameter shows an unknown size as -1, and not as 0."""
    return bool(getattr(_scoped, "shape", _settings["shape"]))


def set_np(shape: bool = True, array: bool = True) -> None:
    """Set `is_np_shape` and `is_np_array`."""
    if array and not shape:
        raise ArgumentError("NumPy arrays need NumPy shapes; pass shape=True")
    _settings.update(shape=shape, array=array)


def reset_np() -> None:
    """Go back to `NDArray`s."""
    set_np(False, False)


def set_np_shape(active: bool) -> bool:
    """Set `is_np_shape`, and return what it was."""
    before, _settings["shape"] = _settings["shape"], active
    return before


@contextmanager
def _scope(**settings: bool) -> Iterator[None]:
    before = dict(vars(_scoped))
    vars(_scoped).update(settings)
    try:
        yield
    finally:
        vars(_scoped).clear()
        vars(_scoped).update(before)


def np_array(active: bool = True) -> AbstractContextManager[None]:
    """A scope with this setting of `is_np_array`."""
    return _scope(array=active)


def np_shape(active: bool = True) -> AbstractContextManager[None]:
    """A scope with this setting of `is_np_shape`."""
    return _scope(shape=active)


def _decorator(**settings: bool) -> Callable[[Any], Any]:
    def decorate(func: Any) -> Any:
        """Run a function, or all the methods of a class, with NumPy's semantics."""
        if not callable(func):
            raise TypeError(f"use_np decorates functions and classes, not {func!r}")
        if not isinstance(func, type):
            return _scope(**settings)(func)
        for name in dir(func):
            method = inspect.getattr_static(func, name)
            if inspect.isfunction(method) and (name in vars(func) or name == "__call__"):
                setattr(func, name, decorate(method))
        return func

    return decorate


use_np_array, use_np_shape = _decorator(array=True), _decorator(shape=True)
use_np = _decorator(shape=True, array=True)


def is_built_in(code: Any) -> bool:
    """Whether a function or class is ours, and so written for the arrays of `mx.np`."""
    return str(code.__module__).startswith("minigluon.")


def _converted(values: Any, classic: bool) -> Any:
    """Containers whose arrays are all of the wanted kind come back as they are."""
    arrays, structure = tree.flatten(values)
    if all(isinstance(array, Face) == classic for array in arrays):
        return values
    return tree.unflatten(structure, [x.as_nd_ndarray() if classic else plain(x) for x in arrays])


def handed_out(values: Any) -> Any:
    """With each array in `values` of the kind that 1.x code now expects."""
    if isinstance(values, ndarray):
        return values.as_np_ndarray() if is_np_array() else values.as_nd_ndarray()
    return _converted(values, not is_np_array())


def stored_as(stype: str, array: ndarray) -> Any:
    """As `handed_out`, in the same memory but shown with this storage type."""
    return handed_out(array) if stype == "default" else array.as_nd_ndarray()._shown_as(stype)


def handing_out(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its result `handed_out`."""
    return functools.wraps(function)(lambda *args, **kwargs: handed_out(function(*args, **kwargs)))


def like(inputs: Any, results: Any) -> Any:
    """With each array in `results` of the kind that the caller gave in `inputs`."""
    arrays = tree.flatten(inputs)[0]
    if not arrays:
        return handed_out(results)
    return _converted(results, any(isinstance(array, Face) for array in arrays))


def plainly(values: Any) -> Any:
    """With each array in `values` as one of `mx.np`, for which the built-in layers are written."""
    return _converted(values, False)


@dataclass(frozen=True)
class HandingOut:
    """A callback that gets the current kind of array."""

    callback: Callable[..., Any]

    @classmethod
    def of(cls, callback: Callable[..., Any]) -> HandingOut:
        return callback if isinstance(callback, cls) else cls(callback)

    def __call__(self, *args: Any) -> Any:
        return self.callback(*handed_out(args))
