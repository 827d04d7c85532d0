"""What NumPy's own functions do with our arrays: ours of the same name runs, or else NumPy's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon import np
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
        out = signature.bind(*args, **kwargs).arguments.get("out")
    except TypeError:
        return False
    return out is None or isinstance(out, np.ndarray)


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`__array_function__`."""
    found = _counterpart(function)
    if found and _fits(found[1], args, kwargs):
        return found[0](*args, **kwargs)
    return run_in_numpy(function.__name__, function, *args, **kwargs)


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`__array_ufunc__`."""
    if len(kwargs.get("out", ())) == 1:
        kwargs["out"] = kwargs["out"][0]
    if method == "__call__":
        return call_plainly(functools.partial(call_function, ufunc), inputs, kwargs)
    if method == "at" and isinstance(inputs[0], np.ndarray):  # it ignores the read-only flag
        raise TypeError(f"{ufunc.__name__}.at cannot write to a minigluon array; use a[i] = ...")
    return run_in_numpy(f"{ufunc.__name__}.{method}", getattr(ufunc, method), *inputs, **kwargs)
