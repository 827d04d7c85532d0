"""Functions of the elements of two arrays, which broadcast. For numbers, they give a number.

The `options` of NumPy's ufuncs, such as `where`, are accepted with their default values only.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import binary, deliver, ndarray
from minigluon.core.dispatch import apply
from minigluon.core.registry import OPS
from minigluon.np.arguments import NUMBERS, Options, check_ufunc_options, of_numbers

# fmt: off
__all__ = [
    "add", "arctan2", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "copysign", "divide", "equal", "floor_divide", "fmax",
    "fmin", "fmod", "gcd", "greater", "greater_equal", "hypot", "lcm", "ldexp", "left_shift",
    "less", "less_equal", "logaddexp", "logical_and", "logical_or", "logical_xor", "maximum",
    "minimum", "mod", "multiply", "not_equal", "pow", "power", "remainder", "right_shift",
    "subtract", "true_divide",
]
# fmt: on


def _apply(
    name: str, x1: Any, x2: Any, out: ndarray | None, options: Options, op: str | None = None
) -> ndarray:
    if options:
        check_ufunc_options(name, options)
    if out is None and type(x1) is type(x2) is ndarray:
        return apply(OPS[op or name], x1, x2)  # type: ignore[no-any-return]
    if out is None and isinstance(x1, NUMBERS) and isinstance(x2, NUMBERS):
        return of_numbers(name, x1, x2)
    result = binary(op or name, x1, x2)
    return result if out is None else deliver(result, out)


def add(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 + x2"""
    return _apply("add", x1, x2, out, options)


def subtract(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 - x2"""
    return _apply("subtract", x1, x2, out, options)


def multiply(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 * x2"""
    return _apply("multiply", x1, x2, out, options)


def true_divide(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 / x2"""
    return _apply("true_divide", x1, x2, out, options)


divide = true_divide


def floor_divide(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 // x2"""
    return _apply("floor_divide", x1, x2, out, options)


def mod(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 % x2, with the sign of x2."""
    return _apply("mod", x1, x2, out, options)


remainder = mod


def fmod(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The remainder with the sign of x1."""
    return _apply("fmod", x1, x2, out, options)


def power(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 ** x2"""
    return _apply("power", x1, x2, out, options)


pow = power


def ldexp(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 * 2 ** x2"""
    return _apply("ldexp", x1, x2, out, options)


def hypot(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """√(x1² + x2²), without overflow on the way."""
    return _apply("hypot", x1, x2, out, options)


def logaddexp(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """log(exp(x1) + exp(x2)), without overflow on the way."""
    return _apply("logaddexp", x1, x2, out, options)


def arctan2(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The angle in [-π, π] of the point (x2, x1)."""
    return _apply("arctan2", x1, x2, out, options)


atan2 = arctan2


def copysign(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The magnitude of x1 with the sign of x2."""
    return _apply("copysign", x1, x2, out, options)


def gcd(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The greatest common divisor."""
    return _apply("gcd", x1, x2, out, options)


def lcm(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The least common multiple."""
    return _apply("lcm", x1, x2, out, options)


def fmax(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The larger of the two; NaN only if both are."""
    return _apply("fmax", x1, x2, out, options)


def fmin(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The smaller of the two; NaN only if both are."""
    return _apply("fmin", x1, x2, out, options)


def maximum(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The larger of the two; NaN if either is."""
    return _apply("maximum", x1, x2, out, options)


def minimum(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """The smaller of the two; NaN if either is."""
    return _apply("minimum", x1, x2, out, options)


def equal(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 == x2"""
    return _apply("equal", x1, x2, out, options)


def not_equal(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 != x2"""
    return _apply("not_equal", x1, x2, out, options)


def less(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 < x2"""
    return _apply("less", x1, x2, out, options)


def less_equal(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 <= x2"""
    return _apply("less_equal", x1, x2, out, options)


def greater(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 > x2"""
    return _apply("greater", x1, x2, out, options)


def greater_equal(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 >= x2"""
    return _apply("greater_equal", x1, x2, out, options)


def logical_and(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 and x2"""
    return _apply("logical_and", x1, x2, out, options)


def logical_or(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 or x2"""
    return _apply("logical_or", x1, x2, out, options)


def logical_xor(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """Whether exactly one of the two is non-zero."""
    return _apply("logical_xor", x1, x2, out, options)


def bitwise_and(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 & x2"""
    return _apply("bitwise_and", x1, x2, out, options)


def bitwise_or(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 | x2"""
    return _apply("bitwise_or", x1, x2, out, options)


def bitwise_xor(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 ^ x2"""
    return _apply("bitwise_xor", x1, x2, out, options)


def left_shift(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 << x2"""
    return _apply("left_shift", x1, x2, out, options, "bitwise_left_shift")


bitwise_left_shift = left_shift


def right_shift(x1: Any, x2: Any, out: ndarray | None = None, **options: Any) -> ndarray:
    """x1 >> x2"""
    return _apply("right_shift", x1, x2, out, options, "bitwise_right_shift")


bitwise_right_shift = right_shift
