"""What NumPy's own functions do with our arrays: ours of the same name runs, or else NumPy's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import check_choice
from minigluon.core.introspection import implements
from minigluon.graph.faces import call_plainly
from minigluon.np.fallback import run_in_numpy

# The other functions of `linalg` follow MXNet's conventions, not NumPy's.
_SAME_IN_LINALG = ("cholesky", "det", "inv", "norm", "pinv", "slogdet", "solve")


@functools.lru_cache(maxsize=1024)
def _counterpart(function: Callable[..., Any]) -> tuple[Any, inspect.Signature] | None:
    name = function.__name__
    theirs, ours = (onp.linalg, np.linalg) if name in _SAME_IN_LINALG else (onp, np)
    found = getattr(ours, name, function)
    if found is function or getattr(theirs, name, None) is not function:
        return None
    try:
        return found, inspect.signature(found)
    except ValueError:  # deferred to a function that NumPy wrote in C
        return None


def _fits(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return False
    return "options" not in given and isinstance(given.get("out"), ndarray | None)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = _counterpart(function)
    if found and _fits(found[1], args, kwargs):
        return found[0](*args, **kwargs)
    return run_in_numpy(function.__name__, function, *args, **kwargs)


@implements(ndarray)
def __array_namespace__(self: ndarray, api_version: str | None = None) -> ModuleType:
    check_choice("api_version", api_version, None, "2021.10", "2021.12")
    return np


@implements(ndarray)
def __array_function__(self: ndarray, function: Any, types: object, args: Any, kwargs: Any) -> Any:
    return _call(function, args, kwargs)


@implements(ndarray)
def __array_ufunc__(self: ndarray, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if len(kwargs.get("out", ())) == 1:
        kwargs["out"] = kwargs["out"][0]
    if method == "__call__":
        return call_plainly(functools.partial(_call, ufunc), inputs, kwargs)
    if method == "at" and isinstance(inputs[0], ndarray):  # it ignores the read-only flag
        raise TypeError(f"{ufunc.__name__}.at cannot write to a minigluon array; use a[i] = ...")
    return run_in_numpy(f"{ufunc.__name__}.{method}", getattr(ufunc, method), *inputs, **kwargs)
