"""From a list of samples to a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.errors import ShapeError

__all__ = ["Stack"]


class Stack:
    """Stacks samples along a new first axis; samples that are tuples, field by field."""

    def __call__(self, data: Sequence[Any]) -> Any:
        if isinstance(data[0], tuple):
            return tuple(self(field) for field in zip(*data, strict=True))
        samples = [onp.asarray(sample) for sample in data]
        shapes = list(dict.fromkeys(sample.shape for sample in samples))
        if len(shapes) > 1:
            raise ShapeError(f"cannot stack samples of shapes {shapes[0]} and {shapes[1]}")
        return from_values(onp.stack(samples))
