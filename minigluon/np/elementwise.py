"""Functions of each element, with broadcasting. Each writes to `out` if it is given."""

from __future__ import annotations

from typing import Any, Protocol

from minigluon.core.array import as_array, binary, call, deliver, ndarray
from minigluon.ops.creation import full
from minigluon.ops.elementwise import with_scalar

# fmt: off
__all__ = [
    "abs", "absolute", "add", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "ceil",
    "clip", "cos", "divide", "equal", "exp", "expm1", "floor", "floor_divide", "greater",
    "greater_equal", "invert", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "not_equal", "power", "reciprocal", "remainder", "rint", "sign", "sin",
    "sqrt", "square", "subtract", "tanh", "true_divide", "where",
]
# fmt: on


class Unary(Protocol):
    def __call__(self, x: Any, out: ndarray | None = None) -> ndarray: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, out: ndarray | None = None) -> ndarray: ...


def _unary(name: str, doc: str) -> Unary:
    def function(x: Any, out: ndarray | None = None) -> ndarray:
        return deliver(call(name, as_array(x)), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(name: str, doc: str) -> Binary:
    def function(x1: Any, x2: Any, out: ndarray | None = None) -> ndarray:
        return deliver(binary(name, x1, x2), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


negative = _unary("negative", "-x")
abs = absolute = _unary("absolute", "|x|")
square = _unary("square", "x²")
reciprocal = _unary("reciprocal", "1 / x")
sqrt = _unary("sqrt", "√x")
exp = _unary("exp", "eˣ")
expm1 = _unary("expm1", "eˣ - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tanh = _unary("tanh", "The hyperbolic tangent.")
sign = _unary("sign", "-1, 0 or 1.")
floor = _unary("floor", "Rounded down.")
ceil = _unary("ceil", "Rounded up.")
rint = _unary("rint", "Rounded to the nearest integer, and halves to the even one.")
isnan = _unary("isnan", "Whether x is NaN.")
isinf = _unary("isinf", "Whether x is infinite.")
isfinite = _unary("isfinite", "Whether x is neither NaN nor infinite.")
logical_not = _unary("logical_not", "not x")
bitwise_not = invert = _unary("bitwise_not", "~x")

add = _binary("add", "x1 + x2")
subtract = _binary("subtract", "x1 - x2")
multiply = _binary("multiply", "x1 * x2")
divide = true_divide = _binary("true_divide", "x1 / x2")
floor_divide = _binary("floor_divide", "x1 // x2")
mod = remainder = _binary("mod", "x1 % x2, with the sign of x2.")
power = _binary("power", "x1 ** x2")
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


def clip(a: Any, a_min: Any, a_max: Any, out: ndarray | None = None) -> ndarray:
    """The values limited to an interval, which is open where a bound is None."""
    return as_array(a).clip(a_min, a_max, out)


def where(condition: Any, x: Any, y: Any) -> ndarray:
    """`x` where the condition holds, and `y` elsewhere."""

    def operand(value: Any, other: Any) -> ndarray:
        if not isinstance(value, int | float):
            return as_array(value)
        is_int = isinstance(value, int)
        dtype = with_scalar(other.dtype, is_int).name if isinstance(other, ndarray) else "float32"
        result: ndarray = full(shape=(), value=value, dtype=dtype)
        return result

    return call("where", as_array(condition), operand(x, y), operand(y, x))
