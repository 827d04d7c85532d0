"""Bringing a box of an image to another size; see `ops/image/filters.py`."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.core.types import Data
from minigluon.ops.image.filters import AREA, AREA_PAIR, AUTO, CUBIC, LANCZOS, LINEAR, NEAREST


def _filter_for(interp: int, high: int, wide: int, height: int, width: int) -> int:
    if (high, wide) == (height, width):
        return NEAREST
    if interp == AUTO:
        grows, shrinks = height > high and width > wide, height < high and width < wide
        return CUBIC if grows else AREA if shrinks else LINEAR
    return AREA_PAIR if interp == AREA and (height > high or width > wide) else interp


def _sinc(x: float) -> float:
    return math.sin(math.pi * x) / (math.pi * x) if x else 1.0


def _first_tap(method: int, pixel: int, scale: float) -> tuple[int, int]:
    """Return the position of a new pixel's first tap, and the number of its taps."""
    if method in (NEAREST, AREA, AREA_PAIR):
        count = 1 if method == NEAREST else 2 if method == AREA_PAIR else math.ceil(scale) + 1
        return math.floor(pixel * scale), count
    radius = 4 if method == LANCZOS else 2 if method == CUBIC else 1
    return math.floor((pixel + 0.5) * scale - 0.5) + 1 - radius, 2 * radius


def _weight(method: int, pixel: int, position: int, growth: float) -> float:
    scale = 1 / growth
    left, d = pixel * scale, abs(position - ((pixel + 0.5) * scale - 0.5))
    if method == AREA_PAIR:
        past = max(float(onp.float32(pixel + 1 - (math.floor(left) + 1) * growth)), 0.0) % 1
        return past if position > left else float(onp.float32(1 - past))
    if method == AREA:
        return max(min(position + 1, left + scale) - max(position, left), 0.0)
    if method == CUBIC:
        return (1.25 * d - 2.25) * d * d + 1 if d < 1 else -0.75 * (d - 1) * (d - 2) ** 2
    return 1.0 if method == NEAREST else 1 - d if method == LINEAR else _sinc(d) * _sinc(d / 4)


def _taps(method: int, pixel: int, old: int, new: int, positions: Data, weights: Data) -> int:
    (first, count), total = _first_tap(method, pixel, 1 / (new / old)), 0.0
    for tap in range(count):
        total += _weight(method, pixel, first + tap, new / old)
    for tap in range(count):
        positions[tap] = min(max(first + tap, 0), old - 1)
        weights[tap] = _weight(method, pixel, first + tap, new / old) / total
    return count


def _mix_rows(line: Data, source: Data, weight: float, is_first: bool) -> None:
    for n in range(len(source)):
        term = line.dtype.type(source[n]) * weight
        line[n] = term if is_first else line[n] + term


def _mix_columns(
    mixed: Data, line: Data, positions: Data, weights: Data, count: int, channels: int
) -> None:
    if count == 2 and channels == 3:  # the usual case, in a loop of its own
        for x in range(len(positions)):
            a, b = positions[x, 0] * onp.uint64(3), positions[x, 1] * onp.uint64(3)
            near, far, at = weights[x, 0], weights[x, 1], onp.uint64(3 * x)
            for n in range(onp.uint64(0), onp.uint64(3)):
                mixed[at + n] = line[a + n] * near + line[b + n] * far
        return
    for x in range(len(positions)):
        for n in range(channels):
            total = line[positions[x, 0] * channels + n] * weights[x, 0]
            for tap in range(1, count):
                total += line[positions[x, tap] * channels + n] * weights[x, tap]
            mixed[x * channels + n] = total


def resample(
    task: int,
    images: Data,
    box: Data,
    results: Data,
    lines: Data,
    positions: Data,
    weights: Data,
    channels: int,
    interp: int,
    largest: int,
) -> bool:
    """A task is a share of the rows, in which pixels and channels are one axis.

    If there is a `largest` value, the results are rounded to integers from 0 to that.
    """
    left, top, wide, high = box[0], box[1], box[2], box[3]
    if not (0 <= top < top + high <= images.shape[1] and 0 <= left < left + wide):
        return True
    if left + wide > images.shape[2] // channels:
        return True
    height, width, count = results.shape[1], results.shape[2] // channels, 0
    method, own = _filter_for(interp, high, wide, height, width), (positions[task], weights[task])
    line, mixed, rows = lines[task, 0], lines[task, 1], len(results) * height
    for x in range(width):
        count = _taps(method, x, wide, width, own[0][x], own[1][x])
    for row in range(task * rows // len(lines), (task + 1) * rows // len(lines)):
        image, result = images[row // height], results[row // height, row % height]
        for tap in range(_taps(method, row % height, high, height, own[0][width], own[1][width])):
            source = image[top + own[0][width, tap]][left * channels : (left + wide) * channels]
            _mix_rows(line, source, own[1][width, tap], tap == 0)
        _mix_columns(mixed, line, own[0][:width], own[1][:width], count, channels)
        low, limit = lines.dtype.type(0), lines.dtype.type(largest)
        for n in range(len(result)):
            result[n] = min(max(onp.rint(mixed[n]), low), limit) if largest else mixed[n]
    return False
