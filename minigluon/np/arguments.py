"""How the functions of `np` take their arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as onp

from minigluon.core.array import as_array, ndarray

P = ParamSpec("P")
R = TypeVar("R")


def as_function(method: Callable[Concatenate[ndarray, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method of the array as a function, whose first argument may also be a list or a number."""

    @functools.wraps(method)
    def function(a: Any, *args: Any, **kwargs: Any) -> R:
        return method(as_array(a), *args, **kwargs)

    return cast("Callable[Concatenate[Any, P], R]", function)


def operands(a: Any, b: Any) -> tuple[ndarray, ndarray]:
    """Two arrays to combine. A number takes its dtype from the other."""
    if isinstance(a, int | float | onp.generic) and not isinstance(b, int | float | onp.generic):
        b = as_array(b)
        return b._operand(a), b
    a = as_array(a)
    return a, a._operand(b)
