"""Classic arithmetic, comparisons and functions of one element."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import binary, call, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import ANY_VALUE, REQUIRED, Spelling, Trait
from minigluon.core.registry import OPS
from minigluon.ops import activation, elementwise
from minigluon.ops.classic.define import also_spelled, classic, with_dtype_of
from minigluon.ops.creation import full_like
from minigluon.ops.elementwise import select, sqrt

# Ours, and its names for two arrays. For these, ours keeps the dtype as it is.
_ARITHMETIC = {
    "add": "elemwise_add broadcast_add broadcast_plus _plus _Plus _add",
    "subtract": "elemwise_sub broadcast_sub broadcast_minus _minus _Minus _sub",
    "multiply": "elemwise_mul _mul _Mul",
    "mod": "_mod broadcast_mod _Mod",
    "power": "_power broadcast_power _Power",
    "maximum": "_maximum _Maximum",
    "minimum": "_minimum _Minimum",
    "hypot": "_hypot broadcast_hypot",
}
_COMPARISONS = {
    "equal": "equal",
    "not_equal": "not_equal",
    "less": "lesser",
    "less_equal": "lesser_equal",
    "greater": "greater",
    "greater_equal": "greater_equal",
    "logical_and": "logical_and",
    "logical_or": "logical_or",
    "logical_xor": "logical_xor",
}
# Ours, and its names with a number on the right and on the left.
_WITH_NUMBERS = {
    "add": ["_plus_scalar _PlusScalar"],
    "subtract": ["_minus_scalar _MinusScalar", "_rminus_scalar _RMinusScalar"],
    "multiply": ["_mul_scalar _MulScalar"],
    "true_divide": ["_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar"],
    "mod": ["_mod_scalar _ModScalar", "_rmod_scalar _RModScalar"],
    "power": ["_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar"],
    **{ours: [f"_{name}_scalar"] for ours, name in _COMPARISONS.items()},
}
# Functions that have the same name here and there.
SAME_NAME = (
    "negative square reciprocal sqrt cbrt exp expm1 log log1p log2 log10 sign floor ceil trunc"
    " sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh degrees radians"
)


def _of_two_arrays(ours: str, names: str) -> None:
    classic(names.split(), lambda a, b: with_dtype_of(call(ours, a, b), a), traits=Trait.POINTWISE)


def _with_a_number(ours: str, side: int, names: str) -> None:
    def formula(x: ndarray, scalar: float) -> ndarray:
        if x.dtype.kind != "f" and ours not in _COMPARISONS:
            scalar = int(scalar)
        return with_dtype_of(binary(ours, scalar, x) if side else binary(ours, x, scalar), x)

    spellings = [Spelling(name, {}, {"is_int": (False, True)}) for name in names.split()]
    classic(spellings, formula, scalar=REQUIRED, traits=Trait.POINTWISE)


def _define_tables() -> None:
    for ours, names in _ARITHMETIC.items():
        also_spelled(OPS[ours], *names.split())
    for ours, name in _COMPARISONS.items():
        _of_two_arrays(ours, f"_{name} broadcast_{name}")
    _of_two_arrays("true_divide", "elemwise_div broadcast_div _div _Div")
    for ours, sides in _WITH_NUMBERS.items():
        for side, names in enumerate(sides):
            _with_a_number(ours, side, names)
    for name in SAME_NAME.split():
        also_spelled(OPS[name], name)
    for op in (activation.relu, activation.sigmoid, activation.log_sigmoid, activation.mish):
        also_spelled(op, op.name)


_define_tables()
# GluonTS passes an `axis`, which MXNet has never read.
also_spelled(elementwise.multiply, Spelling("broadcast_mul", {}, {"axis": ANY_VALUE}))
also_spelled(elementwise.absolute, "abs")
also_spelled(elementwise.trunc, "fix")
also_spelled(elementwise.copy, "identity", Spelling("cast_storage", {}, {"stype": ANY_VALUE}))
also_spelled(elementwise.cast, "cast", "amp_cast")
also_spelled(elementwise.stop_gradient, "stop_gradient")
also_spelled(
    full_like,
    Spelling("zeros_like", {"fill_value": 0}),
    Spelling("ones_like", {"fill_value": 1}),
)


def _round(x: ndarray) -> Any:
    """Halves go away from zero."""
    return elementwise.stop_gradient(activation.round_ste(x)) if x.dtype.kind == "f" else x.copy()


def _rint(x: ndarray) -> Any:
    """Halves go down."""
    whole = call("floor", x)
    return with_dtype_of(whole + (x - whole > 0.5), x)


def _where(condition: ndarray, x: ndarray, y: ndarray) -> ndarray:
    """A vector as the condition chooses whole rows."""
    if condition.ndim == 1:
        condition = condition.reshape(-1, *[1] * (x.ndim - 1))
    return select(condition, x, y)


classic("round", _round)
classic("rint", _rint)
classic("where", _where)
classic("rsqrt", lambda x: 1 / sqrt(x), traits=Trait.POINTWISE)
classic("rcbrt", lambda x: 1 / elementwise.cbrt(x), traits=Trait.POINTWISE)
classic("logical_not", lambda x: with_dtype_of(x == 0, x))
classic(
    "hard_sigmoid",
    lambda x, alpha, beta: (alpha * x + beta).clip(0, 1),
    alpha=0.2,
    beta=0.5,
    traits=Trait.POINTWISE,
)
classic(
    [Spelling(name, counts_inputs=True) for name in ("add_n", "ElementWiseSum")],
    lambda first, *others: sum(others, first) if others else first.copy(),
)
classic("_contrib_div_sqrt_dim", lambda x: x / x.shape[-1] ** 0.5)
classic("_contrib_quadratic", lambda x, a, b, c: (a * x + b) * x + c, a=0.0, b=0.0, c=0.0)


def _multicast(*arrays: ndarray, num_outputs: int, cast_narrow: bool) -> tuple[ndarray, ...]:
    """The float arrays in the widest, or the narrowest, of their dtypes."""
    if num_outputs != len(arrays):
        raise ArgumentError(
            f"amp_multicast: num_outputs is {num_outputs}, for {len(arrays)} arrays"
        )
    floats = sorted((x.dtype for x in arrays if x.dtype.kind == "f"), key=lambda d: d.itemsize)
    return tuple(
        x.astype(floats[0 if cast_narrow else -1]) if x.dtype.kind == "f" else x.copy()
        for x in arrays
    )


classic(
    Spelling("amp_multicast", counts_inputs=True),
    _multicast,
    lambda num_outputs, **_: num_outputs,
    num_outputs=REQUIRED,
    cast_narrow=False,
)
