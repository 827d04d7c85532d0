"""The lattice of connectionist temporal classification; see `ops/ctc.py`. A task is one sample."""

from __future__ import annotations

import math

from minigluon.core.types import Data

_NEGLIGIBLE = -37.0  # the logarithm of a share that float64 would not notice


def _log_sum(a: float, b: float, c: float) -> float:
    largest, middle, least = max(a, b, c), max(min(a, b), min(max(a, b), c)), min(a, b, c)
    if not middle - largest > _NEGLIGIBLE:
        return largest
    rest = math.exp(least - largest) if least - largest > _NEGLIGIBLE else 0.0
    return largest + math.log(1 + math.exp(middle - largest) + rest)


def _step(before: Data, now: Data, classes: Data, slots: int, direction: int) -> None:
    """Find the log-probability of arriving in each slot, going up (1) or down (-1) the text."""
    for slot in range(slots):
        near, far = slot - direction, slot - 2 * direction
        moved = before[near] if 0 <= near < slots else -math.inf
        skipped = before[far] if 0 <= far < slots and classes[far] != classes[slot] else -math.inf
        now[slot] = _log_sum(before[slot], moved, skipped)


def _spell(labels: Data, size: int, classes: Data, count: int, blank: int) -> bool:
    """Fill in the class of each slot. Return whether all labels are classes."""
    lowest = 0 if blank else 1
    classes[0] = blank
    for n in range(size):
        if not lowest <= labels[n] <= lowest + count - 2:
            return False
        classes[2 * n + 1], classes[2 * n + 2] = int(labels[n]), blank
    return True


def _forward(log_p: Data, classes: Data, slots: int, paths: Data) -> float:
    """Fill `paths[t + 1]` with the alignments up to frame t. Return the text's log-probability."""
    for slot in range(slots):
        paths[0, slot] = -math.inf if slot else 0.0
    for frame in range(len(log_p)):
        _step(paths[frame], paths[frame + 1], classes, slots, 1)
        for slot in range(slots):
            heard = log_p[frame, classes[slot]]
            if math.isnan(heard):
                return math.nan
            paths[frame + 1, slot] += heard
    last = paths[len(log_p)]
    return _log_sum(last[slots - 1], last[slots - 2] if slots > 1 else -math.inf, -math.inf)


def _backward(
    log_p: Data, classes: Data, slots: int, paths: Data, total: float, shares: Data
) -> None:
    """Add to `shares` that of the alignments in which each frame has each class."""
    later, now = paths[-1], paths[-2]
    for slot in range(slots):
        later[slot] = 0.0 if slot == slots - 1 else -math.inf
    for frame in range(len(log_p) - 1, -1, -1):
        _step(later, now, classes, slots, -1)
        for slot in range(slots):
            log_share = paths[frame + 1, slot] + now[slot] - total
            if log_share > _NEGLIGIBLE:
                shares[frame, classes[slot]] += math.exp(log_share)
            later[slot] = now[slot] + log_p[frame, classes[slot]]


def align(
    sample: int,
    log_p: Data,
    labels: Data,
    frames: Data,
    sizes: Data,
    losses: Data,
    shares: Data,
    classes: Data,
    paths: Data,
    blank: int,
) -> bool:
    """Find the loss, and unless `shares` is of another shape than `log_p`, add to those."""
    length, size = frames[sample], sizes[sample]
    if not (0 <= length <= len(log_p) and 0 <= size <= labels.shape[1]):
        return True
    if not _spell(labels[sample], int(size), classes[sample], log_p.shape[2], blank):
        return True
    heard, slots = log_p[: int(length), sample], 2 * int(size) + 1
    total = _forward(heard, classes[sample], slots, paths[sample])
    losses[sample] = 0 if total == -math.inf else -total
    if total > -math.inf and len(shares) == len(log_p):
        _backward(heard, classes[sample], slots, paths[sample], total, shares[:, sample])
    return math.isnan(total)
