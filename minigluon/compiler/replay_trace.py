"""Tracing a function of small arrays into a `Replay`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from minigluon.core import tape
from minigluon.core.array import ndarray
from minigluon.core.device import CPU
from minigluon.core.dispatch import decomposed, owning
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.replay import Function, Replay
from minigluon.core.types import ArrayType, Data
from minigluon.graph.ir import Graph, Value
from minigluon.graph.tracer import NeedsEagerRun, Trace, TracedArray

Tests = Mapping[AnyOp, Callable[[Sequence[Data], Attrs], bool | None]]

_MOST_ELEMENTS = 4 * tape.LARGE  # a replay keeps all its values until it ends


class _ReplayTrace(Trace):
    """Keeps every primitive as it comes, draws too. It refuses those that would be compiled."""

    def __init__(self, is_large: Tests) -> None:
        super().__init__()
        self._is_large = is_large
        self.steps: list[tuple[Callable[..., Data], tuple[Value, ...], Value]] = []
        self.constants: set[Value] = set()  # which are computed once, and so cannot be results

    def notice(self, found: ndarray, message: str) -> None:
        self.refuse(NeedsEagerRun())

    def assign(self, target: ndarray, value: ndarray) -> None:
        self.refuse(NeedsEagerRun())

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        samples = [array.type.dummy() for array in inputs]
        is_compiled = op in self._is_large and self._is_large[op](samples, attrs) is not False
        has_bodies = any(isinstance(value, Graph) for value in attrs.values())
        if is_compiled or has_bodies or op.in_training or op.dynamic or not op.is_built_in:
            self.refuse(NeedsEagerRun())
        if op.infer is None:
            assert op.formula is not None
            return op.formula(*inputs, **attrs)
        kind = op.result_types([array.type for array in inputs], attrs)[0]
        if op.outputs is not None or kind.size > _MOST_ELEMENTS:
            self.refuse(NeedsEagerRun())
        if op.compute is None:
            return decomposed(op, inputs, attrs)
        result, compute = Value(kind), owning(op)
        compute = partial(compute, **attrs) if attrs else compute
        if op.pure and not inputs:
            compute = itertools.repeat(compute()).__next__
            self.constants.add(result)
        self.steps.append((compute, tuple(map(self.value_of, inputs)), result))
        return TracedArray(self, result, CPU)


def trace_replay(function: Function, inputs: Sequence[Data], is_large: Tests) -> Replay | None:
    """Return None for a function that does more than to compute new arrays from its inputs."""
    if any(data.size > _MOST_ELEMENTS for data in inputs):
        return None
    trace = _ReplayTrace(is_large)
    try:
        with trace.plain():
            results = function(*(trace.input(ArrayType(x.shape, x.dtype)) for x in inputs))
            results = [
                x.copy() if x is not None and trace.value_of(x) in trace.constants else x
                for x in results
            ]
            given = [trace.stand_in(array) for array in results if array is not None]
    except Exception:  # the call itself will raise it, unless it is only the trace that fails
        return None
    values = [*trace.inputs, *(result for _, _, result in trace.steps)]
    numbers = {value: number for number, value in enumerate(values)}
    made = [array._value for array in given if numbers[array._value] >= len(inputs)]
    shares_memory = len(set(made)) < len(made) or any(array._view for array in given)
    if trace.captured or trace.refusal or shares_memory:
        return None
    return Replay(
        [
            (compute, tuple(map(numbers.__getitem__, reads)), result.type.dtype)
            for compute, reads, result in trace.steps
        ],
        [None if x is None else numbers[trace.value_of(x)] for x in results],
    )
