"""Operators that treat each element on its own, with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import binary, call, ndarray
from minigluon.core.errors import DTypeError
from minigluon.core.op import REQUIRED, Op, Rule, Spelling, Trait
from minigluon.core.sizes import max_size, min_size
from minigluon.core.types import (
    BOOL,
    ArrayType,
    Data,
    DType,
    as_dtype,
    broadcast_shapes,
    floating,
    promote,
    with_scalar,
)
from minigluon.ops.creation import scalar_like

# From the operands' common dtype to the result's.
Kind: TypeAlias = Callable[[DType], DType]


def same(dtype: DType) -> DType:
    return dtype


def truth(dtype: DType) -> DType:
    return BOOL


def numeric(dtype: DType) -> DType:
    if dtype == BOOL:
        raise DTypeError("got bool; expected numbers")
    return dtype


def bits(dtype: DType) -> DType:
    if dtype.kind == "f":
        raise DTypeError(f"got {dtype}; expected integers or booleans")
    return dtype


def whole(dtype: DType) -> DType:
    if dtype.kind not in "iu":
        raise DTypeError(f"got {dtype}; expected integers")
    return dtype


def quiet(function: Rule) -> Rule:
    """`function` giving infinity and NaN without a warning, as generated code does."""
    if int(onp.__version__.partition(".")[0]) >= 2:  # its decorator is faster, and safe for threads
        return onp.errstate(all="ignore")(function)

    def silenced(*operands: Any, **attrs: Any) -> Any:
        with onp.errstate(all="ignore"):
            return function(*operands, **attrs)

    return silenced


def unary(
    name: str,
    function: Rule,
    kind: Kind,
    grad: Rule | None,
    *mxnet: str | Spelling,
    traits: Trait = Trait.NONE,
) -> Op:
    """An operator of one array. A `grad` of None means that its slope is zero."""
    return Op(
        name,
        infer=lambda x: x.with_dtype(kind(x.dtype)),
        compute=(lambda x: function(x if x.dtype.kind == "f" else x.astype(floating(x.dtype))))
        if kind is floating
        else function,
        grad=[grad],
        mxnet=mxnet or f"_npi_{name}",
        traits=Trait.POINTWISE | traits,
    )


def binary_op(
    name: str,
    function: Rule,
    kind: Kind,
    grads: Sequence[Rule] = (),
    mxnet: Sequence[str] = (),
    mirror: str | None = None,
    affine: Sequence[str] = (),
) -> Op:
    """An operator of two arrays, and its forms with a number on the right or on the left.

    `grads` serve all three, so either of their operands may be a number. `mirror` is the operator
    that gives the same with the operands exchanged, which MXNet's files then use. `affine` names
    the forms with that trait: "arrays", and "right" and "left" for the side of the number.
    """

    def traits(form: str) -> Trait:
        return Trait.POINTWISE | (Trait.AFFINE if form in affine else Trait.NONE)

    def compute(a: Data, b: Data) -> Any:
        if kind is not truth and (a.dtype != b.dtype or (kind is floating and a.dtype.kind != "f")):
            dtype = kind(promote(a.dtype, b.dtype))
            a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
        return function(a, b)

    def scalar_form(side: int, spelling: str) -> Op:
        def operands(x: Any, scalar: float) -> tuple[Any, Any]:
            return (scalar, x) if side else (x, scalar)

        def compute_scalar(x: Data, scalar: Any, is_int: bool) -> Any:
            if x.dtype.kind != "f" and kind is not truth:
                dtype = kind(with_scalar(x.dtype, is_int))
                x, scalar = x.astype(dtype, copy=False), onp.array(scalar).astype(dtype)
            return function(scalar, x) if side else function(x, scalar)

        def grad(dy: ndarray, y: ndarray, x: ndarray, scalar: float, is_int: bool) -> Any:
            return grads[side](dy, y, *operands(x, scalar))

        return Op(
            f"{'r' * side}{name}_scalar",
            attrs={"scalar": REQUIRED, "is_int": False},
            infer=lambda x, scalar, is_int: x.with_dtype(kind(with_scalar(x.dtype, is_int))),
            compute=compute_scalar,
            grad=[grad] if grads else (),
            mxnet=spelling,
            traits=traits("left" if side else "right"),
        )

    spelling, scalar_spelling = mxnet or (f"_npi_{name}", f"_npi_{name}_scalar")
    return Op(
        name,
        infer=lambda a, b: ArrayType(
            broadcast_shapes(a.shape, b.shape), kind(promote(a.dtype, b.dtype))
        ),
        compute=compute,
        grad=grads,
        scalar_forms=(
            scalar_form(0, scalar_spelling),
            scalar_form(1, scalar_spelling.replace(name, mirror or f"r{name}")),
        ),
        mxnet=spelling,
        traits=traits("arrays"),
    )


def _ln(x: ndarray | float) -> Any:
    return log(x) if isinstance(x, ndarray) else float(quiet(onp.log)(x))


def _raised(a: Any, b: Any) -> Any:
    """NumPy's general power is far slower than its square."""
    return onp.square(a) if type(b) in (int, float) and b == 2 else onp.power(a, b)


def _power_slope(dy: ndarray, y: ndarray, a: ndarray, b: ndarray | float) -> ndarray:
    # The slope of a ** 0 is 0 even at a = 0, where the plain formula gives 0 * infinity.
    return dy * b * a ** (b - 1 + (b == 0))


def _sign(x: ndarray | float) -> Any:
    return sign(x) if isinstance(x, ndarray) else (x > 0) - (x < 0)


def _leg_slope(dy: ndarray, y: ndarray, leg: ndarray) -> ndarray:
    return dy * leg / (y + (y == 0))


def _erf(x: Data) -> Data:
    return onp.fromiter(map(math.erf, x.ravel().tolist()), float, x.size).reshape(x.shape)


# fmt: off
negative   = unary("negative",   onp.negative,            numeric,  lambda dy, y, x: -dy)
absolute   = unary("absolute",   onp.absolute,            same,     lambda dy, y, x: dy * call("sign", x))
square     = unary("square",     onp.square,              numeric,  lambda dy, y, x: dy * 2 * x)
reciprocal = unary("reciprocal", quiet(onp.reciprocal),   floating, lambda dy, y, x: -dy * y * y)
sqrt       = unary("sqrt",       quiet(onp.sqrt),         floating, lambda dy, y, x: dy * 0.5 / y)
exp        = unary("exp",        quiet(onp.exp),          floating, lambda dy, y, x: dy * y)
expm1      = unary("expm1",      quiet(onp.expm1),        floating, lambda dy, y, x: dy * (y + 1))
log        = unary("log",        quiet(onp.log),          floating, lambda dy, y, x: dy / x)
log1p      = unary("log1p",      quiet(onp.log1p),        floating, lambda dy, y, x: dy / (x + 1))
sin        = unary("sin",        quiet(onp.sin),          floating, lambda dy, y, x: dy * call("cos", x))
cos        = unary("cos",        quiet(onp.cos),          floating, lambda dy, y, x: -dy * call("sin", x))
tanh       = unary("tanh",       onp.tanh,                floating, lambda dy, y, x: dy * (1 - y * y),
                   "_npi_tanh", Spelling("Activation", {"act_type": "tanh"}))
tan        = unary("tan",        quiet(onp.tan),          floating, lambda dy, y, x: dy * (1 + y * y))
sinh       = unary("sinh",       quiet(onp.sinh),         floating, lambda dy, y, x: dy * call("cosh", x))
cosh       = unary("cosh",       quiet(onp.cosh),         floating, lambda dy, y, x: dy * call("sinh", x))
arcsin     = unary("arcsin",     quiet(onp.arcsin),       floating, lambda dy, y, x: dy / sqrt((1 - x) * (1 + x)))
arccos     = unary("arccos",     quiet(onp.arccos),       floating, lambda dy, y, x: -dy / sqrt((1 - x) * (1 + x)))
arctan     = unary("arctan",     onp.arctan,              floating, lambda dy, y, x: dy / (1 + x * x))
arcsinh    = unary("arcsinh",    onp.arcsinh,             floating, lambda dy, y, x: dy / binary("hypot", x, 1))
arccosh    = unary("arccosh",    quiet(onp.arccosh),      floating, lambda dy, y, x: dy / (sqrt(x - 1) * sqrt(x + 1)))
arctanh    = unary("arctanh",    quiet(onp.arctanh),      floating, lambda dy, y, x: dy / ((1 - x) * (1 + x)))
cbrt       = unary("cbrt",       onp.cbrt,                floating, lambda dy, y, x: dy / (3 * y * y))
log2       = unary("log2",       quiet(onp.log2),         floating, lambda dy, y, x: dy / (x * math.log(2)))
log10      = unary("log10",      quiet(onp.log10),        floating, lambda dy, y, x: dy / (x * math.log(10)))
erf        = unary("erf",        _erf,                    floating,
                   lambda dy, y, x: dy * (2 / math.sqrt(math.pi)) * call("exp", -x * x), "erf")
sign       = unary("sign",       onp.sign,                numeric,  None)
floor      = unary("floor",      onp.floor,               same,     None)
ceil       = unary("ceil",       onp.ceil,                same,     None)
rint       = unary("rint",       onp.rint,                same,     None)
trunc      = unary("trunc",      onp.trunc,               same,     None, "_npi_trunc", "_npi_fix")
isposinf   = unary("isposinf",   onp.isposinf,            truth,    None)
isneginf   = unary("isneginf",   onp.isneginf,            truth,    None)
isnan      = unary("isnan",      onp.isnan,               truth,    None)
isinf      = unary("isinf",      onp.isinf,               truth,    None)
isfinite   = unary("isfinite",   onp.isfinite,            truth,    None)
logical_not = unary("logical_not", onp.logical_not,       truth,    None)
bitwise_not = unary("bitwise_not", onp.bitwise_not,       bits,     None)

add = binary_op("add", onp.add, same, mirror="add", affine=("arrays", "right", "left"), grads=(
    lambda dy, y, a, b: dy,
    lambda dy, y, a, b: dy))
subtract = binary_op("subtract", onp.subtract, numeric, affine=("arrays", "right", "left"), grads=(
    lambda dy, y, a, b: dy,
    lambda dy, y, a, b: -dy))
multiply = binary_op("multiply", onp.multiply, same, mirror="multiply", affine=("right", "left"), grads=(
    lambda dy, y, a, b: dy * b,
    lambda dy, y, a, b: dy * a))
true_divide = binary_op("true_divide", quiet(onp.true_divide), floating, affine=("right",), grads=(
    lambda dy, y, a, b: dy / b,
    lambda dy, y, a, b: -dy * y / b))
mod = binary_op("mod", quiet(onp.mod), numeric, (
    lambda dy, y, a, b: dy,
    lambda dy, y, a, b: -dy * (a // b)))
power = binary_op("power", quiet(_raised), numeric, (
    _power_slope,
    lambda dy, y, a, b: dy * y * _ln(a + (a == 0))))
maximum = binary_op("maximum", onp.maximum, same, mirror="maximum", grads=(
    lambda dy, y, a, b: dy * (a >= b),
    lambda dy, y, a, b: dy * (a < b)), mxnet=("broadcast_maximum", "_maximum_scalar"))
minimum = binary_op("minimum", onp.minimum, same, mirror="minimum", grads=(
    lambda dy, y, a, b: dy * (a <= b),
    lambda dy, y, a, b: dy * (a > b)), mxnet=("broadcast_minimum", "_minimum_scalar"))
fmax = binary_op("fmax", onp.fmax, same, mirror="fmax", grads=(
    lambda dy, y, a, b: dy * (y == a),
    lambda dy, y, a, b: dy * (y != a)))
fmin = binary_op("fmin", onp.fmin, same, mirror="fmin", grads=(
    lambda dy, y, a, b: dy * (y == a),
    lambda dy, y, a, b: dy * (y != a)))
fmod = binary_op("fmod", quiet(onp.fmod), numeric, (
    lambda dy, y, a, b: dy,
    lambda dy, y, a, b: -dy * rint((a - y) / b)))
hypot = binary_op("hypot", quiet(onp.hypot), floating, mirror="hypot", grads=(
    lambda dy, y, a, b: _leg_slope(dy, y, a),
    lambda dy, y, a, b: _leg_slope(dy, y, b)), mxnet=("_npi_hypot", "_hypot_scalar"))
logaddexp = binary_op("logaddexp", quiet(onp.logaddexp), floating, mirror="logaddexp", grads=(
    lambda dy, y, a, b: dy * exp(a - y),
    lambda dy, y, a, b: dy * exp(b - y)))
arctan2 = binary_op("arctan2", onp.arctan2, floating, (
    lambda dy, y, a, b: dy * b / (a * a + b * b),
    lambda dy, y, a, b: -dy * a / (a * a + b * b)))
copysign = binary_op("copysign", onp.copysign, numeric, (
    lambda dy, y, a, b: dy * _sign(a) * sign(y),
    lambda dy, y, a, b: None))
ldexp = binary_op("ldexp", quiet(lambda a, b: a * onp.exp2(b, dtype=float)), numeric, (
    lambda dy, y, a, b: dy * 2.0**b,
    lambda dy, y, a, b: dy * y * math.log(2)))
floor_divide  = binary_op("floor_divide",  quiet(onp.floor_divide), numeric)
equal         = binary_op("equal",         onp.equal,         truth, mirror="equal")
not_equal     = binary_op("not_equal",     onp.not_equal,     truth, mirror="not_equal")
less          = binary_op("less",          onp.less,          truth, mirror="greater")
less_equal    = binary_op("less_equal",    onp.less_equal,    truth, mirror="greater_equal")
greater       = binary_op("greater",       onp.greater,       truth, mirror="less")
greater_equal = binary_op("greater_equal", onp.greater_equal, truth, mirror="less_equal")
logical_and   = binary_op("logical_and",   onp.logical_and,   truth, mirror="logical_and")
logical_or    = binary_op("logical_or",    onp.logical_or,    truth, mirror="logical_or")
logical_xor   = binary_op("logical_xor",   onp.logical_xor,   truth, mirror="logical_xor")
bitwise_and   = binary_op("bitwise_and",   onp.bitwise_and,   bits,  mirror="bitwise_and")
bitwise_or    = binary_op("bitwise_or",    onp.bitwise_or,    bits,  mirror="bitwise_or")
bitwise_xor   = binary_op("bitwise_xor",   onp.bitwise_xor,   bits,  mirror="bitwise_xor")
gcd           = binary_op("gcd",           onp.gcd,           whole, mirror="gcd")
lcm           = binary_op("lcm",           onp.lcm,           whole, mirror="lcm")
bitwise_left_shift  = binary_op("bitwise_left_shift",  onp.left_shift,  whole)
bitwise_right_shift = binary_op("bitwise_right_shift", onp.right_shift, whole)
# fmt: on

degrees = Op(
    "degrees", formula=lambda x: x * (180 / math.pi), mxnet="_npi_degrees", traits=Trait.POINTWISE
)
radians = Op(
    "radians", formula=lambda x: x * (math.pi / 180), mxnet="_npi_radians", traits=Trait.POINTWISE
)

around = Op(
    "around",
    attrs={"decimals": 0},
    infer=lambda x, decimals: x.with_dtype(numeric(x.dtype)),
    # NumPy scales by 10 ** decimals in the array's own dtype, which overflows in the narrow ones.
    compute=lambda x, decimals: onp.round(
        x.astype(float) if x.dtype.kind == "f" and decimals else x.copy(), decimals
    ),
    grad=(),
    mxnet="_npi_around",
    traits=Trait.POINTWISE,
)

where = Op(
    "where",
    infer=lambda test, a, b: ArrayType(
        broadcast_shapes(test.shape, a.shape, b.shape), promote(a.dtype, b.dtype)
    ),
    compute=onp.where,
    grad=(
        None,
        lambda dy, y, test, a, b: select(test, dy, 0),
        lambda dy, y, test, a, b: select(test, 0, dy),
    ),
    mxnet="_npi_where",
    traits=Trait.POINTWISE,
)


def select(test: ndarray, a: ndarray | float, b: ndarray | float) -> ndarray:
    """`where`, with a number for at most one of the alternatives."""
    like = a if isinstance(a, ndarray) else b
    assert isinstance(like, ndarray)
    choices = [x if isinstance(x, ndarray) else scalar_like(x, like) for x in (a, b)]
    return call("where", test, *choices)


def _whole_bound(bound: float, dtype: DType) -> float:
    """A bound beyond an integer dtype would wrap around, and a float one would round the array."""
    if not isinstance(bound, int | float) or not -math.inf < bound < math.inf:
        return bound
    limits = onp.iinfo(dtype)
    return min_size(max_size(math.trunc(bound), limits.min), limits.max)


def _clip(x: ndarray, a_min: float, a_max: float) -> ndarray:
    if x.dtype.kind in "iu":
        a_min, a_max = _whole_bound(a_min, x.dtype), _whole_bound(a_max, x.dtype)
    low = x if a_min == -math.inf else binary("maximum", x, a_min)
    high = low if a_max == math.inf else binary("minimum", low, a_max)
    return high.astype(x.dtype, copy=high is x)


clip = Op(
    "clip",
    attrs={"a_min": REQUIRED, "a_max": REQUIRED},
    formula=_clip,
    mxnet="clip",
    traits=Trait.POINTWISE,
)


def _nan_to_num(x: ndarray, nan: float, posinf: float | None, neginf: float | None) -> ndarray:
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(onp.finfo(x.dtype).max)
    y = select(isnan(x), nan, x)
    y = select(x == math.inf, largest if posinf is None else posinf, y)
    return select(x == -math.inf, -largest if neginf is None else neginf, y)


nan_to_num = Op(
    "nan_to_num",
    attrs={"nan": 0.0, "posinf": None, "neginf": None},
    formula=_nan_to_num,
    mxnet=Spelling("_npi_nan_to_num", {}, {"copy": (True,)}),
    traits=Trait.POINTWISE,
)

cast = Op(
    "cast",
    attrs={"dtype": REQUIRED},
    infer=lambda x, dtype: x.with_dtype(as_dtype(dtype)),
    compute=quiet(lambda x, dtype: x.astype(dtype)),
    grad=[lambda dy, y, x, dtype: dy],
    mxnet="Cast",
    traits=Trait.POINTWISE,
)

copy = unary(
    "copy",
    onp.copy,
    same,
    lambda dy, y, x: dy,
    "_copy",
    "_copyto",
    "_npi_copy",
    traits=Trait.MOVEMENT,
)


def _barrier(name: str) -> Op:
    return Op(name, infer=lambda x: x, compute=lambda x: x, grad=(), view=True, mxnet="BlockGrad")


stop_gradient = _barrier("stop_gradient")  # sends back a gradient of zero
detach = _barrier("detach")  # in a graph, stands for what would not be on the tape at all
