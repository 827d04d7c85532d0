"""Functions of each element of one array. For a number, they give a number.

The `options` of NumPy's ufuncs, such as `where`, are accepted with their default values only.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, call, deliver, ndarray
from minigluon.core.dispatch import apply
from minigluon.core.registry import OPS
from minigluon.np.arguments import NUMBERS, Options, check_ufunc_options, of_numbers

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


def _apply(
    name: str, x: Any, out: ndarray | None, options: Options, op: str | None = None
) -> ndarray:
    if options:
        check_ufunc_options(name, options)
    if out is None and type(x) is ndarray:
        return apply(OPS[op or name], x)  # type: ignore[no-any-return]
    if out is None and isinstance(x, NUMBERS):
        return of_numbers(name, x)
    return deliver(call(op or name, as_array(x)), out)


def negative(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """-x"""
    return _apply("negative", x, out, options)


def positive(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """+x"""
    return _apply("positive", x, out, options, "copy")


def absolute(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """|x|"""
    return _apply("absolute", x, out, options)


abs = fabs = absolute


def square(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x²"""
    return _apply("square", x, out, options)


def reciprocal(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """1 / x"""
    return _apply("reciprocal", x, out, options)


def sqrt(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """√x"""
    return _apply("sqrt", x, out, options)


def cbrt(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """∛x"""
    return _apply("cbrt", x, out, options)


def exp(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """eˣ"""
    return _apply("exp", x, out, options)


def expm1(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """eˣ - 1, accurate near 0."""
    return _apply("expm1", x, out, options)


def log(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The natural logarithm."""
    return _apply("log", x, out, options)


def log2(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The logarithm to base 2."""
    return _apply("log2", x, out, options)


def log10(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The logarithm to base 10."""
    return _apply("log10", x, out, options)


def log1p(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """log(1 + x), accurate near 0."""
    return _apply("log1p", x, out, options)


def sin(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The sine of an angle in radians."""
    return _apply("sin", x, out, options)


def cos(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The cosine of an angle in radians."""
    return _apply("cos", x, out, options)


def tan(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The tangent of an angle in radians."""
    return _apply("tan", x, out, options)


def arcsin(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The angle in [-π/2, π/2] whose sine is x."""
    return _apply("arcsin", x, out, options)


asin = arcsin


def arccos(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The angle in [0, π] whose cosine is x."""
    return _apply("arccos", x, out, options)


acos = arccos


def arctan(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The angle in [-π/2, π/2] whose tangent is x."""
    return _apply("arctan", x, out, options)


atan = arctan


def sinh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The hyperbolic sine."""
    return _apply("sinh", x, out, options)


def cosh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The hyperbolic cosine."""
    return _apply("cosh", x, out, options)


def tanh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The hyperbolic tangent."""
    return _apply("tanh", x, out, options)


def arcsinh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The inverse of `sinh`."""
    return _apply("arcsinh", x, out, options)


asinh = arcsinh


def arccosh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The non-negative inverse of `cosh`."""
    return _apply("arccosh", x, out, options)


acosh = arccosh


def arctanh(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The inverse of `tanh`."""
    return _apply("arctanh", x, out, options)


atanh = arctanh


def degrees(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x · 180 / π"""
    return _apply("degrees", x, out, options)


rad2deg = degrees


def radians(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x · π / 180"""
    return _apply("radians", x, out, options)


deg2rad = radians


def sign(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """-1, 0 or 1."""
    return _apply("sign", x, out, options)


def floor(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Rounded down."""
    return _apply("floor", x, out, options)


def ceil(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Rounded up."""
    return _apply("ceil", x, out, options)


def rint(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Rounded to the nearest integer, and halves to the even one."""
    return _apply("rint", x, out, options)


def trunc(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Rounded towards zero."""
    return _apply("trunc", x, out, options)


fix = trunc


def isposinf(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether x is +∞."""
    return _apply("isposinf", x, out, options)


def isneginf(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether x is -∞."""
    return _apply("isneginf", x, out, options)


def isnan(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether x is NaN."""
    return _apply("isnan", x, out, options)


def isinf(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether x is infinite."""
    return _apply("isinf", x, out, options)


def isfinite(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether x is neither NaN nor infinite."""
    return _apply("isfinite", x, out, options)


def logical_not(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """not x"""
    return _apply("logical_not", x, out, options)


def bitwise_not(x: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """~x"""
    return _apply("bitwise_not", x, out, options)


bitwise_invert = invert = bitwise_not
