"""The positions of the smallest integers of each row, in order. Ties keep theirs."""

from __future__ import annotations

from minigluon.core.types import Data

DIGIT_BITS = 11  # the most
_RUN = 16  # keys that are sorted by insertion, before runs are merged
_MOST_MERGED, _MOST_MERGED_LONG = 200, 2048  # keys; for more, sorting by digits is faster


def _insertion_sort(keys: Data, places: Data, first: int, end: int) -> None:
    for new in range(first + 1, end):
        key, place, at = keys[new], places[new], new
        while at > first and keys[at - 1] > key:
            keys[at], places[at] = keys[at - 1], places[at - 1]
            at -= 1
        keys[at], places[at] = key, place


def _merge_sort(keys: Data, places: Data, count: int) -> int:
    for first in range(0, count, _RUN):
        _insertion_sort(keys[0], places[0], first, min(first + _RUN, count))
    side, run = 0, _RUN
    while run < count:
        source, origins, target, moved = keys[side], places[side], keys[1 - side], places[1 - side]
        for first in range(0, count, 2 * run):
            middle, end = min(first + run, count), min(first + 2 * run, count)
            left, right = first, middle
            for n in range(first, end):  # without a branch, which would be a guess
                is_less = source[min(right, end - 1)] < source[left]
                is_right = (right < end) & (is_less | (left == middle))
                at = left + (right - left) * is_right
                target[n], moved[n] = source[at], origins[at]
                left, right = left + 1 - is_right, right + is_right
        side, run = 1 - side, 2 * run
    return side


def _sort(keys: Data, places: Data, starts: Data, count: int) -> int:
    """Sort the first of two rows of keys and places. Return the row that they end in."""
    if count <= (_MOST_MERGED_LONG if keys.itemsize > 4 else _MOST_MERGED):
        return _merge_sort(keys, places, count)
    side, width = 0, 8 * keys.itemsize
    bits = DIGIT_BITS if count > 4096 else 8
    for shift in range(0, width, bits):
        mask = (1 << min(bits, width - shift)) - 1
        sign = (mask + 1) >> 1 if shift + bits >= width else 0
        source, origins, target, moved = keys[side], places[side], keys[1 - side], places[1 - side]
        for digit in range(mask + 1):
            starts[digit] = 0
        for n in range(count):
            starts[(source[n] >> shift & mask) ^ sign] += 1
        if starts[(source[0] >> shift & mask) ^ sign] == count:
            continue
        total = 0
        for digit in range(mask + 1):
            starts[digit], total = total, total + starts[digit]
        for n in range(count):
            digit = (source[n] >> shift & mask) ^ sign
            target[starts[digit]], moved[starts[digit]] = source[n], origins[n]
            starts[digit] += 1
        side = 1 - side
    return side


def _select(row: Data, result: Data, keys: Data, places: Data, starts: Data) -> None:
    """Collect candidates. Whenever they fill the room, keep the best, and raise the bar to them."""
    room, wanted = keys.shape[1], len(result)
    for n in range(room):
        keys[0, n], places[0, n] = row[n], n
    count = seen = room
    while True:
        side = _sort(keys, places, starts, count)
        if seen == len(row):
            break
        for n in range(wanted):
            keys[0, n], places[0, n] = keys[side, n], places[side, n]
        bar, count = keys[0, wanted - 1], wanted
        while seen < len(row) and count < room:
            if row[seen] < bar:
                keys[0, count], places[0, count] = row[seen], seen
                count += 1
            seen += 1
    for n in range(wanted):
        result[n] = places[side, n]


def smallest(task: int, rows: Data, results: Data, keys: Data, places: Data, starts: Data) -> bool:
    """A task is a share of the rows. It works in its entry of each of the last three arrays."""
    for row in range(task * len(rows) // len(keys), (task + 1) * len(rows) // len(keys)):
        _select(rows[row], results[row], keys[task], places[task], starts[task])
    return False
