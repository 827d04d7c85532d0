"""Bounding boxes in NumPy: rows of (x1, y1, x2, y2) in pixels, and any further columns.

Sizes are (width, height), and a crop is (left, top, width, height).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.errors import ShapeError
from minigluon.core.types import Data

__all__ = [
    "bbox_clip_xyxy",
    "bbox_crop",
    "bbox_flip",
    "bbox_iou",
    "bbox_random_crop_with_constraints",
    "bbox_resize",
    "bbox_translate",
    "bbox_xywh_to_xyxy",
    "bbox_xyxy_to_xywh",
]

Constraints = Sequence[tuple[float | None, float | None]] | None
_SSD_CONSTRAINTS = (*((least, None) for least in (0.1, 0.3, 0.5, 0.7, 0.9)), (None, 1))


def _copied(bbox: Any) -> Data:
    boxes = onp.array(bbox)
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        raise ShapeError(f"the boxes have shape {boxes.shape}; expected rows of (x1, y1, x2, y2)")
    return boxes


def bbox_translate(bbox: Any, x_offset: float = 0, y_offset: float = 0) -> Data:
    """The boxes, moved."""
    boxes = _copied(bbox)
    boxes[:, :4] = boxes[:, :4] + [x_offset, y_offset] * 2
    return boxes


def bbox_crop(bbox: Any, crop_box: Any = None, allow_outside_center: bool = True) -> Data:
    """The parts of the boxes in a crop, measured from its corner. A None in it sets no limit."""
    boxes = _copied(bbox)
    if crop_box is None or all(value is None for value in crop_box):
        return boxes
    left, top, width, height = crop_box
    boxes = bbox_translate(boxes, -(left or 0), -(top or 0))
    size, centres = [width or math.inf, height or math.inf], (boxes[:, :2] + boxes[:, 2:4]) / 2
    is_kept = ((centres >= 0) & (centres < size)).all(1) | allow_outside_center
    boxes[:, :4] = boxes[:, :4].clip(0, size * 2)
    return boxes.compress(is_kept & (boxes[:, :2] < boxes[:, 2:4]).all(1), 0)


def bbox_flip(bbox: Any, size: Any, flip_x: bool = False, flip_y: bool = False) -> Data:
    """The boxes of the mirrored image."""
    boxes = _copied(bbox)
    for axis, (length, is_flipped) in enumerate(zip(size, (flip_x, flip_y), strict=True)):
        if is_flipped:
            boxes[:, [axis, axis + 2]] = length - boxes[:, [axis + 2, axis]]
    return boxes


def bbox_resize(bbox: Any, in_size: Any, out_size: Any) -> Data:
    """The boxes of the resized image, as floats."""
    boxes = _copied(bbox).astype(float)
    boxes[:, :4] *= onp.tile(onp.divide(out_size, in_size), 2)
    return boxes


def bbox_iou(bbox_a: Any, bbox_b: Any, offset: float = 0) -> Any:
    """Intersection over union, with a row for each of `bbox_a`. `offset` is added to each side."""
    a, b = _copied(bbox_a)[:, None], _copied(bbox_b)

    def area(low: Data, high: Data) -> Any:
        return (high - low + offset).prod(-1)

    low, high = onp.maximum(a[..., :2], b[:, :2]), onp.minimum(a[..., 2:4], b[:, 2:4])
    shared = area(low, high) * (low < high).all(-1)
    return shared / (area(a[..., :2], a[..., 2:4]) + area(b[:, :2], b[:, 2:4]) - shared)


def _halves(given: Any) -> tuple[Data, Data]:
    boxes = _copied(given if isinstance(given, onp.ndarray) else [given])
    return boxes[:, :2], boxes[:, 2:4]


def _like(given: Any, *halves: Data) -> Any:
    """An array for an array, and a tuple for the four numbers of one box."""
    boxes = onp.hstack(halves)
    return boxes if isinstance(given, onp.ndarray) else tuple(boxes[0].tolist())


def bbox_xywh_to_xyxy(xywh: Any) -> Any:
    """From (left, top, width, height) to the first and the last pixel; for one box or an array."""
    corners, sides = _halves(xywh)
    return _like(xywh, corners, corners + (sides - 1).clip(0))


def bbox_xyxy_to_xywh(xyxy: Any) -> Any:
    """The inverse of `bbox_xywh_to_xyxy`."""
    first, last = _halves(xyxy)
    return _like(xyxy, first, last - first + 1)


def bbox_clip_xyxy(xyxy: Any, width: int, height: int) -> Any:
    """One box or an array of them, limited to the pixels of an image."""
    return _like(xyxy, *(half.clip(0, (width - 1, height - 1)) for half in _halves(xyxy)))


def bbox_random_crop_with_constraints(
    bbox: Any,
    size: Any,
    min_scale: float = 0.3,
    max_scale: float = 1,
    max_aspect_ratio: float = 2,
    constraints: Constraints = None,
    max_trial: int = 50,
) -> tuple[Data, tuple[int, ...]]:
    """SSD's random crop: the boxes whose centres are in it, and the crop.

    Each of the `constraints` is the least and the most IoU that every box may have with a crop, and
    gets `max_trial` tries. The result is one of the crops found, or the whole image.
    """
    boxes, rng = _copied(bbox), random.generator(random.next_key())
    whole = (0, 0, *size)
    crops = [whole]
    for least, most in _SSD_CONSTRAINTS if constraints is None else constraints:
        for _ in range(max_trial):
            scale = rng.uniform(min_scale, max_scale)
            widest = max(1, min(max_aspect_ratio, 1 / scale**2))
            stretch = math.sqrt(rng.uniform(1 / widest, widest))
            sides = (onp.multiply(size, (stretch, 1 / stretch)) * scale).astype(int).clip(1, size)
            corner = rng.integers(size - sides, endpoint=True)
            crop = (*corner.tolist(), *sides.tolist())
            if not len(boxes):
                return boxes, crop
            overlaps = bbox_iou(boxes, [[*corner, *corner + sides]])
            if (least or 0) <= overlaps.min() and (most is None or overlaps.max() <= most):
                crops.append(crop)
                break
    for number in rng.permutation(len(crops)):
        if len(kept := bbox_crop(boxes, crops[number], allow_outside_center=False)):
            return kept, crops[number]
    return boxes, whole
