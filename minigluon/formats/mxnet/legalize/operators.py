"""Rewriting operators that MXNet lacks into ones that it has, so that it can open our files.

No rule may change what the graph computes here, its gradients or the sizes that it serves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.op import AnyOp, Trait
from minigluon.core.registry import OPS
from minigluon.core.subscripts import ARRAY, ELLIPSIS, Subscript
from minigluon.core.types import BOOL, FLOAT32, INT64, as_tuple, normalize_axes, normalize_axis
from minigluon.formats.mxnet.legalize import control_flow
from minigluon.formats.mxnet.operators import constraint_check, np_pad, slice_assign
from minigluon.graph.ir import Graph, as_dimension
from minigluon.graph.rewrite import Match, Rule, rewrite
from minigluon.graph.tracer import Trace
from minigluon.ops import classic  # noqa: F401 (registers the operators of 1.x)
from minigluon.ops.creation import arange, full, full_like
from minigluon.ops.elementwise import cast, where
from minigluon.ops.indexing import argwhere, gather, gather_nd, index_update, slice_
from minigluon.ops.norms import NUMBERED
from minigluon.ops.random import random_key
from minigluon.ops.regions import slice_ranges
from minigluon.ops.shape import expand_dims, reshape_like, squeeze, stack

_RULES: list[Rule] = []


def _rule(names: str, *ops: AnyOp) -> Callable[[Callable[[Match], Any]], None]:
    """Decorator that lists a rule for the operators of these names, and for `ops`."""
    named = [OPS[name] for name in names.split()]
    return lambda function: _RULES.append(Rule((*named, *ops), function))


# Subscripts


_ALL = (None, None, None)


def _with_axes(x: ndarray, ndim: int) -> ndarray:
    """With axes of size one in front, as broadcasting adds them."""
    for _ in range(ndim - x.ndim):
        x = expand_dims(x, axis=0)
    return x


def _broadcast_against(x: ndarray, *others: ndarray) -> ndarray:
    """It names no sizes, so that it holds for all of them in MXNet too."""
    for other in others:
        x = where(full_like(other, fill_value=1, dtype="bool"), x, x)
    return x


def _is(item: Any, word: str) -> bool:
    return isinstance(item, str) and item == word  # comparing a size would pin it


def _picks(item: Any) -> bool:
    """It is an integer, or stands for an array of them."""
    return not (item is None or isinstance(item, tuple) or _is(item, ELLIPSIS))


def _spelled_out(subscript: Subscript, ndim: int) -> list[Any]:
    """Without the ellipsis."""
    skipped = ndim - sum(item is not None and not _is(item, ELLIPSIS) for item in subscript)
    return [i for item in subscript for i in ([_ALL] * skipped if _is(item, ELLIPSIS) else [item])]


def _ranges(items: Sequence[Any]) -> dict[str, Any]:
    indices = [item for item in items if item is not None] or [_ALL]
    ranges = [i if isinstance(i, tuple) else (i, None if i == -1 else i + 1, None) for i in indices]
    return dict(zip(("begin", "end", "step"), zip(*ranges, strict=True), strict=True))


@_rule("slice")
def index_by_ranges(match: Match) -> Any:
    """MXNet's `slice` keeps every axis; those that an integer removes or None adds come after."""
    (x,) = match.inputs
    items = _spelled_out(match.attrs["subscript"], x.ndim)
    indices = [item for item in items if item is not None]
    x = slice_ranges(x, **_ranges(items)) if indices else x
    removed = tuple(axis for axis, item in enumerate(indices) if not isinstance(item, tuple))
    x = squeeze(x, axis=removed) if removed else x
    for axis, item in enumerate(i for i in items if i is None or isinstance(i, tuple)):
        x = expand_dims(x, axis=axis) if item is None else x
    return x


@_rule("gather")
def index_by_coordinates(match: Match) -> Any:
    """`gather_nd` picks along the first axes, so those with positions go to the front.

    As in NumPy, the picks take their place if they stood side by side, and otherwise stay there.
    """
    (x, *positions), subscript = match.inputs, match.attrs["subscript"]
    items, given = _spelled_out(subscript, x.ndim), iter(positions)
    picked = [axis for axis, item in enumerate(items) if _picks(item)]
    columns = [
        next(given).astype(INT64, copy=False)
        if _is(items[axis], ARRAY)
        else full(shape=(), value=items[axis], dtype="int64")
        for axis in picked
    ]
    columns = [_broadcast_against(c, *(p for p in positions if p is not c)) for c in columns]
    x = slice_(x, subscript=tuple(_ALL if i in picked else item for i, item in enumerate(items)))
    x = x.transpose(*picked, *(axis for axis in range(x.ndim) if axis not in picked))
    count = columns[0].ndim
    y: ndarray = gather_nd(x, stack(*(_with_axes(column, 1) for column in columns)))
    y = y if count else squeeze(y, axis=0)
    places = [place for place, item in enumerate(subscript) if _picks(item)]
    if places[-1] - places[0] >= len(places) or not picked[0]:
        return y
    end = count + picked[0]
    return y.transpose(*range(count, end), *range(count), *range(end, y.ndim))


@_rule("masked")
def index_by_a_mask(match: Match) -> Any:
    x, *masks = match.inputs
    if len(match.attrs["subscript"]) != 1 or len(masks) != 1 or not masks[0].ndim:
        return None
    return gather_nd(x, argwhere(masks[0]).transpose())


@_rule("scatter")
def assign_to_ranges(match: Match) -> Any:
    x, values, *positions = match.inputs
    subscript = match.attrs["subscript"]
    if positions or not x.ndim:
        return None
    ranges = _ranges(_spelled_out(subscript, x.ndim))
    values = _broadcast_against(values.astype(x.dtype, copy=False), slice_(x, subscript=subscript))
    return slice_assign(x, reshape_like(values, slice_ranges(x, **ranges)), **ranges)


@_rule("scatter")
def assign_to_positions(match: Match) -> Any:
    """By the flat number of each element that the subscript picks."""
    x, values, *positions = match.inputs
    if not positions or any(each.dtype == BOOL for each in positions):
        return None
    numbers = reshape_like(arange(stop=x.size, dtype="int64"), x)
    numbers = gather(numbers, *positions, **match.attrs)
    values = _broadcast_against(values.astype(x.dtype, copy=False), numbers)
    return reshape_like(index_update(x.reshape(-1), numbers.reshape(1, -1), values.reshape(-1)), x)


@_rule("scatter")
def assign_under_a_mask(match: Match) -> Any:
    x, values, *masks = match.inputs
    if len(match.attrs["subscript"]) != 1 or [m.dtype for m in masks] != [BOOL] or values.ndim:
        return None
    mask = masks[0][(..., *[None] * (x.ndim - masks[0].ndim))]
    return where(mask, values.astype(x.dtype, copy=False), x)


# Other operators


@_rule("sort argsort")
def order_classically(match: Match) -> Any:
    name, attrs = match.node.op.name, match.attrs
    typed = {"dtype": match.node.output.type.dtype.name} if name == "argsort" else {}
    ascending = not attrs["descending"]
    return call(f"classic_{name}", *match.inputs, axis=attrs["axis"], is_ascend=ascending, **typed)


@_rule("repeat")
def repeat_classically(match: Match) -> Any:
    return call("classic_repeat", *match.inputs, **match.attrs)


@_rule("broadcast_with")
def broadcast_by_selecting(match: Match) -> Any:
    return _broadcast_against(*match.inputs)


@_rule("extent")
def measure_by_broadcasting(match: Match) -> Any:
    pairs = zip(match.inputs, match.attrs["event_dims"], strict=True)
    batches = [x.any(range(x.ndim - dims, x.ndim)) if dims else x for x, dims in pairs]
    return _broadcast_against(
        call("full", shape=match.attrs["shape"], value=0, dtype="bool"), *batches
    )


@_rule("array_split")
def split_by_slices(match: Match) -> Any:
    """The first `rest` parts get one more than the others."""
    (x,), count = match.inputs, match.attrs["sections"]
    axis = normalize_axis(match.attrs["axis"], x.ndim)
    size, rest = x.shape[axis] // count, x.shape[axis] % count
    longer = [sum((rest - 1 - part + count) // count for part in range(n)) for n in range(count)]
    starts = tuple(size * part + extra for part, extra in enumerate(longer))
    return call("split", x, axis=axis, indices=starts)


@_rule("unpack")
def unpack_by_slices(match: Match) -> Any:
    (x,), shapes = match.inputs, match.node.attrs["shapes"]
    rows = tuple((match.node.inputs[0], axis) for axis in range(1, x.ndim))
    if rows and all(tuple(map(as_dimension, shape)) == rows for shape in shapes):
        return call("slice_channel", x, num_outputs=len(shapes), axis=0, squeeze_axis=True)
    assert match.node.op.formula is not None
    return match.node.op.formula(x, **match.attrs)


@_rule("full")
def take_sizes_from_their_arrays(match: Match) -> Any:
    """So that a recurrent layer's first state, say, follows the batch size in MXNet too."""
    found = enumerate(map(as_dimension, as_tuple(match.node.attrs["shape"])))
    sources = {axis: source for axis, source in found if source}
    if not sources or match.node.output.type.dtype.kind != "f":
        return None
    shape = tuple(1 if axis in sources else n for axis, n in enumerate(match.attrs["shape"]))
    y = match.node.op(**match.attrs | {"shape": shape})
    for axis, (value, its_axis) in sources.items():
        like = match.arrays[value].astype(y.dtype, copy=False)
        y = call("broadcast_like", y, like, lhs_axes=(axis,), rhs_axes=(its_axis,))
    return y


@_rule("checked")
def check_apart(match: Match) -> Any:
    x, holds = match.inputs
    return call("where", constraint_check(holds, msg=match.attrs["message"]), x, x)


@_rule("pad")
def pad_as_numpy_does(match: Match) -> Any:
    (x,), attrs = match.inputs, match.attrs
    values = {value for pair in attrs["values"] or [(0,)] for value in pair}
    if attrs["mode"] != "constant" or len(values) != 1:
        return None
    return np_pad(x, pad_width=attrs["widths"], constant_values=values.pop())


@_rule("pad")
def pad_by_mirroring(match: Match) -> Any:
    """MXNet mirrors once, so the margins must be narrower than the array in any case."""
    (x,), attrs = match.inputs, match.attrs
    widths = zip(attrs["widths"], x.type.shape, strict=True)
    narrow = all(type(width) is int and width < size for pair, size in widths for width in pair)
    if attrs["mode"] not in ("reflect", "symmetric", "edge") or attrs["odd"] or not narrow:
        return None
    return np_pad(x, pad_width=attrs["widths"], mode=attrs["mode"])


@_rule("pad_sides")
def pad_as_an_image(match: Match) -> Any:
    """MXNet pads only the axes after the second, of four or five."""
    (x,), attrs = match.inputs, match.attrs
    if x.ndim != 3:
        return None
    wider = attrs | {"pad_width": (*as_tuple(attrs["pad_width"]), 0, 0)}
    return match.node.op(x[..., None], **wider).squeeze(3)


@_rule("vector_norm")
def norm_classically(match: Match) -> Any:
    (x,), order = match.inputs, match.attrs["ord"]
    axes = normalize_axes(match.attrs["axis"], x.ndim)
    if order not in (1, 2) or x.dtype.kind != "f" or not axes:
        return None
    y = call("entrywise_norm", x, ord=int(order), axis=axes, keepdims=True)
    return y if match.attrs["keepdims"] else y.squeeze(axes)


@_rule("masked_softmax masked_log_softmax")
def give_the_mask_all_axes(match: Match) -> Any:
    x, mask = match.inputs
    return match.node.op(x, _with_axes(mask, x.ndim), **match.attrs) if mask.ndim < x.ndim else None


@_rule("broadcast_like")
def give_the_source_all_axes(match: Match) -> Any:
    x, like = match.inputs
    whole = match.attrs["lhs_axes"] is None and x.ndim < like.ndim
    return match.node.op(_with_axes(x, like.ndim), like) if whole else None


@_rule("softmax_of_prefixes")
def count_in_integers(match: Match) -> Any:
    x, lengths = match.inputs
    is_float = lengths.dtype.kind == "f"
    return match.node.op(x, lengths.astype("int32"), **match.attrs) if is_float else None


@_rule("sequence_reverse sequence_last")
def put_time_first(match: Match) -> Any:
    (x, *lengths), op = match.inputs, match.node.op
    if match.attrs["axis"] != 1:
        return None
    y = op(x.swapaxes(0, 1), *lengths, **match.attrs | {"axis": 0})
    return y.swapaxes(0, 1) if y.ndim == x.ndim else y


@_rule(
    "std var linalg_norm inv det slogdet solve",
    *(op for op in OPS.values() if Trait.POINTWISE in op.traits and op not in (cast, where)),
)
def compute_as_floats(match: Match) -> Any:
    """For integers and booleans, MXNet would give another kind of float, or round the result."""
    if match.node.output.type.dtype != FLOAT32 or any(x.dtype.kind == "f" for x in match.inputs):
        return None
    return match.node.op(*(x.astype(FLOAT32) for x in match.inputs), **match.attrs)


@_rule("maximum minimum matmul dot stack concatenate")
def promote_beforehand(match: Match) -> Any:
    """MXNet wants these operands in one dtype."""
    dtype = match.node.output.type.dtype
    if len({x.dtype for x in match.inputs}) == 1:
        return None
    return match.node.op(*(x.astype(dtype, copy=False) for x in match.inputs), **match.attrs)


@_rule(
    "absolute maximum minimum fmax fmin one_hot pick topk classic_sort classic_argsort trace"
    " transpose swapaxes moveaxis flip roll rot90 tril triu diag diagonal slice_assign"
    " split hstack vstack dstack column_stack sequence_mask sequence_last sequence_reverse"
    " equal_scalar not_equal_scalar less_scalar less_equal_scalar greater_scalar"
    " greater_equal_scalar"
)
def take_booleans_as_integers(match: Match) -> Any:
    """MXNet refuses booleans here. In a comparison, it makes one of the number."""
    if all(x.dtype != BOOL for x in match.inputs):
        return None
    op, inputs = match.node.op, (x.astype("int32") if x.dtype == BOOL else x for x in match.inputs)
    results = zip(op.results(op(*inputs, **match.attrs)), match.node.outputs, strict=True)
    return op.bare([y.astype(value.type.dtype, copy=False) for y, value in results])


@_rule("linalg_norm")
def take_infinite_norms_apart(match: Match) -> Any:
    """MXNet's operator leaves them to its Python function."""
    (x,), attrs = match.inputs, match.attrs
    if attrs["flag"] != NUMBERED or not math.isinf(attrs["ord"]) or not x.type.size:
        return None
    dtype = match.node.output.type.dtype
    axes, y = normalize_axes(attrs["axis"], x.ndim), abs(x.astype(dtype, copy=False))
    if axes[1:]:
        y = y.sum(axes[1], keepdims=True)
    y = (y.max if attrs["ord"] > 0 else y.min)(axes[0], keepdims=True)
    return y if attrs["keepdims"] else y.squeeze(axes)


@_rule("where")
def select_in_one_dtype(match: Match) -> Any:
    (test, *sides), dtype = match.inputs, match.node.output.type.dtype
    if all(side.dtype == dtype for side in sides):
        return None
    return match.node.op(test, *(side.astype(dtype, copy=False) for side in sides))


@_rule("standard_normal standard_uniform")
def draw_without_a_key(match: Match) -> Any:
    """MXNet's samplers take the next key themselves."""
    nodes, (key,) = match.trace.nodes, match.inputs
    if not match.source(0, random_key) or match.trace.value_of(key) not in nodes[-1].outputs:
        return None
    nodes.pop()
    name = match.node.op.name.replace("standard", "np")
    return call(name, size=match.attrs["shape"], dtype=match.attrs["dtype"], **_UNIT[name])


_UNIT = {"np_normal": {"loc": 0, "scale": 1}, "np_uniform": {"low": 0, "high": 1}}


def _inline_if_that_helps(match: Match) -> Any:
    """A composite of ours becomes its formula, if that pins no size and MXNet has all its parts."""
    node, scratch = match.node, Trace(exportable=True)
    if node.bodies or len([*node.reads()]) > len(node.inputs):
        return None
    assert node.op.formula is not None
    with scratch.plain():
        inputs = [scratch.input(value.type) for value in node.inputs]
        parts = scratch.graph(node.op.results(node.op.formula(*inputs, **node.attrs)))
    if parts.guards or any(not (each.op.in_files and each.op.pure) for each in parts.nodes):
        return None
    parts = legalize(parts)
    if parts.guards or not all(each.op.spellings for each in parts.nodes):
        return None
    return node.op.formula(*match.inputs, **node.attrs)


def legalize(graph: Graph) -> Graph:
    own = tuple(
        op for op in OPS.values() if op.pure and not (op.mxnet or op.infer or op.in_training)
    )
    rules = [*_RULES, *control_flow.rules(legalize), Rule(own, _inline_if_that_helps)]
    return rewrite(graph, rules, exportable=True)
