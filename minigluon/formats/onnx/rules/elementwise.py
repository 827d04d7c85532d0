"""Operators that treat each element on its own."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp
from onnx import TensorProto

from minigluon.core.op import Rule
from minigluon.core.registry import OPS
from minigluon.core.types import BOOL, INT32, INT64, DType, floating, promote
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.table import add_rules, of_floats, writes
from minigluon.ops.activation import SELU_ALPHA, SELU_SCALE


def working(dtype: DType) -> DType:
    """The dtype to compute in: runtimes have little arithmetic on booleans and narrow integers."""
    if dtype.kind == "f" or dtype.itemsize == 8:
        return dtype
    return INT64 if dtype == onp.uint32 else INT32


def _is_float(x: Tensor) -> bool:
    return x.dtype.kind == "f"


def _named(operator: str, **attrs: Any) -> Rule:
    return lambda g, *operands: g(operator, *operands, **attrs)


def _rounding(write: Rule) -> Rule:
    return lambda g, x: write(g, x) if _is_float(x) else x


def _trunc(g: Builder, x: Tensor) -> Tensor:
    return (x < 0).where(g("Ceil", x), g("Floor", x))


def _log1p(g: Builder, x: Tensor) -> Tensor:
    """Dividing by the rounded sum's distance from 1 undoes that rounding."""
    near = g("Max", x + 1, x.like(0))
    corrected = near.equals(1).where(x, g("Log", near) * (x / (near - 1)))
    return (abs(x) < 0.5).where(corrected, g("Log", x + 1))


def _nan(g: Builder, x: Tensor) -> Tensor:
    return ~x.equals(x)


def _infinite(x: Tensor, sign: int) -> Tensor:
    return x.cast(floating(x.dtype)).equals(sign * math.inf)


def _may_trap(b: Tensor) -> Tensor:
    """Dividing an integer by 0, or the lowest one by -1, would stop the runtime."""
    return b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)


def _toward_zero(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient of integers and its remainder, both 0 where `b` is."""
    avoided = _may_trap(b)
    quotient = avoided.where(a * b, a / avoided.where(1, b))
    return quotient, avoided.where(0, a - quotient * b)


def _overshoots(rest: Tensor, b: Tensor) -> Tensor:
    """Whether a quotient that was cut toward zero, and left this rest, is above its floor."""
    return ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def _floor_divide(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    if _is_float(a):
        rest = _fmod(g, a, b)
        return b.equals(0).where(a / b, g("Round", (a - rest) / b) - _overshoots(rest, b))
    quotient, rest = _toward_zero(a, b)
    return quotient - _overshoots(rest, b)


def _mod(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """With the sign of `b`, which ONNX offers only for integers. For those, `a % 0` is 0."""
    if not _is_float(a):
        return g("Mod", a, _may_trap(b).where(1, b))
    rest = _fmod(g, a, b)
    return _overshoots(rest, b).where(rest + b, rest)


def _fmod(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return g("Mod", a, b, fmod=1) if _is_float(a) else _toward_zero(a, b)[1]


def _skipping_nan(operator: str) -> Rule:
    return lambda g, a, b: _nan(g, a).where(b, _nan(g, b).where(a, g(operator, a, b)))


def _hypot(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Scaled by the longer leg, whose square may overflow."""
    long, short = g("Max", abs(a), abs(b)), g("Min", abs(a), abs(b))
    ratio = short.equals(long).where(1, short / long)
    return long * g("Sqrt", ratio * ratio + 1)


def _logaddexp(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    gap = a.equals(b).where(0, abs(a - b))
    return g("Max", a, b) + _log1p(g, g("Exp", -gap))


def _negative(x: Tensor) -> Tensor:
    """Also for -0."""
    return (x < 0) | (1 / x < 0) if _is_float(x) else x < 0


def _copysign(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return abs(a) * _negative(b).where(a.like(-1), 1)


def _arctan2(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    slope = abs(a).equals(abs(b)).where(1, abs(a / b))  # also for two infinities
    acute = a.equals(0).where(0, g("Atan", slope))
    return _copysign(g, _negative(b).where(math.pi - acute, acute), a)


def _shifted(g: Builder, a: Tensor, b: Tensor, direction: str) -> Tensor:
    """As int64. ONNX shifts only unsigned integers, and by less than their width."""
    count = b.cast(INT64)
    moved = g("BitShift", a.cast(onp.uint64), b.cast(onp.uint64), direction=direction)
    return ((count >= 0) & (count < 64)).where(moved.cast(INT64), 0)


def _right_shift(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """A negative number is inverted before and after, so that ones come in from the left."""
    sign = -(a < 0).cast(INT64)
    return g("BitwiseXor", _shifted(g, g("BitwiseXor", a.cast(INT64), sign), b, "RIGHT"), sign)


UNARY: dict[str, Rule] = {
    **{name: _named(name.title()) for name in ("sqrt", "exp", "log", "erf", "sign", "sigmoid")},
    **{name: _named(name.title()) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": _named(f"A{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": lambda g, x: -x,
    "absolute": _named("Abs"),
    "reciprocal": _named("Reciprocal"),
    "square": lambda g, x: x * x,
    "relu": lambda g, x: g("Relu", x) if _is_float(x) else g("Max", x, x.like(0)),
    "expm1": lambda g, x: g("Tanh", x * 0.5) * (g("Exp", x) + 1),  # cancels nothing near 0
    "log1p": _log1p,
    "log2": lambda g, x: g("Log", x) / math.log(2),
    "log10": lambda g, x: g("Log", x) / math.log(10),
    "cbrt": lambda g, x: g("Sign", x) * g("Pow", abs(x), x.like(1 / 3)),
    "floor": _rounding(_named("Floor")),
    "ceil": _rounding(_named("Ceil")),
    "rint": _rounding(_named("Round")),
    "trunc": _rounding(_trunc),
    "isnan": _nan,
    "isposinf": lambda g, x: _infinite(x, 1),
    "isneginf": lambda g, x: _infinite(x, -1),
    "isinf": lambda g, x: _infinite(abs(x), 1),
    "isfinite": lambda g, x: abs(x.cast(floating(x.dtype))) < math.inf,
}
BINARY: dict[str, Rule] = {
    "add": _named("Add"),
    "subtract": _named("Sub"),
    "multiply": _named("Mul"),
    "true_divide": _named("Div"),
    "power": _named("Pow"),
    "maximum": _named("Max"),
    "minimum": _named("Min"),
    "equal": _named("Equal"),
    "not_equal": lambda g, a, b: ~a.equals(b),
    "less": _named("Less"),
    "less_equal": _named("LessOrEqual"),
    "greater": _named("Greater"),
    "greater_equal": _named("GreaterOrEqual"),
    "logical_and": lambda g, a, b: a.cast(BOOL) & b,
    "logical_or": lambda g, a, b: a.cast(BOOL) | b,
    "logical_xor": lambda g, a, b: a.cast(BOOL) ^ b,
    "bitwise_and": _named("BitwiseAnd"),
    "bitwise_or": _named("BitwiseOr"),
    "bitwise_xor": _named("BitwiseXor"),
    "bitwise_left_shift": lambda g, a, b: _shifted(g, a, b, "LEFT"),
    "bitwise_right_shift": _right_shift,
    "floor_divide": _floor_divide,
    "mod": _mod,
    "fmod": _fmod,
    "fmax": _skipping_nan("Max"),
    "fmin": _skipping_nan("Min"),
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "arctan2": _arctan2,
    "copysign": _copysign,
    "ldexp": lambda g, a, b: a.cast(float) * g("Pow", g.tensor(2, float), b.cast(float)),
}


def _on_common_dtype(write: Rule) -> Rule:
    def rule(g: Builder, y: Layout, *operands: Tensor) -> Any:
        dtype = promote(*(x.dtype for x in operands)) if y.dtype == BOOL else y.dtype
        return write(g, *(x.cast(working(dtype)) for x in operands))

    return rule


def _with_number(write: Rule, step: int) -> Rule:
    def rule(g: Builder, y: Layout, x: Tensor, scalar: Any, is_int: bool) -> Any:
        exact = x.dtype if _is_float(x) else INT64 if is_int else onp.dtype(float)
        number = g.tensor(scalar, exact if y.dtype == BOOL else y.dtype)
        return _on_common_dtype(write)(g, y, *(x, number)[::step])

    return rule


add_rules({name: _on_common_dtype(write) for name, write in (UNARY | BINARY).items()})
add_rules(
    {
        form.name: _with_number(write, step)
        for name, write in BINARY.items()
        for form, step in zip(OPS[name].scalar_forms or (), (1, -1), strict=True)
    }
)
add_rules(
    {
        **dict.fromkeys(("copy", "stop_gradient", "detach", "cast"), lambda g, y, x, **_: x),
        "logical_not": lambda g, y, x: ~x.cast(BOOL),
        "bitwise_not": lambda g, y, x: ~x if x.dtype == BOOL else g("BitwiseNot", x),
    }
)
add_rules(
    {
        "softrelu": lambda g, y, x: g("Softplus", x),
        "softsign": lambda g, y, x: g("Softsign", x),
        "leaky_relu": lambda g, y, x, slope: g("LeakyRelu", x, alpha=slope * 1.0),
        "elu": lambda g, y, x, slope: g("Elu", x, alpha=slope * 1.0),
        "selu": lambda g, y, x: g("Selu", x, alpha=SELU_ALPHA, gamma=SELU_SCALE),
        # In the order in which runtimes recognize it.
        "gelu": lambda g, y, x: x * (g("Erf", x / math.sqrt(2)) + 1) * 0.5,
        "clip": lambda g, y, x, a_min, a_max: g("Clip", x, x.like(a_min), x.like(a_max)),
        "classic_hard_sigmoid": lambda g, y, x, alpha, beta: g(
            "HardSigmoid", x, alpha=alpha * 1.0, beta=beta * 1.0
        ),
    },
    fits=lambda x, **_: of_floats(x) and x.dtype.itemsize <= 4,
)


@writes("where")
def _where(g: Builder, y: Layout, test: Tensor, a: Tensor, b: Tensor) -> Tensor:
    dtype = y.dtype if y.dtype == BOOL else working(y.dtype)
    return test.cast(BOOL).where(a.cast(dtype), b.cast(dtype))


@writes("narrow")
def _narrow(g: Builder, y: Layout, x: Tensor, dtype: str) -> Tensor:
    narrow = g("Cast", x, to=TensorProto.DataType.Value(dtype.upper()))
    return g("Cast", narrow, to=TensorProto.FLOAT)


@writes("around")
def _around(g: Builder, y: Layout, x: Tensor, decimals: int) -> Tensor:
    if not _is_float(x) and decimals >= 0:
        return x
    wide, scale = x.cast(float), 10.0 ** abs(decimals)
    return g("Round", wide * scale) / scale if decimals >= 0 else g("Round", wide / scale) * scale
