"""The functions of each element that have options, or are made of others."""

from __future__ import annotations

from typing import Any

from minigluon.core.arguments import as_number
from minigluon.core.array import as_array, call, deliver, from_argument, ndarray
from minigluon.np.arguments import NUMBERS, of_numbers, operands
from minigluon.np.binary import equal, floor_divide, mod, power
from minigluon.np.unary import isfinite, isnan
from minigluon.ops.elementwise import select

# fmt: off
__all__ = [
    "around", "clip", "divmod", "float_power", "isclose", "nan_to_num", "real", "round", "round_",
]
# fmt: on


def divmod(x1: Any, x2: Any) -> tuple[ndarray, ndarray]:
    """x1 // x2 and x1 % x2."""
    return floor_divide(x1, x2), mod(x1, x2)


def float_power(x1: Any, x2: Any, out: ndarray | None = None) -> ndarray:
    """x1 ** x2, in float64."""
    return power(from_argument(x1, "float64"), from_argument(x2, "float64"), out)


def real(val: Any) -> ndarray:
    """The real part, which is all: there are no complex dtypes."""
    return as_array(val)


def clip(a: Any, a_min: Any, a_max: Any, out: ndarray | None = None) -> ndarray:
    """The values limited to an interval, which is open where a bound is None."""
    if out is None and all(x is None or isinstance(x, NUMBERS) for x in (a, a_min, a_max)):
        return of_numbers("clip", a, a_min, a_max)
    return as_array(a).clip(a_min, a_max, out)


def around(x: Any, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """Rounded to a number of decimals, and halves to the even neighbour."""
    if out is None and isinstance(x, NUMBERS):
        return of_numbers("round", x, decimals)
    return as_array(x).round(decimals, out)


round = round_ = around


def nan_to_num(
    x: Any,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> ndarray:
    """NaN and infinities replaced, these by default with the dtype's limits; in place or a copy."""
    x = as_array(x)
    nan, posinf, neginf = map(as_number, (nan, posinf, neginf))
    result = call("nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf)
    return result if copy else deliver(result, x)


def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> ndarray:
    """Whether |a - b| <= atol + rtol |b|. An infinity is close only to itself."""
    x, y = (each if each.dtype.kind == "f" else each.astype("float64") for each in operands(a, b))
    finite = isfinite(y)
    target = select(finite, y, 0)
    close = ((abs(x - target) <= abs(target) * rtol + atol) & finite) | equal(x, y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close
