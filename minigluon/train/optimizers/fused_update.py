"""An optimizer's formula, traced into one program that updates all its weights in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as onp

from minigluon.compiler.backend import backend_of
from minigluon.core.array import ndarray, wrap
from minigluon.core.errors import MXNetError, TraceError
from minigluon.core.state import state
from minigluon.core.types import FLOAT32, ArrayType
from minigluon.graph.constants import split_constants
from minigluon.graph.passes import common_subexpressions
from minigluon.graph.tracer import Trace

_FEWEST_ELEMENTS = 1024  # in all weights; for fewer, compiling would not pay
_MOST_PROGRAMS = 8
_NUMBERS = (float, int, onp.generic)
_PLAIN = (*_NUMBERS, str, type(None))


class Update(NamedTuple):
    """One weight's share of a step."""

    grad: ndarray
    arrays: list[ndarray]  # the weight, then its state
    scalars: dict[str, float]


# The new values of an update's arrays, from an optimizer and the update.
UpdateRule = Callable[[Any, Update], Sequence[ndarray]]


class _Program:
    """What follows from the scalars alone, such as 1 - βᵗ, is left to Python and its float64."""

    def __init__(
        self, rule: UpdateRule, optimizer: Any, updates: Sequence[Update], kinds: Sequence[int]
    ) -> None:
        trace, number = Trace(), ArrayType((), FLOAT32)
        with trace.plain():
            names = dict(zip(kinds, (update.scalars for update in updates), strict=True))
            scalars = [{name: trace.input(number) for name in own} for own in names.values()]
            numbers = list(trace.inputs)
            grads = [trace.input(update.grad.type) for update in updates]
            results: list[ndarray] = []
            for update, grad, kind in zip(updates, grads, kinds, strict=True):
                arrays = [trace.input(array.type) for array in update.arrays]
                results += rule(optimizer, Update(grad, arrays, scalars[kind]))  # type: ignore[arg-type]
                # With `lr *= 2` too, which would reach the other weights that share the scalar.
                if any(x._storage.version for x in (grad, *arrays, *scalars[kind].values())):
                    raise TraceError("the formula writes to its arguments")
            graph = common_subexpressions(trace.graph(results))
        self._scalars, main = split_constants(graph, numbers)
        written = range(len(updates), len(graph.inputs) - len(numbers))
        fits = [main.inputs[n].type for n in written] == [array.type for array in results]
        is_plain = all(
            node.op.compute and not node.output.type.ndim for node in self._scalars.nodes
        )
        if trace.captured or not (fits and is_plain):
            raise TraceError("the formula depends on more than its arguments")
        self._executable = backend_of(updates[0].grad.device).compile(main, written=written)

    def __call__(self, scalars: Sequence[float], arrays: list[ndarray]) -> None:
        values = dict(zip(self._scalars.inputs, map(onp.float64, scalars), strict=True))
        for node in self._scalars.nodes:
            assert node.op.compute is not None
            values[node.output] = node.op.compute(*map(values.get, node.inputs), **node.attrs)
        numbers = [wrap(onp.asarray(values[x], x.type.dtype)) for x in self._scalars.outputs]
        self._executable([*arrays, *numbers])


class FusedSteps:
    """The programs of one optimizer. A copy starts empty."""

    def __init__(self) -> None:
        self._programs: dict[tuple[Any, ...], _Program | None] = {}
        self._missed: list[tuple[Any, ...]] = []  # since a program was last used again

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedSteps, ()

    def run(
        self, rule: UpdateRule, optimizer: Any, changing: Sequence[str], updates: Sequence[Update]
    ) -> bool:
        """Take the step, or decline. `changing` attributes reach the formula only as scalars."""
        written = [array for update in updates for array in update.arrays]
        arrays = [*(update.grad for update in updates), *written]
        if state.trace or state.reference or len({x._storage for x in arrays}) < len(arrays):
            return False
        if not all(isinstance(x, _NUMBERS) for update in updates for x in update.scalars.values()):
            return False
        settings = {
            name: value
            for name, value in vars(optimizer).items()
            if isinstance(value, _PLAIN) and name not in changing
        }
        distinct: dict[tuple[Any, ...], int] = {}  # weights with equal scalars share them
        kinds = [distinct.setdefault((*x.scalars.items(),), len(distinct)) for x in updates]
        types = [(x._data.shape, x._data.dtype) for x in arrays]
        signatures = [(len(x.arrays), *x.scalars) for x in updates]
        key = *vars(optimizer), *settings.items(), *kinds, *types, *signatures
        if key in self._programs:
            self._missed.clear()
        elif self._is_worth_tracing(key, updates):
            if len(self._programs) >= _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = _traced(rule, optimizer, settings, updates, kinds)
        program = self._programs.get(key)
        if program is None or not all(array._data.flags.writeable for array in written):
            return False
        try:
            program([value for items in distinct for _, value in items], arrays)
        finally:  # Ctrl-C is raised when the kernels have written
            for array in written:
                array._storage.count_write()
        return True

    def _is_worth_tracing(self, key: tuple[Any, ...], updates: Sequence[Update]) -> bool:
        """Not while a schedule changes some setting, such as the momentum, at every step."""
        is_settled = len(self._missed) < _MOST_PROGRAMS or key in self._missed
        self._missed = [*self._missed[-_MOST_PROGRAMS:], key]
        return is_settled and sum(update.grad.size for update in updates) >= _FEWEST_ELEMENTS


def _traced(
    rule: UpdateRule,
    optimizer: Any,
    settings: dict[str, Any],
    updates: Sequence[Update],
    kinds: Sequence[int],
) -> _Program | None:
    """None for a subclass's formula that needs real values, or more than the plain settings."""
    bare: Any = object.__new__(type(optimizer))
    if any(hasattr(bare, name) for name in vars(optimizer).keys() - settings.keys()):
        return None  # the formula would find the class's value, and not miss the optimizer's
    vars(bare).update(settings)
    try:
        program = _Program(rule, bare, updates, kinds)
    except (AttributeError, TypeError, MXNetError):
        return None
    return program if vars(bare) == settings else None
