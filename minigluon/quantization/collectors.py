"""Choosing each tensor's range from the values that it takes, in memory that does not grow."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.types import Data

Range = tuple[float, float]
# From the edges of the occupied bins, their counts and the number of steps, to a threshold.
Criterion = Callable[[Data, Data, Data, int], float]

_SHIFT = 16  # a magnitude's bin is the upper half of its float32 bits: 128 bins to an octave
_BINS = 1 << (31 - _SHIFT)
_CHUNK = 1 << 18
_CANDIDATES = 96
_LEAST_PERCENTILE = 99.99  # `by_entropy` never cuts below this share of the values


class CalibrationCollector(ABC):
    """The base of a `LayerOutputCollector`: it sees tensors, and says what ranges they get.

    Attributes:
        include_layers: The names of the tensors that need a range. The converter sets it.
        min_max_dict: Each name's (min, max). A tensor that it lacks finds its range at run time.
    """

    def __init__(self) -> None:
        self.include_layers: list[str] | None = None
        self.min_max_dict: dict[str, Range] = {}

    @abstractmethod
    def collect(self, name: str, op_name: str, arr: Any) -> None:
        """Take note of one batch of the tensor `name`, which the operator `op_name` made."""

    def post_collect(self) -> dict[str, Range]:
        """The ranges, once all batches have been seen."""
        return self.min_max_dict


class MinMaxCollector(CalibrationCollector):
    """From the smallest to the largest value."""

    def collect(self, name: str, op_name: str, arr: Any) -> None:
        if self.include_layers is None or name in self.include_layers:
            self._note(name, onp.asarray(arr))

    def _note(self, name: str, values: Data) -> None:
        low, high = self.min_max_dict.get(name, (math.inf, -math.inf))
        self.min_max_dict[name] = float(values.min(initial=low)), float(values.max(initial=high))


class HistogramCollector(MinMaxCollector):
    """Cuts that range where `criterion` says, from a histogram of the magnitudes that are not 0.

    The bins widen with the magnitude, so no batch changes them and no outlier coarsens them.
    """

    def __init__(self, criterion: Criterion, *, unsigned: bool) -> None:
        super().__init__()
        self._criterion, self._unsigned = criterion, unsigned
        self._counts: dict[str, Data] = defaultdict(lambda: onp.zeros(_BINS, onp.int64))

    def _note(self, name: str, values: Data) -> None:
        super()._note(name, values)
        flat = values.astype(onp.float32, copy=False).ravel("K")
        for start in range(0, flat.size, _CHUNK):
            bins = abs(flat[start : start + _CHUNK]).view(onp.int32) >> _SHIFT
            self._counts[name] += onp.bincount(bins, minlength=_BINS)

    def post_collect(self) -> dict[str, Range]:
        return {name: self._cut(name, *ends) for name, ends in self.min_max_dict.items()}

    def _cut(self, name: str, low: float, high: float) -> Range:
        bins = onp.flatnonzero(self._counts[name][1:]).astype(onp.int32) + 1
        if not bins.size or not math.isfinite(low + high):
            return low, high
        starts, ends = (
            (edge << _SHIFT).view(onp.float32).astype(float) for edge in (bins, bins + 1)
        )
        steps = 255 if self._unsigned and low >= 0 else 127
        threshold = self._criterion(starts, ends, self._counts[name][bins], steps)
        return min(max(low, -threshold), threshold), max(min(high, threshold), -threshold)


def by_percentile(percentile: float) -> Criterion:
    """The magnitude that this share of the values stays below."""

    def threshold(starts: Data, ends: Data, counts: Data, steps: int) -> float:
        return float(ends[_percentile_bin(counts, percentile)])

    return threshold


def _percentile_bin(counts: Data, percentile: float) -> int:
    return int(onp.searchsorted(counts.cumsum(), counts.sum() * (percentile / 100)))


def _best(ends: Data, cost: Callable[[float], float]) -> float:
    """The cheapest of some of these thresholds, the largest first."""
    picks = onp.searchsorted(ends, onp.geomspace(ends[0], ends[-1], _CANDIDATES))
    return float(min(ends[onp.unique(picks.clip(max=len(ends) - 1))][::-1], key=cost))


def by_squared_error(starts: Data, ends: Data, counts: Data, steps: int) -> float:
    """The threshold with the least squared error, from saturating and from rounding together."""
    middles = (starts + ends) / 2

    def error(threshold: float) -> float:
        rounding = (threshold / steps) ** 2 / 12
        return float(counts @ onp.where(middles > threshold, (middles - threshold) ** 2, rounding))

    return _best(ends[_percentile_bin(counts, 50) :], error)


def by_entropy(starts: Data, ends: Data, counts: Data, steps: int) -> float:
    """The threshold at which the steps lose least of the distribution, by KL divergence."""
    widths = ends - starts
    # A value that often recurs, such as a background's, would make any step look too wide.
    around = onp.pad(counts, 1, mode="edge")
    smooth = onp.minimum(counts, 2 * onp.maximum(around[:-2], around[2:])).astype(float)

    def divergence(threshold: float) -> float:
        kept = onp.searchsorted(ends, threshold) + 1
        step = (starts[:kept] * (steps / threshold)).astype(int)
        # Rounding spreads each step's count evenly over those of its bins that hold anything.
        spread = onp.bincount(step, smooth[:kept])[step] / onp.bincount(step, widths[:kept])[step]
        p, q = smooth[:kept] / smooth.sum(), spread * widths[:kept] / smooth[:kept].sum()
        p[-1] += smooth[kept:].sum() / smooth.sum()  # what saturates
        return float(p @ onp.log(p / q))

    return _best(ends[_percentile_bin(counts, _LEAST_PERCENTILE) :], divergence)


def collector_for(mode: str, percentile: float, *, unsigned: bool) -> CalibrationCollector:
    """The collector of a built-in `calib_mode`."""
    if mode == "naive":
        return MinMaxCollector()
    criteria = {
        "entropy": by_entropy,
        "mse": by_squared_error,
        "percentile": by_percentile(percentile),
    }
    return HistogramCollector(criteria[mode], unsigned=unsigned)
