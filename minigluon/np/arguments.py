"""How the functions of `np` take their arguments."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias, cast, get_args

import numpy as onp

from minigluon.core.array import as_array, ndarray
from minigluon.core.errors import DTypeError, UnsupportedError
from minigluon.core.introspection import Function
from minigluon.core.methods import Casting
from minigluon.core.sizes import pinned
from minigluon.core.types import as_dtype
from minigluon.ops.elementwise import quiet

NUMBERS = (int, float, onp.generic)
Options: TypeAlias = dict[str, Any]

# Each option of a ufunc: its default, and what to write in place of another value.
_UFUNC_OPTIONS = {
    "where": (True, "choose between the result and the old values with np.where"),
    "dtype": (None, "convert the operands with astype"),
    "casting": ("same_kind", "convert the operands with astype"),
    "order": ("K", "leave it out: the order of an array's memory is not visible"),
    "subok": (True, "leave it out: arrays have no subclasses"),
}


class _OptionError(UnsupportedError, TypeError):
    """An option of a ufunc is not offered. MXNet reports that as one or the other of these."""


def check_ufunc_options(function: str, options: Options) -> None:
    """Raise unless each of the options has its default, as MXNet does."""
    for name, value in options.items():
        if name not in _UFUNC_OPTIONS:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
        default, advice = _UFUNC_OPTIONS[name]
        if type(value) is type(default) and value == default:
            continue
        if name == "dtype":
            as_dtype(value)
        if name == "casting" and value not in get_args(Casting):
            raise DTypeError(f"casting is {value!r}; expected one of {get_args(Casting)}")
        raise _OptionError(f"{function} takes only {name}={default!r}; {advice}")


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
