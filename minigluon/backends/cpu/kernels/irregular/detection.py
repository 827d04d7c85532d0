"""Non-maximum suppression, and matching anchors with objects. A task is one image."""

from __future__ import annotations

import numpy as onp

from minigluon.core.types import Data
from minigluon.ops.multibox import IGNORED, NEGATIVE

Box = tuple[float, float, float, float]
_AT_ONCE = 64  # rivals, which make a loop without an exit, in vector code


def _box(boxes: Data, number: int) -> Box:
    return boxes[number, 0], boxes[number, 1], boxes[number, 2], boxes[number, 3]


def _area(left: float, top: float, right: float, bottom: float) -> float:
    zero = onp.float32(0)
    return onp.maximum(right - left, zero) * onp.maximum(bottom - top, zero)  # type: ignore[no-any-return]


def _overlap(a: Box, b: Box) -> float:
    shared = _area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    union = _area(*a) + _area(*b) - shared
    return shared / (union + onp.float32(union == 0))  # type: ignore[return-value]


def suppress(
    image: int,
    scores: Data,
    ids: Data,
    boxes: Data,
    order: Data,
    kept: Data,
    sides: Data,
    kinds: Data,
    limit: float,
    topk: int,
) -> bool:
    """Keep each box in turn unless a kept one of its class overlaps it by more than `limit`."""
    left, top, right, bottom = sides[image, 0], sides[image, 1], sides[image, 2], sides[image, 3]
    own, count = kinds[image], 0
    for rank in range(order.shape[1]):
        number = order[image, rank]
        box, kind = _box(boxes[image], number), ids[image, number]
        is_out, first = onp.isnan(scores[image, number]) or 0 < topk <= rank, 0
        while not is_out and first < count:
            for n in range(onp.uint64(first), onp.uint64(min(first + _AT_ONCE, count))):
                share = _overlap((left[n], top[n], right[n], bottom[n]), box)
                is_out |= (share > limit) & (own[n] == kind)
            first += _AT_ONCE
        kept[image, number] = not is_out
        if not is_out:
            left[count], top[count], right[count], bottom[count] = box
            own[count] = kind
            count += 1
    return False


def _pair_greedily(shares: Data, matches: Data) -> None:
    """Give objects their anchors, the best free pair first. It overwrites the shares."""
    for _ in range(len(shares)):
        best, thing, anchor = 1e-6, -1, -1
        for row in range(len(shares)):
            for n in range(len(matches)):
                is_better = shares[row, n] > best or (shares[row, n] == best and n < anchor)
                if is_better and matches[n] < 0:
                    best, thing, anchor = shares[row, n], row, n
        if anchor < 0:
            return
        matches[anchor] = thing
        for n in range(len(matches)):
            shares[thing, n] = 0


def match(
    image: int,
    anchors: Data,
    labels: Data,
    order: Data,
    result: Data,
    shares: Data,
    nearest: Data,
    threshold: float,
    mining_ratio: float,
    mining_threshold: float,
    fewest_negatives: int,
) -> bool:
    """`order` has the anchors that seem least like background first."""
    matches, corners, count = result[image], labels[image, :, 1:], 0
    while count < labels.shape[1] and labels[image, count, 0] != -1:
        count += 1
    table, best = shares[image, :count], shares[image, -1]
    for n in range(len(matches)):
        matches[n], best[n] = NEGATIVE if count else IGNORED, -1
        for thing in range(count):
            table[thing, n] = _overlap(_box(anchors[0], n), _box(corners, thing))
            if onp.isnan(table[thing, n]):
                return True
            if table[thing, n] > best[n]:
                best[n], nearest[image, n] = table[thing, n], thing
    _pair_greedily(table, matches)
    positives = 0
    for n in range(len(matches)):
        if matches[n] < 0 and best[n] > threshold > 0:
            matches[n] = nearest[image, n]
        positives += matches[n] >= 0
    wanted = max(int(positives * mining_ratio), fewest_negatives)
    for n in order[image]:
        if matches[n] == NEGATIVE and mining_ratio > 0:
            is_mined = wanted > 0 and best[n] < mining_threshold
            matches[n], wanted = NEGATIVE if is_mined else IGNORED, wanted - is_mined
    return False
