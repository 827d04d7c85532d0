"""Faster R-CNN's proposals: from a score and a shift for each anchor to regions of interest.

Boxes are (x1, y1, x2, y2) in pixels, with both ends counted.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Arrays, Op
from minigluon.core.types import ArrayType, Data, as_tuple
from minigluon.ops.checks import expect_at_least, expect_float, expect_shape
from minigluon.ops.classic.define import classic

_REJECTED = -1  # the score of a box that is too small, or whose anchor lies in the padding


def _anchors(height: int, width: int, scales: Any, ratios: Any, stride: int) -> Data:
    """Return the boxes of each cell, as (height, width, ratios × scales, 4)."""
    sides = []
    for ratio in as_tuple(ratios):
        wide = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        high = math.floor(wide * ratio + 0.5)
        sides += [(wide * scale, high * scale) for scale in as_tuple(scales)]
    cells = onp.stack(onp.meshgrid(range(width), range(height)), -1)[:, :, None]
    return _around(cells * stride + (stride - 1) / 2, onp.array(sides))


def _around(centres: Data, sides: Data) -> Data:
    return onp.concatenate([centres - (sides - 1) / 2, centres + (sides - 1) / 2], -1)


def _sides(boxes: Data) -> Any:
    return boxes[..., 2:] - boxes[..., :2] + 1


def _shifted(anchors: Data, shifts: Data) -> Data:
    """Move centres by a share of the sides, and multiply the sides by exponentials."""
    sides = _sides(anchors)
    centres = anchors[..., :2] + (sides - 1) / 2 + shifts[..., :2] * sides
    with onp.errstate(over="ignore"):
        return _around(centres, sides * onp.exp(shifts[..., 2:]))


def _survivors(boxes: Data, threshold: float, most: int) -> Data:
    """Return the positions of the first boxes that overlap no earlier survivor too much."""
    areas, left = _sides(boxes).prod(-1), onp.arange(len(boxes))
    kept: list[int] = []
    while left.size and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        low = onp.maximum(boxes[best, :2], boxes[left, :2])
        shared = (onp.minimum(boxes[best, 2:], boxes[left, 2:]) - low + 1).clip(0).prod(-1)
        left = left[~(shared > threshold * (areas[best] + areas[left] - shared))]
    return onp.array(kept)


def _propose(
    probabilities: Data,
    shifts: Data,
    images: Data,
    *,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    threshold: float,
    rpn_min_size: int,
    scales: Any,
    ratios: Any,
    feature_stride: int,
    iou_loss: bool,
) -> tuple[Data, Data]:
    batch, _, height, width = shifts.shape
    anchors = _anchors(height, width, scales, ratios, feature_stride).astype(shifts.dtype)
    rows = onp.empty((batch, rpn_post_nms_top_n, 6), shifts.dtype)
    for number, (high, wide, zoom) in enumerate(images):
        moves = shifts[number].transpose(1, 2, 0).reshape(anchors.shape)
        boxes = anchors + moves if iou_loss else _shifted(anchors, moves)
        boxes = boxes.clip(0, onp.array([wide, high, wide, high]) - 1).reshape(-1, 4)
        scores = probabilities[number, anchors.shape[2] :].transpose(1, 2, 0).copy()
        scores[int(high / feature_stride) :] = scores[:, int(wide / feature_stride) :] = _REJECTED

        least = rpn_min_size * zoom
        is_small = (_sides(boxes) < least).any(-1)
        boxes[is_small] += onp.array([-1, -1, 1, 1]) * least / 2
        scores = onp.where(is_small, _REJECTED, scores.ravel())

        best = onp.argsort(-scores, kind="stable")
        best = best[:rpn_pre_nms_top_n] if rpn_pre_nms_top_n > 0 else best
        kept = best[_survivors(boxes[best], threshold, rpn_post_nms_top_n)]
        kept = onp.resize(kept, rpn_post_nms_top_n)  # too few are repeated
        rows[number] = onp.column_stack([onp.full(len(kept), number), boxes[kept], scores[kept]])
    rois, confidences = onp.split(rows.reshape(-1, 6), [5], 1)
    return rois.copy(), confidences.copy()


def _proposal_types(
    probabilities: ArrayType, shifts: ArrayType, images: ArrayType, **attrs: Any
) -> tuple[ArrayType, ArrayType]:
    for name in ("rpn_post_nms_top_n", "feature_stride"):
        expect_at_least(name, attrs[name], 1)
    anchors = len(as_tuple(attrs["scales"])) * len(as_tuple(attrs["ratios"]))
    if probabilities.ndim != 4 or not probabilities.size or probabilities.shape[1] != 2 * anchors:
        raise ShapeError(
            f"cls_prob has shape {probabilities.shape}; expected NCHW, with two channels for each "
            f"of the {anchors} pairs of a scale and a ratio"
        )
    batch, _, height, width = probabilities.shape
    expect_shape("bbox_pred", shifts, (batch, 4 * anchors, height, width))
    expect_shape("im_info", images, (batch, 3))
    count, rows = batch * attrs["rpn_post_nms_top_n"], expect_float("bbox_pred", shifts)
    return rows.with_shape((count, 5)), rows.with_shape((count, 1))


proposals = Op[Arrays](
    "proposals",
    attrs={
        "rpn_pre_nms_top_n": 6000,
        "rpn_post_nms_top_n": 300,
        "threshold": 0.7,
        "rpn_min_size": 16,
        "scales": (4, 8, 16, 32),
        "ratios": (0.5, 1, 2),
        "feature_stride": 16,
        "iou_loss": False,
    },
    infer=_proposal_types,
    compute=_propose,
    grad=(),
    outputs=2,
)


def _with_scores_if_asked(
    cls_prob: ndarray, bbox_pred: ndarray, im_info: ndarray, output_score: bool, **attrs: Any
) -> Arrays:
    return proposals(cls_prob, bbox_pred, im_info, **attrs)[: 1 + bool(output_score)]


classic(
    ["_contrib_MultiProposal", "_contrib_Proposal"],
    _with_scores_if_asked,
    lambda output_score, **_: 1 + bool(output_score),
    **proposals.attrs,
    output_score=False,
)
