"""Functions of each element of one array. For a number, they give a number."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, call, deliver, ndarray
from minigluon.core.dispatch import apply
from minigluon.core.registry import OPS
from minigluon.np.arguments import NUMBERS, of_numbers

# fmt: off
__all__ = [
    "abs", "absolute", "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctanh", "asin", "asinh", "atan", "atanh", "bitwise_invert", "bitwise_not", "cbrt", "ceil",
    "cos", "cosh", "deg2rad", "degrees", "exp", "expm1", "fabs", "fix", "floor", "invert",
    "isfinite", "isinf", "isnan", "isneginf", "isposinf", "log", "log1p", "log2", "log10",
    "logical_not", "negative", "positive", "rad2deg", "radians", "reciprocal", "rint", "sign",
    "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
]
# fmt: on


def _apply(name: str, x: Any, out: ndarray | None, op: str | None = None) -> ndarray:
    if out is None and type(x) is ndarray:
        return apply(OPS[op or name], x)  # type: ignore[no-any-return]
    if out is None and isinstance(x, NUMBERS):
        return of_numbers(name, x)
    return deliver(call(op or name, as_array(x)), out)


def negative(x: Any, out: ndarray | None = None) -> ndarray:
    """-x"""
    return _apply("negative", x, out)


def positive(x: Any, out: ndarray | None = None) -> ndarray:
    """+x"""
    return _apply("positive", x, out, "copy")


def absolute(x: Any, out: ndarray | None = None) -> ndarray:
    """|x|"""
    return _apply("absolute", x, out)


abs = fabs = absolute


def square(x: Any, out: ndarray | None = None) -> ndarray:
    """x²"""
    return _apply("square", x, out)


def reciprocal(x: Any, out: ndarray | None = None) -> ndarray:
    """1 / x"""
    return _apply("reciprocal", x, out)


def sqrt(x: Any, out: ndarray | None = None) -> ndarray:
    """√x"""
    return _apply("sqrt", x, out)


def cbrt(x: Any, out: ndarray | None = None) -> ndarray:
    """∛x"""
    return _apply("cbrt", x, out)


def exp(x: Any, out: ndarray | None = None) -> ndarray:
    """eˣ"""
    return _apply("exp", x, out)


def expm1(x: Any, out: ndarray | None = None) -> ndarray:
    """eˣ - 1, accurate near 0."""
    return _apply("expm1", x, out)


def log(x: Any, out: ndarray | None = None) -> ndarray:
    """The natural logarithm."""
    return _apply("log", x, out)


def log2(x: Any, out: ndarray | None = None) -> ndarray:
    """The logarithm to base 2."""
    return _apply("log2", x, out)


def log10(x: Any, out: ndarray | None = None) -> ndarray:
    """The logarithm to base 10."""
    return _apply("log10", x, out)


def log1p(x: Any, out: ndarray | None = None) -> ndarray:
    """log(1 + x), accurate near 0."""
    return _apply("log1p", x, out)


def sin(x: Any, out: ndarray | None = None) -> ndarray:
    """The sine of an angle in radians."""
    return _apply("sin", x, out)


def cos(x: Any, out: ndarray | None = None) -> ndarray:
    """The cosine of an angle in radians."""
    return _apply("cos", x, out)


def tan(x: Any, out: ndarray | None = None) -> ndarray:
    """The tangent of an angle in radians."""
    return _apply("tan", x, out)


def arcsin(x: Any, out: ndarray | None = None) -> ndarray:
    """The angle in [-π/2, π/2] whose sine is x."""
    return _apply("arcsin", x, out)


asin = arcsin


def arccos(x: Any, out: ndarray | None = None) -> ndarray:
    """The angle in [0, π] whose cosine is x."""
    return _apply("arccos", x, out)


acos = arccos


def arctan(x: Any, out: ndarray | None = None) -> ndarray:
    """The angle in [-π/2, π/2] whose tangent is x."""
    return _apply("arctan", x, out)


atan = arctan


def sinh(x: Any, out: ndarray | None = None) -> ndarray:
    """The hyperbolic sine."""
    return _apply("sinh", x, out)


def cosh(x: Any, out: ndarray | None = None) -> ndarray:
    """The hyperbolic cosine."""
    return _apply("cosh", x, out)


def tanh(x: Any, out: ndarray | None = None) -> ndarray:
    """The hyperbolic tangent."""
    return _apply("tanh", x, out)


def arcsinh(x: Any, out: ndarray | None = None) -> ndarray:
    """The inverse of `sinh`."""
    return _apply("arcsinh", x, out)


asinh = arcsinh


def arccosh(x: Any, out: ndarray | None = None) -> ndarray:
    """The non-negative inverse of `cosh`."""
    return _apply("arccosh", x, out)


acosh = arccosh


def arctanh(x: Any, out: ndarray | None = None) -> ndarray:
    """The inverse of `tanh`."""
    return _apply("arctanh", x, out)


atanh = arctanh


def degrees(x: Any, out: ndarray | None = None) -> ndarray:
    """x · 180 / π"""
    return _apply("degrees", x, out)


rad2deg = degrees


def radians(x: Any, out: ndarray | None = None) -> ndarray:
    """x · π / 180"""
    return _apply("radians", x, out)


deg2rad = radians


def sign(x: Any, out: ndarray | None = None) -> ndarray:
    """-1, 0 or 1."""
    return _apply("sign", x, out)


def floor(x: Any, out: ndarray | None = None) -> ndarray:
    """Rounded down."""
    return _apply("floor", x, out)


def ceil(x: Any, out: ndarray | None = None) -> ndarray:
    """Rounded up."""
    return _apply("ceil", x, out)


def rint(x: Any, out: ndarray | None = None) -> ndarray:
    """Rounded to the nearest integer, and halves to the even one."""
    return _apply("rint", x, out)


def trunc(x: Any, out: ndarray | None = None) -> ndarray:
    """Rounded towards zero."""
    return _apply("trunc", x, out)


fix = trunc


def isposinf(x: Any, out: ndarray | None = None) -> ndarray:
    """Whether x is +∞."""
    return _apply("isposinf", x, out)


def isneginf(x: Any, out: ndarray | None = None) -> ndarray:
    """Whether x is -∞."""
    return _apply("isneginf", x, out)


def isnan(x: Any, out: ndarray | None = None) -> ndarray:
    """Whether x is NaN."""
    return _apply("isnan", x, out)


def isinf(x: Any, out: ndarray | None = None) -> ndarray:
    """Whether x is infinite."""
    return _apply("isinf", x, out)


def isfinite(x: Any, out: ndarray | None = None) -> ndarray:
    """Whether x is neither NaN nor infinite."""
    return _apply("isfinite", x, out)


def logical_not(x: Any, out: ndarray | None = None) -> ndarray:
    """not x"""
    return _apply("logical_not", x, out)


def bitwise_not(x: Any, out: ndarray | None = None) -> ndarray:
    """~x"""
    return _apply("bitwise_not", x, out)


bitwise_invert = invert = bitwise_not
