"""The three steps of a single-shot detector: anchors, training targets and detections."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.types import INT64, ArrayType, Data, Shape, as_tuple, floating
from minigluon.ops import boxes
from minigluon.ops.checks import expect_shape
from minigluon.ops.elementwise import select, stop_gradient
from minigluon.ops.indexing import along_rows
from minigluon.ops.shape import concatenate

Numbers = tuple[float, ...]
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _expect_numbers(name: str, values: Any, count: int | None = None, above: float = 0) -> None:
    given = as_tuple(values)
    if not given or len(given) != (count or len(given)) or min(given) <= above:
        raise ArgumentError(f"{name} is {values}; expected {count or 'some'} numbers above {above}")


def _anchors_type(shape: Shape, dtype: str, sizes: Numbers, ratios: Numbers, **attrs: Any) -> Any:
    if len(shape) != 4 or 0 in shape[2:]:
        raise ShapeError(f"the input has shape {shape}; expected NCHW with some pixels")
    _expect_numbers("sizes", sizes)
    _expect_numbers("ratios", ratios)
    for name in ("steps", "offsets"):
        _expect_numbers(name, attrs[name], 2, -math.inf)
    per_pixel = len(as_tuple(sizes)) + len(as_tuple(ratios)) - 1
    return ArrayType((1, shape[2] * shape[3] * per_pixel, 4), onp.dtype(dtype))


def _anchors(
    shape: Shape, sizes: Any, ratios: Any, clip: bool, steps: Numbers, offsets: Numbers, dtype: str
) -> Any:
    (first_size, *_), (first_ratio, *other_ratios) = as_tuple(sizes), as_tuple(ratios)
    kinds = [(size, first_ratio) for size in as_tuple(sizes)]
    size, ratio = onp.array(kinds + [(first_size, ratio) for ratio in other_ratios]).T
    half = onp.stack([size * ratio**0.5 * shape[2] / shape[3], size / ratio**0.5], 1) / 2
    ys, xs = (
        (onp.arange(count) + offset) * (step if step > 0 else 1 / count)
        for count, step, offset in zip(shape[2:], steps, offsets, strict=True)
    )
    centers = onp.stack(onp.meshgrid(xs, ys), -1)[:, :, None]
    anchors = onp.concatenate([centers - half, centers + half], -1).reshape(1, -1, 4)
    return anchors.clip(0, 1) if clip else anchors


_GRID = {"sizes": (1.0,), "ratios": (1.0,), "clip": False, "steps": (-1, -1), "offsets": (0.5, 0.5)}

anchor_grid = Op(
    "anchor_grid",
    attrs={**_GRID, "shape": REQUIRED, "dtype": REQUIRED},
    infer=_anchors_type,
    compute=_anchors,
    in_files=False,
)
multibox_prior = Op(
    "multibox_prior",
    attrs=_GRID,
    formula=lambda x, **attrs: anchor_grid(shape=x.shape, dtype=floating(x.dtype).name, **attrs),
    mxnet="_contrib_MultiBoxPrior",
)


NEGATIVE, IGNORED = -1, -2


def _assign_image(
    anchors: Data,
    labels: Data,
    background: Data,
    overlap_threshold: float,
    negative_mining_ratio: float,
    negative_mining_thresh: float,
    minimum_negative_samples: int,
) -> Any:
    objects = labels[: onp.logical_and.accumulate(labels[:, 0] != -1).sum(), 1:5]
    if not len(objects):
        return IGNORED
    shares = boxes.overlap(boxes.corners(anchors[:, None]), boxes.corners(objects))
    matches, best = boxes.greedy_pairs(shares, 1e-6)[0], shares.max(1)
    if overlap_threshold > 0:
        matches = onp.where((matches < 0) & (best > overlap_threshold), shares.argmax(1), matches)
    if negative_mining_ratio > 0:
        count = max(int((matches >= 0).sum() * negative_mining_ratio), minimum_negative_samples)
        candidates = onp.flatnonzero((matches < 0) & (best < negative_mining_thresh))
        matches[matches < 0] = IGNORED
        matches[candidates[background[candidates].argsort(kind="stable")[:count]]] = NEGATIVE
    return matches


def _assign(anchors: Data, labels: Data, background: Data, **attrs: Any) -> Data:
    matches = onp.empty(background.shape, INT64)
    for image, (objects, chances) in enumerate(zip(labels, background, strict=True)):
        matches[image] = _assign_image(anchors[0], objects, chances, **attrs)
    return matches


_MINING = {
    "overlap_threshold": 0.5,
    "negative_mining_ratio": -1.0,
    "negative_mining_thresh": 0.5,
    "minimum_negative_samples": 0,
}

# Each anchor's object, or NEGATIVE or IGNORED, given how likely it seems to be background.
anchor_matches = Op(
    "anchor_matches",
    attrs=_MINING,
    infer=lambda anchors, labels, background, **_: background.with_dtype(INT64),
    compute=_assign,
    grad=(),
    in_files=False,
)


def _check_classes(classes: ndarray, anchors: ndarray, variances: Numbers) -> tuple[int, int]:
    """The number of images and of anchors."""
    if classes.ndim != 3 or classes.shape[1] < 2:
        raise ShapeError(
            f"the predicted classes have shape {classes.shape}; expected (batch, classes, anchors) "
            "with the background and at least one more class"
        )
    expect_shape("anchor", anchors.type, (1, classes.shape[2], 4))
    _expect_numbers("variances", variances, 4)
    return classes.shape[0], classes.shape[2]


def _targets(
    anchors: ndarray,
    labels: ndarray,
    classes: ndarray,
    ignore_label: float,
    variances: Numbers,
    **attrs: Any,
) -> tuple[ndarray, ...]:
    batch, count = _check_classes(classes, anchors, variances)
    if labels.ndim != 3 or labels.shape[0] != batch or not labels.shape[1] or labels.shape[2] < 5:
        raise ShapeError(f"label has shape {labels.shape}; expected ({batch}, objects, 5)")
    matches = anchor_matches(anchors, labels, call("softmax", classes, axis=1)[:, 0], **attrs)
    positive = matches >= 0
    objects = along_rows(labels.astype(anchors.dtype), select(positive, matches, 0), 1)
    offsets = boxes.encoded(objects[..., 1:5], anchors, positive[..., None])
    scaled = call("stack", *(offsets[..., i] / variances[i] for i in range(4)), axis=-1)
    kinds = select(matches == IGNORED, ignore_label, select(positive, objects[..., 0] + 1, 0))
    flat = (
        x.reshape(batch, 4 * count) for x in (scaled, boxes.mask_of(positive, scaled.dtype.name))
    )
    return tuple(map(stop_gradient, (*flat, kinds)))


multibox_target = Op[Arrays](
    "multibox_target",
    attrs={**_MINING, "ignore_label": -1.0, "variances": VARIANCES},
    formula=_targets,
    outputs=3,
    mxnet="_contrib_MultiBoxTarget",
)


def _detect(
    classes: ndarray,
    offsets: ndarray,
    anchors: ndarray,
    clip: bool,
    threshold: float,
    background_id: int,
    nms_threshold: float,
    force_suppress: bool,
    variances: Numbers,
    nms_topk: int,
) -> ndarray:
    batch, count = _check_classes(classes, anchors, variances)
    expect_shape("loc_pred", offsets.type, (batch, 4 * count))
    if not 0 <= background_id < classes.shape[1]:
        raise ArgumentError(f"background_id is {background_id}; got {classes.shape[1]} classes")
    objects = concatenate(classes[:, :background_id], classes[:, background_id + 1 :], dim=1)
    scores, ids = objects.max(1), objects.argmax(1)
    stds = {f"std{index}": variance for index, variance in enumerate(variances)}
    found = boxes.box_decode(offsets.reshape(batch, count, 4), anchors, format="corner", **stds)
    found = found.clip(0, 1) if clip else found
    valid, suppresses = scores >= threshold, 0 < nms_threshold <= 1
    if suppresses:
        rivals, options = (
            valid if force_suppress else ids,
            {"limit": nms_threshold, "topk": nms_topk},
        )
        kept = boxes.survivors(
            select(valid, scores, math.nan), rivals, found, inclusive=True, **options
        )
        ids = select(kept, ids, -1)
    rows = concatenate(ids[..., None].astype(scores.dtype), scores[..., None], found, dim=-1)
    return stop_gradient(boxes.best_first(rows, scores * suppresses, valid))


multibox_detection = Op(
    "multibox_detection",
    attrs={
        "clip": True,
        "threshold": 0.01,
        "background_id": 0,
        "variances": VARIANCES,
        "nms_threshold": 0.5,
        "force_suppress": False,
        "nms_topk": -1,
    },
    formula=_detect,
    mxnet="_contrib_MultiBoxDetection",
)
