"""Operators that MXNet's `np` writes to its files, where ours uses more general ones.

Those that stand for a whole function of `np` are in `npx/file_forms.py`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.methods import on_axis
from minigluon.core.op import REQUIRED, AnyOp, Op, Rule, Spelling
from minigluon.core.types import Shape, as_tuple, broadcast_shapes
from minigluon.ops.creation import ON_ANY_DEVICE, eye, full, linspace
from minigluon.ops.elementwise import where
from minigluon.ops.random import random_key, standard_normal, standard_uniform
from minigluon.ops.shape import array_split, cut, join, split


def form(name: str, formula: Any, outputs: Any = None, **attrs: Any) -> AnyOp:
    """The composite that files call `_npi_NAME`, with these defaults."""
    spelling = Spelling(f"_npi_{name}", {}, {**ON_ANY_DEVICE, "squeeze_axis": (False,)})
    return Op(f"np_{name}", attrs=attrs, formula=formula, outputs=outputs, mxnet=spelling)


def _number(value: float, dtype: str = "float32") -> Any:
    return full(shape=(), value=value, dtype=dtype)


# A number stands in one of three attributes, and `value_type` says in which.
_KINDS = ("int", "uint", "double")
_ENDS = ("start", "stop")


def _full(shape: Shape, dtype: str, value_type: int, **values: float) -> Any:
    return full(shape=shape, value=values[f"{_KINDS[value_type]}_value"], dtype=dtype)


def _linspace(num: int, endpoint: bool, dtype: str, value_type: int, **ends: float) -> Any:
    start, stop = (_number(ends[f"{end}_{_KINDS[value_type]}"], "float64") for end in _ENDS)
    return linspace(start, stop, num=num, endpoint=endpoint).astype(dtype)


def _repeats(x: ndarray, repeats: Shape, axis: int | None) -> ndarray:
    """A formula may not make an array of positions, so unequal counts go slice by slice."""
    if len(as_tuple(repeats)) == 1:
        return x.repeat(repeats, axis)
    x, axis = on_axis(x, axis)
    if len(repeats) != x.shape[axis]:
        raise ShapeError(f"got {len(repeats)} counts for axis {axis} of shape {x.shape}")
    return join([cut(x, axis, i, i + 1).repeat(n, axis) for i, n in enumerate(repeats)], axis)


def _hsplit(x: ndarray, axis: int, sections: int, indices: Shape) -> Any:
    return split(x, axis=int(x.ndim > 1), sections=sections, indices=indices)


_TYPED = {"dtype": "float32", "value_type": REQUIRED}

form("where_lscalar", lambda test, y, scalar: where(test, y._operand(scalar), y), scalar=REQUIRED)
form("where_rscalar", lambda test, x, scalar: where(test, x, x._operand(scalar)), scalar=REQUIRED)
form(
    "where_scalar2", lambda test, x, y: where(test, _number(x), _number(y)), x=REQUIRED, y=REQUIRED
)
form("repeats", _repeats, repeats=REQUIRED, axis=None)
form("hsplit", _hsplit, split.outputs, **split.attrs)
form("array_split", array_split.formula, array_split.outputs, **array_split.attrs)
form(
    "identity",
    lambda shape, dtype: eye(N=shape[0], M=shape[1], dtype=dtype),
    shape=REQUIRED,
    dtype="float32",
)
form("full", _full, shape=REQUIRED, **_TYPED, **{f"{kind}_value": 0 for kind in _KINDS})
form(
    "linspace",
    _linspace,
    num=REQUIRED,
    endpoint=True,
    **_TYPED,
    **{f"{end}_{kind}": 0 for end in _ENDS for kind in _KINDS},
)


def _pad(x: ndarray, pad_width: Any, mode: str, constant_values: float, reflect_type: str) -> Any:
    widths = pad_width if all(isinstance(pair, tuple) for pair in pad_width) else (pad_width,)
    widths = widths * x.ndim if len(widths) == 1 else widths
    values = ((constant_values,) * 2,) * x.ndim if mode == "constant" else None
    return call("pad", x, widths=widths, mode=mode, values=values, odd=reflect_type == "odd")


np_pad = form(
    "pad", _pad, pad_width=REQUIRED, mode="constant", constant_values=0, reflect_type="even"
)


def _slice_assign(x: ndarray, values: ndarray, begin: Any, end: Any, step: Any) -> Any:
    ranges = itertools.zip_longest(*map(as_tuple, (begin, end, step)))
    return call("scatter", x, values, subscript=tuple(ranges))


slice_assign = Op(
    "slice_assign",
    attrs={"begin": REQUIRED, "end": REQUIRED, "step": ()},
    formula=_slice_assign,
    mxnet=["_slice_assign", "_crop_assign"],
)
Op(
    "slice_assign_scalar",
    attrs={"scalar": 0.0, **slice_assign.attrs},
    formula=lambda x, scalar, **ranges: _slice_assign(x, _number(scalar, x.dtype.name), **ranges),
    mxnet=["_slice_assign_scalar", "_crop_assign_scalar"],
)
Op("identity_like", formula=lambda x, like: x.copy(), mxnet="_identity_with_attr_like_rhs")


constraint_check = Op(
    "constraint_check",
    attrs={"msg": "Constraint violated."},
    formula=lambda holds, msg: call("checked", _number(True, "bool"), holds, message=str(msg)),
    mxnet="_npx_constraint_check",
)


def filled_in(arrays: Sequence[ndarray], **numbers: float | None) -> list[Any]:
    """Parameters, of which each is a number in an attribute or, where that is None, an input."""
    if len(arrays) != list(numbers.values()).count(None):
        raise ArgumentError(f"got {len(arrays)} arrays; expected one for each None in {numbers}")
    given = iter(arrays)
    return [next(given) if number is None else number for number in numbers.values()]


def sampler(name: str, draw: Rule, *roles: str) -> None:
    """An operator for `draw(shape, dtype, *parameters)`.

    A `size` that starts with -2, as that of `normal_n`, goes in front of the parameters' shape.
    """

    def formula(*arrays: ndarray, size: Shape | None, dtype: str, **numbers: Any) -> Any:
        parameters = filled_in(arrays, **{role: numbers[role] for role in roles})
        own = broadcast_shapes(*(x.shape for x in arrays))
        shape = own if size is None else as_tuple(size)
        shape = shape[1:] + own if shape[:1] == (-2,) else shape
        return draw(shape, dtype, *parameters).astype(dtype, copy=False)

    form(name, formula, size=None, dtype="float32", **dict.fromkeys(roles)).pure = False


def _normal(shape: Shape, dtype: str, loc: Any, scale: Any) -> Any:
    return loc + scale * standard_normal(random_key(), shape=shape, dtype=dtype)


def _uniform(shape: Shape, dtype: str, low: Any, high: Any) -> Any:
    return low + (high - low) * standard_uniform(random_key(), shape=shape, dtype=dtype)


sampler("normal", _normal, "loc", "scale")
sampler("uniform", _uniform, "low", "high")
