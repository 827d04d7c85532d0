"""Functions of each element, with broadcasting. Each writes to `out` if it is given.

As in MXNet, they give a number for numbers, so `x / np.sqrt(d)` keeps the dtype of `x` and
`int(np.ceil(n / 2))` can be traced.
"""

from __future__ import annotations

from typing import Any, Protocol, cast

import numpy as onp

from minigluon.core.array import as_array, binary, call, deliver, from_values, ndarray
from minigluon.core.calling import as_number
from minigluon.core.registry import OPS
from minigluon.graph.sizes import pinned
from minigluon.np.arguments import operands
from minigluon.ops.elementwise import quiet, select

# fmt: off
__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "around", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "cbrt", "ceil", "clip", "copysign", "cos", "cosh", "deg2rad", "degrees",
    "divide", "divmod", "equal", "exp", "expm1", "fabs", "fix", "float_power", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "gcd", "greater", "greater_equal", "hypot", "invert",
    "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "lcm", "ldexp", "left_shift",
    "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
    "nan_to_num", "negative", "not_equal", "positive", "pow", "power", "rad2deg", "radians",
    "real", "reciprocal", "remainder", "right_shift", "rint", "round", "round_", "sign", "sin",
    "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
]
# fmt: on


class Unary(Protocol):
    def __call__(self, x: Any, out: ndarray | None = None) -> ndarray: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, out: ndarray | None = None) -> ndarray: ...


_NUMBERS = (int, float, onp.generic)


def _of_numbers(name: str, *operands: Any) -> Any:
    return quiet(getattr(onp, name))(*map(pinned, operands))


def _unary(name: str, doc: str, op: str | None = None) -> Unary:
    def function(x: Any, out: ndarray | None = None) -> Any:
        if out is None and type(x) is ndarray:
            return OPS[op or name](x)
        if out is None and isinstance(x, _NUMBERS):
            return _of_numbers(name, x)
        return deliver(call(op or name, as_array(x)), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(name: str, doc: str, op: str | None = None) -> Binary:
    def function(x1: Any, x2: Any, out: ndarray | None = None) -> Any:
        if out is None and isinstance(x1, _NUMBERS) and isinstance(x2, _NUMBERS):
            return _of_numbers(name, x1, x2)
        return deliver(binary(op or name, x1, x2), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


negative = _unary("negative", "-x")
positive = _unary("positive", "+x", "copy")
abs = absolute = fabs = _unary("absolute", "|x|")
square = _unary("square", "x²")
reciprocal = _unary("reciprocal", "1 / x")
sqrt = _unary("sqrt", "√x")
cbrt = _unary("cbrt", "∛x")
exp = _unary("exp", "eˣ")
expm1 = _unary("expm1", "eˣ - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
arcsin = asin = _unary("arcsin", "The angle in [-π/2, π/2] whose sine is x.")
arccos = acos = _unary("arccos", "The angle in [0, π] whose cosine is x.")
arctan = atan = _unary("arctan", "The angle in [-π/2, π/2] whose tangent is x.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
arcsinh = asinh = _unary("arcsinh", "The inverse of `sinh`.")
arccosh = acosh = _unary("arccosh", "The non-negative inverse of `cosh`.")
arctanh = atanh = _unary("arctanh", "The inverse of `tanh`.")
degrees = rad2deg = _unary("degrees", "x · 180 / π")
radians = deg2rad = _unary("radians", "x · π / 180")
sign = _unary("sign", "-1, 0 or 1.")
floor = _unary("floor", "Rounded down.")
ceil = _unary("ceil", "Rounded up.")
rint = _unary("rint", "Rounded to the nearest integer, and halves to the even one.")
trunc = fix = _unary("trunc", "Rounded towards zero.")
isposinf = _unary("isposinf", "Whether x is +∞.")
isneginf = _unary("isneginf", "Whether x is -∞.")
isnan = _unary("isnan", "Whether x is NaN.")
isinf = _unary("isinf", "Whether x is infinite.")
isfinite = _unary("isfinite", "Whether x is neither NaN nor infinite.")
logical_not = _unary("logical_not", "not x")
bitwise_not = bitwise_invert = invert = _unary("bitwise_not", "~x")

add = _binary("add", "x1 + x2")
subtract = _binary("subtract", "x1 - x2")
multiply = _binary("multiply", "x1 * x2")
divide = true_divide = _binary("true_divide", "x1 / x2")
floor_divide = _binary("floor_divide", "x1 // x2")
mod = remainder = _binary("mod", "x1 % x2, with the sign of x2.")
fmod = _binary("fmod", "The remainder with the sign of x1.")
power = pow = _binary("power", "x1 ** x2")
ldexp = _binary("ldexp", "x1 * 2 ** x2")
hypot = _binary("hypot", "√(x1² + x2²), without overflow on the way.")
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow on the way.")
arctan2 = atan2 = _binary("arctan2", "The angle in [-π, π] of the point (x2, x1).")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
gcd = _binary("gcd", "The greatest common divisor.")
lcm = _binary("lcm", "The least common multiple.")
fmax = _binary("fmax", "The larger of the two; NaN only if both are.")
fmin = _binary("fmin", "The smaller of the two; NaN only if both are.")
maximum = _binary("maximum", "The larger of the two; NaN if either is.")
minimum = _binary("minimum", "The smaller of the two; NaN if either is.")
equal = _binary("equal", "x1 == x2")
not_equal = _binary("not_equal", "x1 != x2")
less = _binary("less", "x1 < x2")
less_equal = _binary("less_equal", "x1 <= x2")
greater = _binary("greater", "x1 > x2")
greater_equal = _binary("greater_equal", "x1 >= x2")
logical_and = _binary("logical_and", "x1 and x2")
logical_or = _binary("logical_or", "x1 or x2")
logical_xor = _binary("logical_xor", "Whether exactly one of the two is non-zero.")
bitwise_and = _binary("bitwise_and", "x1 & x2")
bitwise_or = _binary("bitwise_or", "x1 | x2")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2")
bitwise_left_shift = left_shift = _binary("left_shift", "x1 << x2", "bitwise_left_shift")
bitwise_right_shift = right_shift = _binary("right_shift", "x1 >> x2", "bitwise_right_shift")


def divmod(x1: Any, x2: Any) -> tuple[ndarray, ndarray]:
    """x1 // x2 and x1 % x2."""
    return floor_divide(x1, x2), mod(x1, x2)


def float_power(x1: Any, x2: Any, out: ndarray | None = None) -> ndarray:
    """x1 ** x2, in float64."""
    return power(from_values(x1, "float64"), from_values(x2, "float64"), out)


def real(val: Any) -> ndarray:
    """The real part, which is all: there are no complex dtypes."""
    return as_array(val)


def clip(a: Any, a_min: Any, a_max: Any, out: ndarray | None = None) -> ndarray:
    """The values limited to an interval, which is open where a bound is None."""
    if out is None and all(x is None or isinstance(x, _NUMBERS) for x in (a, a_min, a_max)):
        return cast("ndarray", _of_numbers("clip", a, a_min, a_max))
    return as_array(a).clip(a_min, a_max, out)


def around(x: Any, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """Rounded to a number of decimals, and halves to the even neighbour."""
    if out is None and isinstance(x, _NUMBERS):
        return cast("ndarray", _of_numbers("round", x, decimals))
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
