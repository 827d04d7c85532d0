"""Pooling over regions of interest. Images and results have their channels last."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.core.types import Data

_LARGEST = 1e9  # coordinate; the reference takes on others


def _is_odd(roi: Data, scale: float) -> bool:
    total = abs(roi[0]) + (abs(roi[1]) + abs(roi[2]) + abs(roi[3]) + abs(roi[4])) * abs(scale)
    return not total < _LARGEST


def _shares(
    shares: Data, start: float, length: float, cell: int, cells: int, samples: int, size: int
) -> tuple[int, int]:
    """Along one axis: find the share of each pixel in a cell, and return the pixels' range."""
    samples = samples if samples > 0 else max(math.ceil(length / cells), 1)
    step, first = length / (cells * samples), cell * samples + 0.5
    ends = start + first * step, start + (first + samples - 1) * step
    low, high = int(min(max(min(ends), 0), size - 1)), int(min(max(ends[0], ends[1], 0) + 2, size))
    for pixel in range(low, high):
        shares[pixel] = 0
    for sample in range(samples):
        place = start + (first + sample) * step
        if -1 <= place <= size:
            place = min(max(place, 0), size - 1)
            shares[int(place)] += (1 - place % 1) / samples
            shares[min(int(place) + 1, size - 1)] += place % 1 / samples
    return low, high


def _add_share(total: Data, term: Data, share: float) -> None:
    for n in range(len(total)):
        total[n] += term[n] * share


def _align_region(
    image: Data,
    cells: Data,
    shares: Data,
    box: tuple[float, float, float, float],
    samples: int,
    spreads: int,
) -> None:
    left, top, wide, high = box
    for i in range(cells.shape[0]):
        rows = _shares(shares[0], top, high, i, cells.shape[0], samples, image.shape[0])
        for j in range(cells.shape[1]):
            columns = _shares(shares[1], left, wide, j, cells.shape[1], samples, image.shape[1])
            for y in range(rows[0], rows[1]):
                for x in range(columns[0], columns[1]):
                    share = shares[0, y] * shares[1, x]
                    if share and spreads:
                        _add_share(image[y, x], cells[i, j], share)
                    elif share:
                        _add_share(cells[i, j], image[y, x], share)


def align(
    task: int,
    images: Data,
    rois: Data,
    cells: Data,
    shares: Data,
    scale: float,
    samples: int,
    aligned: int,
    spreads: int,
) -> bool:
    """Add the images' pixels to the regions' cells, or if it `spreads`, the cells to the pixels.

    A task is a share of the regions, or if it `spreads`, of the images.
    """
    for number in range(len(rois)):
        roi, factor = rois[number], rois.dtype.type(scale)
        if _is_odd(roi, scale):
            return True
        owner = int(roi[0]) if spreads else number
        if 0 <= int(roi[0]) < len(images) and owner % len(shares) == task:
            left, top, shift = roi[1] * factor, roi[2] * factor, 0.5 * aligned
            wide, high = onp.float64(roi[3] * factor - left), onp.float64(roi[4] * factor - top)
            least = -math.inf if aligned else 1.0
            box = left - shift, top - shift, max(float(wide), least), max(float(high), least)
            _align_region(images[int(roi[0])], cells[number], shares[task], box, samples, spreads)
    return False


def _cell(first: float, last: float, cell: int, cells: int, size: int) -> tuple[int, int]:
    start = int(first + math.copysign(0.5, first))
    length = max(int(last + math.copysign(0.5, last)) - start + 1, 1)
    return max(start + cell * length // cells, 0), min(
        start - (-(cell + 1) * length // cells), size
    )


def _find_winners(image: Data, rows: range, columns: range, best: Data, winners: Data) -> None:
    """Find each channel's first largest pixel, or its first NaN. `winners` start as -1."""
    for y in rows:
        for x in columns:
            for n in range(len(best)):
                value = image[y, x, n]
                wins = (winners[n] < 0) | ((best[n] == best[n]) & (not value <= best[n]))
                best[n] = value if wins else best[n]
                winners[n] = y * image.shape[1] + x if wins else winners[n]


def pool(number: int, images: Data, rois: Data, result: Data, best: Data, scale: float) -> bool:
    """Find where in the NCHW images each cell has its maximum. A task is one region."""
    (_, height, width, channels), cells = images.shape, result[number]
    roi, factor = rois[number], rois.dtype.type(scale)
    if _is_odd(roi, scale):
        return True
    for i in range(cells.shape[0]):
        top, bottom = _cell(roi[2] * factor, roi[4] * factor, i, cells.shape[0], height)
        for j in range(cells.shape[1]):
            left, right = _cell(roi[1] * factor, roi[3] * factor, j, cells.shape[1], width)
            image, winners = int(roi[0]), cells[i, j]
            for n in range(channels):
                winners[n] = -1
            if 0 <= image < len(images) and top < bottom and left < right:
                _find_winners(
                    images[image], range(top, bottom), range(left, right), best[number], winners
                )
                for n in range(channels):
                    winners[n] += (image * channels + n) * height * width
    return False
