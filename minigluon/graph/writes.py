"""What `forward` wrote to its inputs and parameters, a graph writes once it has run."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.core.array import ndarray
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.state import state


def check_writes(arrays: Sequence[ndarray], written: Sequence[int]) -> None:
    storages = [array._storage for array in arrays] if written else []
    for index in written:
        if state.recording and arrays[index]._is_on_tape():
            raise GradientError(
                "forward writes to an array that is being recorded; write to a copy instead"
            )
        if storages.count(storages[index]) > 1:
            raise TraceError(
                "forward writes to memory that it also reaches through another array, which "
                "a graph cannot follow; pass a copy"
            )


def apply_writes(
    arrays: Sequence[ndarray], written: Sequence[int], outputs: list[ndarray]
) -> list[ndarray]:
    """Assign the last outputs to the written arrays, and return the others."""
    results = len(outputs) - len(written)
    for index, value in zip(written, outputs[results:], strict=True):
        arrays[index]._assign(value)
    return outputs[:results]
