"""The forms that a layer can take, from the fastest to the most exact."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Kind(enum.Enum):
    STATIC = "static"  # INT8, with one calibrated scale for the whole input
    DYNAMIC = "dynamic"  # INT8, with a scale for each row of the input, found at run time
    WEIGHTS = "weight-only"  # INT8 weights, in a layer that computes in float32
    FLOAT = "float"


# Rough times, for ranking the steps from one form to the next. Float's includes its size.
_COSTS = {Kind.STATIC: 1.0, Kind.DYNAMIC: 1.2, Kind.WEIGHTS: 3.0, Kind.FLOAT: 3.3}
_SMOOTHING_COST = 0.05


class Form(NamedTuple):
    kind: Kind
    smoothed: bool = False  # the input's channels are evened out first; see `smoothing.py`

    def __str__(self) -> str:
        return self.kind.value + ", smoothed" * self.smoothed

    @property
    def cost(self) -> float:
        return _COSTS[self.kind] + _SMOOTHING_COST * self.smoothed

    @property
    def is_integer(self) -> bool:
        """Whether the layer multiplies integers."""
        return self.kind in (Kind.STATIC, Kind.DYNAMIC)


STATIC, DYNAMIC, WEIGHTS, FLOAT = map(Form, Kind)
