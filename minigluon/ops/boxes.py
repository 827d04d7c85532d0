"""Bounding boxes: their overlap, their offsets from anchors, and choosing among them.

A box is four numbers on the last axis: (x1, y1, x2, y2) in "corner" format, or
(x, y, width, height) in "center" format.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.types import BOOL, INT64, ArrayType, Data
from minigluon.ops.checks import expect_float, expect_shape
from minigluon.ops.elementwise import exp, log, select
from minigluon.ops.indexing import along_rows
from minigluon.ops.shape import concatenate
from minigluon.ops.sort import top_positions

Pair = tuple[Any, Any]  # of arrays with x and y on the last axis, ours or NumPy's


def corners(boxes: Any, format: str = "corner") -> Pair:
    check_choice("format", format, "corner", "center")
    if boxes.shape[-1:] != (4,):
        raise ShapeError(f"the boxes have shape {boxes.shape}; expected 4 numbers on the last axis")
    first, second = boxes[..., :2], boxes[..., 2:]
    return (first, second) if format == "corner" else (first - second / 2, first + second / 2)


def center_and_size(boxes: ndarray, format: str = "corner") -> Pair:
    low, high = corners(boxes, format)
    return (low + high) / 2, high - low


def _area(low: Any, high: Any) -> Any:
    sides = (high - low).clip(0, None)
    return sides[..., 0] * sides[..., 1]


def overlap(a: Pair, b: Pair) -> Any:
    """Intersection over union of boxes given by `corners`; 0 if both are empty."""
    shared = _area(a[0].clip(b[0], None), a[1].clip(None, b[1]))
    union = _area(*a) + _area(*b) - shared
    return shared / (union + (union == 0))


def _iou(lhs: ndarray, rhs: ndarray, format: str) -> Any:
    spread = lhs.reshape(lhs.shape[:-1] + (1,) * (rhs.ndim - 1) + lhs.shape[-1:])
    return overlap(corners(spread, format), corners(rhs, format))


box_iou = Op("box_iou", attrs={"format": "corner"}, formula=_iou, mxnet="_contrib_box_iou")


# Offsets from anchors


def encoded(boxes: ndarray, anchors: ndarray, wanted: ndarray) -> Any:
    """(shift / anchor's size, log(size / anchor's size)), where `wanted`, and otherwise 0."""
    (center, size), (origin, unit) = center_and_size(boxes), center_and_size(anchors)
    size, unit = select(wanted, size, 1), select(wanted, unit, 1)  # padding has no logarithm
    return concatenate(select(wanted, center - origin, 0) / unit, log(size / unit), dim=-1)


def _encode(
    samples: ndarray,
    matches: ndarray,
    anchors: ndarray,
    refs: ndarray,
    means: ndarray,
    stds: ndarray,
) -> Pair:
    if samples.ndim != 2 or refs.ndim != 3 or refs.shape[0] != samples.shape[0]:
        raise ShapeError(
            f"box_encode: got samples {samples.shape} and refs {refs.shape}; expected "
            "(batch, anchors) and (batch, boxes, 4)"
        )
    expect_shape("box_encode: matches", matches.type, samples.shape)
    expect_shape("box_encode: anchors", anchors.type, (*samples.shape, 4))
    wanted = samples > 0.5
    boxes = along_rows(refs, select(wanted, matches.astype(INT64), 0), 1)
    targets = select(
        wanted[..., None], (encoded(boxes, anchors, wanted[..., None]) - means) / stds, 0
    )
    return targets, mask_of(wanted, targets.dtype.name)


def mask_of(wanted: ndarray, dtype: str) -> ndarray:
    """A 1 or 0 for each of the four numbers of each box."""
    return concatenate(*[wanted[..., None].astype(dtype)] * 4, dim=-1)


def _decode(offsets: ndarray, anchors: ndarray, clip: float, format: str, **stds: float) -> Any:
    if offsets.ndim != 3 or offsets.shape[2] != 4 or anchors.shape[1:] != offsets.shape[1:]:
        raise ShapeError(
            f"got offsets {offsets.shape} and anchors {anchors.shape}; expected "
            "(batch, anchors, 4) and (1, anchors, 4)"
        )
    scaled = concatenate(*(offsets[..., i : i + 1] * stds[f"std{i}"] for i in range(4)), dim=-1)
    origin, unit = center_and_size(anchors, format)
    center = origin + scaled[..., :2] * unit
    half = exp(scaled[..., 2:].clip(None, clip) if clip > 0 else scaled[..., 2:]) * unit / 2
    return concatenate(center - half, center + half, dim=-1)


box_encode = Op[Arrays]("box_encode", formula=_encode, outputs=2, mxnet="_contrib_box_encode")
box_decode = Op(
    "box_decode",
    attrs={**{f"std{i}": 1.0 for i in range(4)}, "clip": -1.0, "format": "center"},
    formula=_decode,
    mxnet="_contrib_box_decode",
)


# Non-maximum suppression

_BOXES_AT_ONCE = 64


def _survivors_type(scores: ArrayType, ids: ArrayType, boxes: ArrayType, **_: Any) -> ArrayType:
    expect_shape("the classes", ids, scores.shape)
    expect_shape("the boxes", boxes, (*scores.shape, 4))
    return scores.with_dtype(BOOL)


def _survivors(
    scores: Data, ids: Data, boxes: Data, limit: float, inclusive: bool, topk: int
) -> Data:
    """Settle a few of the best boxes at a time, by their overlaps with the rest of their class."""
    kept = onp.zeros(scores.shape, BOOL)
    exceeds = onp.greater_equal if inclusive else onp.greater
    for batch in onp.ndindex(scores.shape[:-1]):
        ranked = (-scores[batch]).argsort(kind="stable")[: (~onp.isnan(scores[batch])).sum()]
        ranked = ranked[:topk] if topk > 0 else ranked
        rest = ranked[ids[batch][ranked].argsort(kind="stable")]
        while rest.size:
            kinds, count = ids[batch][rest], min(len(rest), _BOXES_AT_ONCE)
            near = kinds.searchsorted(kinds[count - 1], "right")
            own = onp.asfortranarray(boxes[batch][rest[:near]])  # NumPy is slow along pairs
            shares = overlap(corners(own[:count, None]), corners(own))
            beats = onp.triu(exceeds(shares, limit) & (kinds[:count, None] == kinds[:near]), 1)
            alive = onp.ones(len(rest), BOOL)
            for row in beats.any(1).nonzero()[0]:
                if alive[row]:
                    alive[:near] &= ~beats[row]
            kept[batch][rest[:count]] = alive[:count]
            rest = rest[count:][alive[count:]]
    return kept


# Which of the `topk` best boxes overlap no better survivor of their class by more than `limit`,
# or with `inclusive` by as much. A score of NaN marks a box that takes no part.
survivors = Op(
    "survivors",
    attrs={"limit": REQUIRED, "inclusive": False, "topk": -1},
    infer=_survivors_type,
    compute=_survivors,
    grad=(),
    in_files=False,
)


def best_first(rows: ndarray, scores: ndarray, wanted: ndarray) -> ndarray:
    """The wanted rows in the order of their scores, and then rows of -1."""
    order = top_positions(select(wanted, scores, math.nan), k=scores.shape[-1])
    return along_rows(select(wanted[..., None], rows, -1), order, scores.ndim - 1)


def _nms(
    rows: ndarray,
    overlap_thresh: float,
    valid_thresh: float,
    topk: int,
    coord_start: int,
    score_index: int,
    id_index: int,
    background_id: int,
    force_suppress: bool,
    in_format: str,
    out_format: str,
) -> ndarray:
    check_choice("out_format", out_format, "corner", "center")
    if expect_float("the input of box_nms", rows.type).ndim < 2:
        raise ShapeError(f"box_nms: the input has shape {rows.shape}; expected a row for each box")
    end = coord_start + 4
    if min(coord_start, score_index) < 0 or max(end - 1, score_index, id_index) >= rows.shape[-1]:
        raise ArgumentError(
            f"box_nms: coord_start {coord_start}, score_index {score_index} and id_index "
            f"{id_index} do not all fit rows of {rows.shape[-1]} numbers"
        )
    if topk == 0:  # which switches it off
        return rows.copy()
    scores, boxes = rows[..., score_index], rows[..., coord_start:end]
    valid = scores > valid_thresh
    if id_index >= 0:  # also by default, since -1 marks padding and suppressed boxes
        valid = valid & (rows[..., id_index].astype(INT64) != background_id)
    ids = valid if id_index < 0 or force_suppress else rows[..., id_index].astype(INT64)
    outline = concatenate(*corners(boxes, in_format), dim=-1)
    kept = survivors(select(valid, scores, math.nan), ids, outline, limit=overlap_thresh, topk=topk)
    if in_format != out_format:
        converted = [outline] if out_format == "corner" else center_and_size(boxes)
        rows = concatenate(rows[..., :coord_start], *converted, rows[..., end:], dim=-1)
    return best_first(rows, scores, kept)


box_nms = Op(
    "box_nms",
    attrs={
        "overlap_thresh": 0.5,
        "valid_thresh": 0.0,
        "topk": -1,
        "force_suppress": False,
        "coord_start": 2,
        "score_index": 1,
        "id_index": -1,
        "background_id": -1,
        "in_format": "corner",
        "out_format": "corner",
    },
    formula=_nms,
    mxnet="_contrib_box_nms",
)


# Matching


def greedy_pairs(scores: Data, threshold: float, most: int = -1) -> Pair:
    """Each row's column and each column's row, or -1: the best free pair goes first."""
    columns, rows = onp.full(scores.shape[0], -1), onp.full(scores.shape[1], -1)
    free = onp.where(scores > threshold, scores, -math.inf)
    for _ in range(min(*scores.shape, most if most > 0 else scores.size)):
        row, column = onp.unravel_index(free.argmax(), free.shape)
        if free[row, column] == -math.inf:
            break
        columns[row], rows[column] = column, row
        free[row] = free[:, column] = -math.inf
    return columns, rows


def _matching_types(scores: ArrayType, **_: Any) -> Pair:
    if expect_float("the scores", scores).ndim < 2:
        raise ShapeError(f"the scores have shape {scores.shape}; expected rows and columns")
    *batch, rows, columns = scores.shape
    return scores.with_shape((*batch, rows)), scores.with_shape((*batch, columns))


def _match(scores: Data, is_ascend: bool, threshold: float, topk: int) -> Pair:
    sign = -1 if is_ascend else 1
    columns, rows = onp.empty(scores.shape[:-1]), onp.empty(scores.shape[:-2] + scores.shape[-1:])
    for batch in onp.ndindex(scores.shape[:-2]):
        columns[batch], rows[batch] = greedy_pairs(sign * scores[batch], sign * threshold, topk)
    return columns, rows


bipartite_matching = Op[Arrays](
    "bipartite_matching",
    attrs={"is_ascend": False, "threshold": REQUIRED, "topk": -1},
    infer=_matching_types,
    compute=_match,
    grad=(),
    outputs=2,
    mxnet="_contrib_bipartite_matching",
)
