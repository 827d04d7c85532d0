"""An optimizer's formula, traced into one program that updates all its weights in place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as onp

from minigluon.compiler.backend import backend_of
from minigluon.core.array import ndarray, wrap
from minigluon.core.device import HOST
from minigluon.core.errors import MXNetError, TraceError
from minigluon.core.state import state
from minigluon.core.storage import count_writes
from minigluon.core.types import FLOAT32, ArrayType, memory_of
from minigluon.graph.constants import split_constants
from minigluon.graph.passes import common_subexpressions
from minigluon.graph.python_state.places import StateGuard
from minigluon.graph.python_state.search import PythonState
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
    """What follows from the scalars alone, such as 1 - βᵗ, is left to Python and its float64.

    It holds while its `guard` on the globals and class attributes of the formula sees no change.
    """

    def __init__(
        self,
        rule: UpdateRule,
        optimizer: Any,
        updates: Sequence[Update],
        kinds: Sequence[int],
        guard: StateGuard,
    ) -> None:
        self.guard = guard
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
        uses = self._scalars.uses()
        self._is_read = [uses[value] > 0 for value in self._scalars.inputs]
        self._read: list[float] | None = None  # the latest scalars
        self._numbers = [wrap(onp.zeros(*x.type)) for x in self._scalars.outputs]  # what they gave

    def bound_to(self, arrays: list[ndarray], grads: int) -> Callable[[Sequence[float]], None]:
        """Make the step, given scalars. The `arrays` are so many `grads`, then those it writes."""
        run = self._executable.bound_to([*arrays, *self._numbers])
        written = [array._storage for array in arrays[grads:]]

        def step(scalars: Sequence[float]) -> None:
            if (read := [*compress(scalars, self._is_read)]) != self._read:
                self._set_numbers(scalars)
                self._read = read
            try:
                run()
            finally:  # Ctrl-C is raised when the kernels have written
                count_writes(written)

        return step

    def _set_numbers(self, scalars: Sequence[float]) -> None:
        self._read = None
        values = dict(zip(self._scalars.inputs, map(onp.float64, scalars), strict=True))
        for node in self._scalars.nodes:
            assert node.op.compute is not None
            values[node.output] = node.op.compute(*map(values.get, node.inputs), **node.attrs)
        for array, value in zip(self._numbers, self._scalars.outputs, strict=True):
            array._data[...] = values[value]


def _grouped(scalars: Sequence[dict[str, float]]) -> tuple[list[int], list[float]] | None:
    """Number the weights' scalars, equal ones alike. Also list the values of the distinct ones."""
    distinct: dict[tuple[Any, ...], int] = {}
    by_id = dict(zip(map(id, scalars), scalars, strict=True))  # most weights share one dict
    try:
        found = {n: distinct.setdefault((*x.items(),), len(distinct)) for n, x in by_id.items()}
    except TypeError:  # an array is not hashable
        return None
    kinds = [*map(found.__getitem__, map(id, scalars))]
    values = [value for items in distinct for _, value in items]
    return (kinds, values) if all(map(isinstance, values, repeat(_NUMBERS))) else None


def _lasting(optimizer: Any, changing: Sequence[str]) -> dict[str, Any]:
    attributes = vars(optimizer).copy()
    for name in changing:
        attributes.pop(name, None)
    return attributes  # type: ignore[no-any-return]


class _Plan(NamedTuple):
    """A step that can be taken again, for as long as the objects in its `guard` are the same."""

    program: _Program
    step: Callable[[Sequence[float]], None]
    arrays: list[ndarray]
    kinds: list[int]
    guard: list[object]


def _guard(
    optimizer: Any, changing: Sequence[str], given: Sequence[object], arrays: Sequence[ndarray]
) -> list[object]:
    attributes = _lasting(optimizer, changing)
    return [*given, *map(memory_of, arrays), *attributes, *attributes.values()]


class FusedSteps:
    """The programs of one optimizer. A copy starts empty."""

    def __init__(self) -> None:
        self._programs: dict[tuple[Any, ...], _Program | None] = {}
        self._missed: list[tuple[Any, ...]] = []  # since a program was last used again
        self._plan: _Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedSteps, ()

    def repeat(
        self,
        optimizer: Any,
        changing: Sequence[str],
        given: Sequence[object],
        scalars: Sequence[dict[str, float]],
    ) -> bool:
        """Take the latest step again with other scalars, or decline if more has changed."""
        if (plan := self._plan) is None or state.trace or state.reference:
            return False
        guard, grouped = _guard(optimizer, changing, given, plan.arrays), _grouped(scalars)
        is_same = len(guard) == len(plan.guard) and all(map(operator.is_, guard, plan.guard))
        if (
            not is_same
            or grouped is None
            or grouped[0] != plan.kinds
            or plan.program.guard.change()
        ):
            return False
        plan.step(grouped[1])
        return True

    def run(
        self,
        rule: UpdateRule,
        optimizer: Any,
        changing: Sequence[str],
        updates: Sequence[Update],
        given: Sequence[object] | None = None,
    ) -> bool:
        """Take the step, or decline. `changing` attributes reach the formula only as scalars.

        If the updates follow from nothing but the objects `given`, the step can be repeated.
        """
        self._plan, written = None, [array for update in updates for array in update.arrays]
        arrays = [*(update.grad for update in updates), *written]
        if state.trace or state.reference or len({x._storage for x in arrays}) < len(arrays):
            return False
        if (grouped := _grouped([update.scalars for update in updates])) is None:
            return False
        kinds, scalars = grouped
        lasting = _lasting(optimizer, changing)
        settings = {name: value for name, value in lasting.items() if isinstance(value, _PLAIN)}
        types = [(x._data.shape, x._data.dtype, x._storage.device.memory) for x in arrays]
        signatures = [(len(x.arrays), *x.scalars) for x in updates]
        key = *vars(optimizer), *settings.items(), *kinds, *types, *signatures
        if (known := self._programs.get(key)) and known.guard.change():
            self._programs[key] = None  # a schedule may change it at every step
        if key in self._programs:
            self._missed.clear()
        elif self._is_worth_tracing(key, updates):
            if len(self._programs) >= _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = _traced(rule, optimizer, settings, updates, kinds)
        program = self._programs.get(key)
        if program is None or not all(map(_is_writable, written)):
            return False
        step = program.bound_to(arrays, len(updates))
        step(scalars)
        if given is not None:
            guard = _guard(optimizer, changing, given, arrays)
            self._plan = _Plan(program, step, arrays, kinds, guard)
        return True

    def _is_worth_tracing(self, key: tuple[Any, ...], updates: Sequence[Update]) -> bool:
        """Not while a schedule changes some setting, such as the momentum, at every step."""
        is_settled = len(self._missed) < _MOST_PROGRAMS or key in self._missed
        self._missed = [*self._missed[-_MOST_PROGRAMS:], key]
        memories = {x.device.memory for update in updates for x in (update.grad, *update.arrays)}
        is_small = sum(update.grad.size for update in updates) < _FEWEST_ELEMENTS
        return is_settled and len(memories) == 1 and not (is_small and HOST in memories)


def _is_writable(array: ndarray) -> bool:
    return not isinstance(array._data, onp.ndarray) or array._data.flags.writeable


def _traced(
    rule: UpdateRule,
    optimizer: Any,
    settings: dict[str, Any],
    updates: Sequence[Update],
    kinds: Sequence[int],
) -> _Program | None:
    """None for a formula that needs real values or more than plain settings, or has effects."""
    bare: Any = object.__new__(type(optimizer))
    if any(hasattr(bare, name) for name in vars(optimizer).keys() - settings.keys()):
        return None  # the formula would find the class's value, and not miss the optimizer's
    vars(bare).update(settings)
    python, program = PythonState([bare]), None
    with suppress(AttributeError, TypeError, MXNetError):
        program = _Program(rule, bare, updates, kinds, StateGuard(python.guarded()))
    for place in (changes := python.changes()):
        place.undo()
    return None if changes or vars(bare) != settings else program
