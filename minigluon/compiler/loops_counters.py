"""Rules that give kernels the counters and conditions of loops: single integers and booleans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.indexing import ARRAY
from minigluon.core.op import Op
from minigluon.core.registry import OPS
from minigluon.core.types import BOOL, INT32, INT64, UINT8
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import indexing
from minigluon.ops.creation import scalar_like

_COMPARISONS = [
    OPS[name] for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
]
_ARITHMETIC = [OPS[name] for name in ("add", "subtract", "multiply", "maximum", "minimum")]
_FORMS = {
    form: (op, side)
    for op in (*_COMPARISONS, *_ARITHMETIC)
    for side, form in enumerate(op.scalar_forms or ())
}
_LOGIC: dict[str, Callable[..., ndarray]] = {
    "and": lambda a, b: call("where", a, b, a),
    "or": lambda a, b: call("where", a, a, b),
    "xor": lambda a, b: call("not_equal", a, b),
    "not": lambda a: call("equal", a, scalar_like(False, a)),
}
_EXTREMES = {OPS["any"]: "max", OPS["all"]: "min"}


def _single(*ops: Op) -> Callable[[Callable[[Match], Any]], Rule]:
    """`rule`, for nodes whose result is one element."""

    def decorate(function: Callable[[Match], Any]) -> Rule:
        return Rule(
            ops, lambda match: function(match) if match.node.output.type.size == 1 else None
        )

    return decorate


@_single(*_FORMS)
def integer_as_array(match: Match) -> Any:
    (x,), number, (op, side) = match.inputs, match.attrs["scalar"], _FORMS[match.node.op]
    if x.dtype not in (INT32, INT64) or match.node.output.type.dtype not in (x.dtype, BOOL):
        return None
    if not (abs(number) < onp.iinfo(INT32).max and number == int(number)):
        return None
    return op(*[x, scalar_like(int(number), x)][:: -1 if side else 1])


@_single(*_COMPARISONS)
def compare_integers_of_one_width(match: Match) -> Any:
    if {x.dtype for x in match.inputs} != {INT32, INT64}:
        return None
    return match.node.op(*(x.astype(INT64) for x in match.inputs))


@_single(*(OPS[f"{kind}_{name}"] for kind in ("logical", "bitwise") for name in _LOGIC))
def logic_by_choosing(match: Match) -> Any:
    if match.node.output.type.dtype != BOOL:
        return None
    return _LOGIC[match.node.op.name.partition("_")[2]](*(x.astype(BOOL) for x in match.inputs))


@_single(*_EXTREMES)
def truth_as_extreme(match: Match) -> Any:
    (x,) = match.inputs
    if not x.size:
        return None
    extreme = call(_EXTREMES[match.node.op], x.astype(BOOL).astype(UINT8), **match.attrs)
    return extreme.astype(BOOL)


@rule(indexing.gather, indexing.unslice, indexing.scatter)
def position_as_int64(match: Match) -> Any:
    """The dtype that a control step loads."""
    *arrays, position = match.inputs
    if ARRAY not in match.attrs["subscript"] or position.size != 1:
        return None
    if position.dtype in (BOOL, INT64):
        return None
    return match.node.op(*arrays, position.astype(INT64), **match.attrs)


RULES = [
    integer_as_array,
    compare_integers_of_one_width,
    logic_by_choosing,
    truth_as_extreme,
    position_as_int64,
]
