"""The rules and lowerings that give sorting, detection, CTC, resizing and checks their kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as onp

from minigluon.backends.cpu.kernels.elementwise import plan_clearing
from minigluon.backends.cpu.kernels.irregular import ctc, detection, regions, resampling, sorting
from minigluon.backends.cpu.kernels.irregular.kernel import plan_python
from minigluon.backends.cpu.kernels.kernel import REPEAT_FLAG, Call, RefusalKernel
from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.primitives import repeat_unless
from minigluon.compiler.lowering import Lowering
from minigluon.compiler.primitives import bits_of, internal_op, required
from minigluon.compiler.view import View
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Arrays, Op
from minigluon.core.sizes import max_size, min_size, same
from minigluon.core.types import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT32,
    UINT64,
    ArrayType,
    Data,
    DType,
    ceil_div,
)
from minigluon.graph.ir import Node
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import (
    activation,
    boxes,
    ctc as ctc_ops,
    distributions,
    indexing,
    multibox,
    roi,
    sort,
)
from minigluon.ops.creation import full
from minigluon.ops.elementwise import exp, isnan, select
from minigluon.ops.image import filters
from minigluon.ops.reduction import cumprod
from minigluon.ops.shape import move_axis

_Lowering = Lowering[Target, Call]
_FLOATS = FLOAT32, FLOAT64
_MOST_TASKS = 8  # of a kernel that needs memory for each
_CHANNELS_LAST = 0, 2, 3, 1

LOWERINGS: dict[AnyOp, Callable[[_Lowering, Node], None]] = {}


def _lowers(*ops: AnyOp) -> Callable[[Callable[[_Lowering, Node], None]], None]:
    return lambda function: LOWERINGS.update(dict.fromkeys(ops, function))


def _has_elements(node: Node) -> bool:
    return all(value.type.size for value in (*node.inputs, *node.outputs))


def _is_in_floats(node: Node, count: int) -> bool:
    """Whether no array is empty, and the first inputs have one dtype that kernels compute in."""
    dtypes = {value.type.dtype for value in node.inputs[:count]}
    return _has_elements(node) and len(dtypes) == 1 and dtypes.pop() in _FLOATS


def _new(dtype: DType, *shape: int) -> View:
    return View.allocate(ArrayType(shape, dtype))


def _dense_arrays(lowering: _Lowering, node: Node) -> list[View]:
    """A node's inputs and then its outputs, all row-major."""
    lowering.views |= {value: View.allocate(value.type) for value in node.outputs}
    return [lowering.laid_out(lowering.views[x]) for x in (*node.inputs, *node.outputs)]


def _reshaped(view: View, *shape: int) -> View:
    return replace(_new(view.dtype, *shape), buffer=view.buffer, offset=view.offset)


# Sorting

smallest = internal_op(
    "smallest",
    attrs=required("k"),
    infer=lambda keys, k: ArrayType((*keys.shape[:-1], k), INT64),
    compute=lambda keys, k: keys.argsort(kind="stable")[..., :k],
)


def _keys(x: ndarray) -> ndarray:
    """Integers that sort as `x` does, with NaN last."""
    if x.dtype.kind != "f":
        keys = x.astype(INT32 if onp.can_cast(x.dtype, INT32) else INT64, copy=False)
        return keys ^ -(2**63) if x.dtype == UINT64 else keys
    bits = bits_of(x.astype(onp.promote_types(x.dtype, FLOAT32), copy=False))
    largest = onp.iinfo(bits.dtype).max
    return select(isnan(x), largest, select(bits < 0, -(bits & largest), bits))


@rule(sort.argsort, sort.top_positions)
def rank_by_keys(match: Match) -> ndarray | None:
    (x,), attrs, axis = match.inputs, match.attrs, match.attrs["axis"]
    if not _has_elements(match.node):
        return None
    if match.node.op is sort.argsort:
        keys = ~_keys(x) if attrs["descending"] else _keys(x)
    else:
        keys = _keys(x) if attrs["is_ascend"] else _keys(-x) if x.dtype.kind == "f" else ~_keys(x)
    count = match.node.output.type.shape[axis]
    if same(count, 1):
        return keys.argmin(axis, keepdims=True)
    return move_axis(smallest(move_axis(keys, axis, -1), k=count), -1, axis)


@rule(sort.sort)
def sort_by_positions(match: Match) -> ndarray:
    (x,) = match.inputs
    return indexing.take_along_axis(x, sort.argsort(x, **match.attrs), axis=match.attrs["axis"])


@_lowers(smallest)
def _lower_smallest(lowering: _Lowering, node: Node) -> None:
    keys, result = _dense_arrays(lowering, node)
    count, length, wanted = math.prod(keys.shape[:-1]), keys.shape[-1], result.shape[-1]
    tasks, room = min_size(count, _MOST_TASKS), min_size(length, 2 * wanted + 8)
    arrays = [_reshaped(keys, count, length), _reshaped(result, count, wanted)]
    places = INT32 if length < 2**31 else INT64
    arrays += [_new(keys.dtype, tasks, 2, room), _new(places, tasks, 2, room)]
    arrays += [_new(places, tasks, 1 << sorting.DIGIT_BITS)]
    work = keys.size + 30 * result.size
    lowering.steps.append(plan_python(sorting.smallest, arrays, (), tasks, work))


# Detection


def _given_order(op: AnyOp) -> Op:
    """The same operator with one more input, which says in what order to take its items."""
    infer, compute = op.infer, op.compute
    assert infer is not None and compute is not None
    return internal_op(
        f"{op.name}_in_order",
        attrs=op.attrs,
        infer=lambda *inputs, **attrs: infer(*inputs[:-1], **attrs),
        compute=lambda *inputs, **attrs: compute(*inputs[:-1], **attrs),
    )


_survivors, _anchor_matches = _given_order(boxes.survivors), _given_order(multibox.anchor_matches)


@rule(boxes.survivors)
def suppress_in_order(match: Match) -> ndarray | None:
    scores, ids, corners = match.inputs
    if not _is_in_floats(match.node, 1) or corners.dtype != scores.dtype:
        return None
    order = sort.top_positions(scores, k=scores.shape[-1])
    return _survivors(scores, ids.astype(INT64, copy=False), corners, order, **match.attrs)


@_lowers(_survivors)
def _lower_survivors(lowering: _Lowering, node: Node) -> None:
    given, attrs = _dense_arrays(lowering, node), node.attrs
    *batch, count = given[0].shape
    images, dtype = math.prod(batch), given[0].dtype
    arrays = [_reshaped(view, images, *view.shape[len(batch) :]) for view in given]
    arrays += [_new(dtype, images, 4, count), _new(INT64, images, count)]
    limit = dtype.type(attrs["limit"])
    limit = onp.nextafter(limit, dtype.type(-math.inf)) if attrs["inclusive"] else limit
    numbers, work = (float(limit), attrs["topk"]), images * count * count // 8
    lowering.steps.append(plan_python(detection.suppress, arrays, numbers, images, work))


@rule(multibox.anchor_matches)
def match_in_order(match: Match) -> ndarray | None:
    if not _is_in_floats(match.node, 2):
        return None
    return _anchor_matches(*match.inputs, sort.argsort(match.inputs[2]), **match.attrs)


@_lowers(_anchor_matches)
def _lower_anchor_matches(lowering: _Lowering, node: Node) -> None:
    (anchors, labels, _, order, result), attrs = _dense_arrays(lowering, node), node.attrs
    (images, count), rounded = result.shape, anchors.dtype.type
    shares = _new(anchors.dtype, images, labels.shape[1] + 1, count)
    arrays = anchors, labels, order, result, shares, _new(INT64, images, count)
    numbers = (
        float(rounded(attrs["overlap_threshold"])),
        float(attrs["negative_mining_ratio"]),
        float(rounded(attrs["negative_mining_thresh"])),
        attrs["minimum_negative_samples"],
    )
    lowering.steps.append(plan_python(detection.match, arrays, numbers, images, 8 * shares.size))


@_lowers(roi.roi_align, roi.roi_spread, roi.roi_winners)
def _lower_regions(lowering: _Lowering, node: Node) -> None:
    if not _is_in_floats(node, 2):
        lowering.add_fallback(node)
        return
    (source, rois), attrs = lowering.inputs(node), node.attrs
    source, rois = lowering.laid_out(source.transposed(_CHANNELS_LAST)), lowering.laid_out(rois)
    lowering.views[node.output] = View.allocate(node.output.type, _CHANNELS_LAST)
    result, scale = lowering.views[node.output].transposed(_CHANNELS_LAST), attrs["spatial_scale"]
    spreads = node.op is roi.roi_spread
    images, cells = (result, source) if spreads else (source, result)
    if node.op is roi.roi_winners:
        arrays = images, rois, cells, _new(images.dtype, rois.shape[0], images.shape[3])
        call = plan_python(regions.pool, arrays, [float(scale)], rois.shape[0], 4 * cells.size)
    else:
        tasks = min_size((images if spreads else rois).shape[0], _MOST_TASKS)
        arrays = images, rois, cells, _new(images.dtype, tasks, 2, max_size(*images.shape[1:3]))
        numbers = float(scale), attrs["sample_ratio"], attrs["aligned"], spreads
        call = plan_python(regions.align, arrays, numbers, tasks, 2 * cells.size)
        lowering.steps.append(plan_clearing(result))
    lowering.steps.append(call)


# CTC


def _alignments(log_p: Data, *others: Data, blank: int, with_shares: bool) -> tuple[Data, Data]:
    side = "last" if blank else "first"
    attrs: Any = {"use_data_lengths": True, "use_label_lengths": True, "blank_label": side}
    losses, shares = ctc_ops.losses_and_shares(log_p, *others, **attrs)
    return losses, shares[: None if with_shares else 0]


# From log-probabilities, labels and both lengths: the losses, and perhaps each frame's classes.
ctc_alignments = Op[Arrays](
    "ctc_alignments",
    attrs=required("blank", "with_shares"),
    infer=lambda log_p, *others, blank, with_shares: (
        log_p.with_shape(log_p.shape[1:2]),
        log_p if with_shares else log_p.with_shape((0, *log_p.shape[1:])),
    ),
    compute=_alignments,
    outputs=2,
    in_files=False,
)


@rule(ctc_ops.ctc_loss, ctc_ops.ctc_slopes)
def align_log_softmax(match: Match) -> ndarray | None:
    (x, labels, *lengths), attrs = match.inputs, match.attrs
    if not _is_in_floats(match.node, 1) or x.shape[2] < 2:
        return None
    blank, padding = (0, 0) if attrs["blank_label"] == "first" else (x.shape[2] - 1, -1)
    labels = math.trunc(labels) if labels.dtype.kind == "f" else labels
    frames = lengths[0] if attrs["use_data_lengths"] else full(shape=x.shape[1:2], value=x.shape[0])
    sizes = lengths[-1] if attrs["use_label_lengths"] else cumprod(labels != padding, axis=1).sum(1)
    log_p, with_shares = activation.log_softmax(x, axis=2), match.node.op is ctc_ops.ctc_slopes
    others = (each.astype(FLOAT64) for each in (labels, frames, sizes))
    losses, shares = ctc_alignments(log_p, *others, blank=blank, with_shares=with_shares)
    if not with_shares:
        return losses
    return select(shares.max(2, keepdims=True) > 0, exp(log_p) - shares, 0)


@_lowers(ctc_alignments)
def _lower_alignments(lowering: _Lowering, node: Node) -> None:
    arrays = _dense_arrays(lowering, node)
    (time, batch, _), slots = arrays[0].shape, 2 * arrays[1].shape[1] + 1
    lowering.steps += [plan_clearing(arrays[-1])] * node.attrs["with_shares"]
    arrays += [_new(INT64, batch, slots), _new(FLOAT64, batch, time + 3, slots)]
    work = 50 * arrays[-1].size
    lowering.steps.append(plan_python(ctc.align, arrays, [node.attrs["blank"]], batch, work))


# Resizing


@_lowers(filters.resample)
def _lower_resample(lowering: _Lowering, node: Node) -> None:
    dtype, interp = node.output.type.dtype, node.attrs["interp"]
    if not _has_elements(node) or dtype not in (*_FLOATS, UINT8):
        lowering.add_fallback(node)
        return
    source, box, result = _dense_arrays(lowering, node)
    (high, wide, channels), (height, width) = source.shape[-3:], result.shape[-3:-1]
    count, exact = math.prod(source.shape[:-3]), onp.promote_types(dtype, FLOAT32)
    tasks = min_size(_MOST_TASKS, ceil_div(count * height, 128))
    taps = max_size(8, ceil_div(high, height) + 2, ceil_div(wide, width) + 2)
    arrays = (
        _reshaped(source, count, high, wide * channels),
        box,
        _reshaped(result, count, height, width * channels),
        _new(exact, tasks, 2, max_size(wide, width) * channels),
        *(_new(each, tasks, width + 1, taps) for each in (UINT32, exact)),
    )
    numbers = channels, interp, 255 * (dtype == UINT8)
    lowering.steps.append(plan_python(resampling.resample, arrays, numbers, tasks, 3 * result.size))


# Checks of a distribution's parameters

_checked = replace(distributions.checked, name="checked_once", in_files=False, grad=None)


@rule(distributions.checked)
def check_once(match: Match) -> ndarray:
    x, holds = match.inputs
    return _checked(x, holds.all(), **match.attrs)


@_lowers(_checked, repeat_unless)
def _lower_check(lowering: _Lowering, node: Node) -> None:
    lowering.views[node.output], holds = lowering.inputs(node)
    lowering.steps.append(Call(RefusalKernel(), [holds, REPEAT_FLAG], (), 1, 0))


RULES = [
    check_once,
    rank_by_keys,
    sort_by_positions,
    suppress_in_order,
    match_in_order,
    align_log_softmax,
]
