"""Clipping gradients by their joint norm."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as onp

from minigluon import np
from minigluon.compiler.backend import Backend, backend_of
from minigluon.compiler.function import Executable
from minigluon.core.array import ndarray, wrap
from minigluon.core.state import state
from minigluon.core.storage import count_writes
from minigluon.core.types import FLOAT32, ArrayType, DType, Shape, memory_of, type_of
from minigluon.graph.source import warn
from minigluon.graph.tracer import trace

_FEWEST_CALLS = 2  # on arrays of the same types, before it pays to compile


def _sum_of_squares(*arrays: ndarray) -> list[ndarray]:
    return [functools.reduce(np.add, (np.square(x.astype("float64")).sum() for x in arrays))]


class _Programs:
    """Each half of the work as one program for all arrays, compiled when it is first needed."""

    def __init__(self, backend: Backend, types: tuple[tuple[Shape, DType], ...]) -> None:
        self._backend, self._types, self.calls = backend, [ArrayType(*x) for x in types], 0

    @functools.cached_property
    def measure(self) -> Executable:
        return self._backend.compile(trace(_sum_of_squares, self._types))

    @functools.cached_property
    def scale(self) -> Executable:
        types = [*self._types, ArrayType((), FLOAT32)]
        graph = trace(lambda *given: [x * given[-1] for x in given[:-1]], types)
        return self._backend.compile(graph, written=range(len(self._types)))


_programs = functools.lru_cache(maxsize=8)(_Programs)


def _programs_for(arrays: Sequence[ndarray]) -> _Programs | None:
    """Return None unless these are dense float32 arrays in one memory, and share none of it."""
    if not arrays or state.recording or {x.stype for x in arrays} != {"default"}:
        return None
    storages, types = {x._storage for x in arrays}, (*map(type_of, map(memory_of, arrays)),)
    is_alike = len({x.device.memory for x in storages}) == 1 and {x[1] for x in types} == {FLOAT32}
    if not is_alike or len(storages) < len(arrays):
        return None
    programs = _programs(backend_of(arrays[0].device), types)
    programs.calls += 1
    return programs if programs.calls > _FEWEST_CALLS else None


def clip_global_norm(
    arrays: Iterable[ndarray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scale arrays in place so that their joint 2-norm is at most `max_norm`; return the old norm.

    An array that is given twice, as the gradient of a shared parameter is, counts once. With
    `check_isfinite` the norm is a float, and one that is not finite gives a warning.
    """
    arrays = list({id(array._memory()): array for array in arrays}.values())
    if programs := _programs_for(arrays):
        norm = math.sqrt(onp.asarray(programs.measure(arrays)[0]))
    else:
        norm = math.sqrt(sum(float(_sum_of_squares(array)[0]) for array in arrays))
    if check_isfinite and not math.isfinite(norm):
        warn(f"the norm is {norm}, so clipping is undefined")
    if norm > max_norm and programs:
        try:
            programs.scale([*arrays, wrap(onp.array(max_norm / norm, FLOAT32))])
        finally:  # Ctrl-C is raised when the kernels have written
            count_writes([array._storage for array in arrays])
    elif norm > max_norm:
        for array in arrays:
            array *= max_norm / norm  # noqa: PLW2901
    return norm if check_isfinite else np.array(norm)
