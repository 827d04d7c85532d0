"""How the functions of `np` take their arguments."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as onp

from minigluon.core.array import as_array, ndarray
from minigluon.core.introspection import Function
from minigluon.core.sizes import pinned
from minigluon.ops.elementwise import quiet

NUMBERS = (int, float, onp.generic)


def as_function(method: Function) -> Function:
    """A method of the array as a function, whose first argument may also be a list or a number."""

    @functools.wraps(method)
    def function(a: Any, *args: Any, **kwargs: Any) -> Any:
        return method(as_array(a), *args, **kwargs)

    return cast("Function", function)


def of_numbers(name: str, *numbers: Any) -> ndarray:
    """NumPy's function of this name. Its result is a number, which stands in for an array."""
    return quiet(getattr(onp, name))(*map(pinned, numbers))  # type: ignore[no-any-return]


def operands(a: Any, b: Any) -> tuple[ndarray, ndarray]:
    """Two arrays to combine. A number takes its dtype from the other."""
    if isinstance(a, int | float | onp.generic) and not isinstance(b, int | float | onp.generic):
        b = as_array(b)
        return b._operand(a), b
    a = as_array(a)
    return a, a._operand(b)
