"""The cache of a hybridized block's graphs, one for each call signature, and its history."""

from __future__ import annotations

import copy
import enum
import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as onp

from minigluon.compiler.backend import backend_of
from minigluon.compiler.function import GraphFunction
from minigluon.compiler.segments import Measure, SegmentedFunction
from minigluon.compiler.variants import Pattern, Shapes, Sizes, Variants
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.device import Device, current_device
from minigluon.core.errors import DTypeError, MXNetError, TraceError
from minigluon.core.locks import Locked
from minigluon.core.sizes import map_sizes, pinned
from minigluon.core.state import state
from minigluon.core.storage import latest_write
from minigluon.core.types import ArrayType
from minigluon.graph.notices import warn_if
from minigluon.graph.source import warn
from minigluon.graph.tracer import COUNTER, NeedsEagerRun, SideEffect, Trace
from minigluon.nn.block import Block
from minigluon.nn.hybridize.guards import Snapshot
from minigluon.nn.hybridize.op_hooks import HookedFunction, OpHook
from minigluon.nn.hybridize.shortcut import Shortcut, in_full, predicting
from minigluon.nn.hybridize.side_effects import Containers, InPlace
from minigluon.nn.hybridize.trace import BlockTrace, Signature, Traced, passes_due

_Function: TypeAlias = GraphFunction | SegmentedFunction | HookedFunction

_MOST_FAMILIES = 64
_MOST_RECENT = 64
_MOST_RETRACES = 32  # before a warning
# Traces in a row that change Python's state, before a block runs eagerly: of the very same call,
# and of any sizes. A table that is kept for each size takes one trace for each.
_MOST_EFFECTS, _MOST_EFFECTS_IN_ALL = 3, 16
_IMMUTABLE = (type(None), int, float, str, bytes, type, enum.Enum, onp.generic, onp.dtype, Device)
_ONLY_ARRAYS = frozenset([ndarray])
_ONE_RESULT = tree.flatten((COUNTER, (), {}))[1]  # the structure of a call without effects
_MOST_SIGNATURES = 1024
_signatures: dict[tuple[object, ...], Signature] = {}
_description_of = operator.attrgetter(
    "_data.shape", "_data.dtype", "_storage.device.device_type", "_storage.device.device_id"
)


def _check_argument(value: object) -> object:
    if not isinstance(value, _IMMUTABLE):
        kind = "a NumPy array" if isinstance(value, onp.ndarray) else type(value).__name__
        raise DTypeError(
            f"an argument is {kind}; a hybridized block takes minigluon arrays (see mx.np.array), "
            "numbers, strings and None, alone or in lists, tuples, dicts and dataclasses"
        )
    return value


def signature_of(
    args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[list[ndarray], Signature]:
    mode = state.training, state.recording, state.amp_in_blocks
    is_usual = not kwargs and _ONLY_ARRAYS.issuperset(map(type, args)) and state.trace is None
    if is_usual and (len(args) < 2 or len({*map(id, args)}) == len(args)):
        return _signature_of_arrays(args, mode)
    signs: list[float] = []

    def describe(value: object) -> object:
        if isinstance(value, float | onp.floating):
            signs.append(math.copysign(1, value))
        return _check_argument(value)

    arrays, structure = tree.flatten((args, kwargs), describe, records=True)
    types = tuple([array.type for array in arrays])
    devices = tuple([array._storage.device for array in arrays])
    return arrays, Signature(structure, types, devices, *mode, tuple(signs), _repeats(arrays))


def _repeats(arrays: list[ndarray]) -> tuple[int, ...]:
    first: dict[int, int] = {}
    positions = tuple([first.setdefault(id(array), n) for n, array in enumerate(arrays)])
    return positions if len(first) < len(arrays) else ()


def _signature_of_arrays(
    args: tuple[Any, ...], mode: tuple[Any, ...]
) -> tuple[list[ndarray], Signature]:
    """The usual call, whose signature is looked up and not built."""
    key = *map(_description_of, args), *mode
    if (signature := _signatures.get(key)) is None:
        if len(_signatures) >= _MOST_SIGNATURES:
            _signatures.clear()
        types, devices = tuple(x.type for x in args), tuple(x.device for x in args)
        signature = _signatures[key] = Signature(tree.flatten((args, {}))[1], types, devices, *mode)
    return list(args), signature


class CachedGraph:
    """One trace of a block, its compiled `function`, and a guard that names any `change`.

    `function` is None if the block has to run eagerly: for the sake of hooks inside it, because a
    size depends on the data in a loop or a branch, or because it spans the host and a GPU, or two.
    A trace that changed Python's state serves one call at most, and `effect` says why.
    """

    def __init__(
        self,
        block: Block,
        signature: Signature,
        arrays: list[ndarray],
        variants: Variants[CachedGraph] | None = None,
    ) -> None:
        self.pattern, (trace, traced) = (variants or Variants()).trace(
            _split(signature)[1], lambda pattern: _trace(block, signature, arrays, pattern)
        )
        self.function: _Function | None = None
        self.device = (*trace.devices.values(), current_device())[0]
        if traced:
            self.traced = replace(traced, graph=self.pattern.simplified(traced.graph))
            self.function = self._compiled(block._op_hook)
            trace.effects.keep()
        self.effect = trace.effects.reason
        self.undo = trace.undo if traced and self.effect else None  # for a call that is not made
        guarded = trace.watched, trace.edited, trace.shapes_read, trace.effects.python
        self._snapshot = snapshot = Snapshot(*guarded, trace.temporary)
        self.change: Callable[[], str] = (
            (lambda: "Python's state") if self.effect else snapshot.change
        )
        self.minds_aliases = bool(snapshot.identified or (traced and traced.edits_arguments))
        if self.undo is None:
            trace.close()

    def eager(self) -> CachedGraph:
        """Return an entry that has these calls run eagerly, whatever changes."""
        entry = copy.copy(self)
        entry.function, entry.undo, entry.change = None, None, str
        return entry

    def is_aliased(self, arrays: list[ndarray], arguments: object) -> bool:
        """Whether `forward` would reach an argument in a second way, where the trace had a copy."""
        return self._snapshot.holds_any([*arrays, *Containers(arguments, records=True)])

    def shortcut(
        self, args: tuple[Any, ...], sizes: Sizes, result: Any, same_weights: bool
    ) -> Shortcut | None:
        """Make one from a call that has returned, unless each such call needs watching."""
        function, traced = self.function, self.traced
        is_usual = _ONLY_ARRAYS.issuperset(map(type, args)) and len({*map(id, args)}) == len(args)
        if not is_usual or type(function) is not GraphFunction:
            return None
        if self.minds_aliases or self.effect or result is None:
            return None
        has_effects = traced.structure != _ONE_RESULT or traced.written or traced.notices
        if has_effects or state.recording or state.reference:
            run = in_full(lambda arrays: self(arrays, sizes, ((*arrays,), {})))
        elif same_weights and (
            pinned := function.inference.pinned([*args, *traced.captured], sizes)
        ):
            run = predicting(pinned, result.device)
        else:
            return None
        return Shortcut(run, self.change, args)

    def _compiled(self, hook: OpHook | None) -> _Function:
        graph, captured = self.traced.graph, self.traced.captured
        arguments = len(graph.inputs) - len(captured)
        weights = [False] * arguments + [True] * len(captured)
        counter = next((n for n, x in enumerate(captured, arguments) if x is COUNTER), None)
        if hook is not None:
            return HookedFunction(hook, graph, self.traced.written, counter)
        given = backend_of(self.device).compile, graph, weights, self.traced.written, counter
        if any(node.op.dynamic for node in graph.nodes):
            return SegmentedFunction(*given, self.pattern)
        return GraphFunction(*given)

    def __call__(self, arrays: list[ndarray], sizes: Sizes, arguments: object) -> Any:
        assert self.function is not None
        outputs = self.function([*arrays, *self.traced.captured], sizes)
        for message in reversed(self.traced.notices):
            warn_if(outputs.pop(), message)
        for number, device in self.traced.moved.items():
            outputs[number]._storage.device = device
        if self.traced.structure == _ONE_RESULT:
            return outputs[0]
        outputs = [*map([*arrays, *outputs].__getitem__, self.traced.sources)]
        result, values, edits = tree.unflatten(self.traced.structure, outputs)
        if values:
            _store_all(dict(zip(self.traced.attributes(), values, strict=True)))
        if edits:
            containers = Containers(arguments, records=True)
            if containers.repeats_any(edits):
                raise TraceError(
                    "forward changes a list or dict that it is given twice, which a graph cannot "
                    "follow; pass a copy"
                )
            containers.apply(edits)
        return result


def _trace(
    block: Block, signature: Signature, arrays: list[ndarray], pattern: Pattern
) -> tuple[BlockTrace, Traced | None]:
    """Trace a call on the pattern's shapes. There is no graph if the block must run eagerly."""
    # Passes of the user's get the kind of graph that they get in an export.
    exportable = not all(step.named.automatic for step in passes_due(block, signature))
    trace = BlockTrace(block, exportable=exportable, live=True)
    is_symbolic = bool(pattern.env.symbols)  # in its inputs; the data may add symbols later
    try:
        traced = _run(trace, signature, arrays, pattern)
        if pattern.env.symbols:
            trace.effects.refuse_sizes(trace.watched)
        if len(trace.devices) <= 1:
            return trace, traced
    except SideEffect as effect:
        trace.effects.reason = effect.args[0]
    except NeedsEagerRun:
        pass
    except Exception as error:
        if is_symbolic:  # it will be traced again with plain numbers
            trace.undo()
        # A size from the data is never a plain number in a graph.
        if is_symbolic or not pattern.env.symbols or isinstance(error, MXNetError):
            raise
    trace.undo()
    return trace, None


def _run(
    trace: BlockTrace, signature: Signature, arrays: list[ndarray], pattern: Pattern
) -> Traced:
    types = tuple(map(ArrayType.with_shape, signature.types, pattern.shapes))
    integers = [number for (number,) in pattern.shapes[len(types) :]]
    if not trace.exportable:
        trace.measure = Measure(pattern, arrays)
        structure = tree.map_integers(signature.structure, lambda _: integers.pop(0))
        return trace.run(signature._replace(structure=structure, types=types))
    map_sizes(pinned, integers)
    traced, replaying = trace.run(signature), Trace()
    replaying.measure = Measure(pattern, [*arrays, *traced.captured])
    return traced.replayed(replaying, types, signature.recording)


def _store_all(values: dict[tuple[Block, str], object]) -> None:
    edited = [  # all are looked at before any is changed, because blocks may share a list
        (Containers(vars(block)[name]), value.edits)
        for (block, name), value in values.items()
        if isinstance(value, InPlace)
    ]
    for containers, edits in edited:
        containers.apply(edits)
    for (block, name), value in values.items():
        if not isinstance(value, InPlace):
            _store(block, name, value)


def _store(block: Block, name: str, value: object) -> None:
    """Set an attribute as `forward` did. It counts as a change only if a graph could notice."""
    old_arrays, old_structure = tree.flatten(vars(block).get(name), id)
    arrays, structure = tree.flatten(value, id)
    noticed = any(array._storage.captured for array in old_arrays) or old_structure != structure
    if noticed or [x.dtype for x in old_arrays] != [x.dtype for x in arrays]:
        block._touch(name)
    vars(block)[name] = value


class GraphCache(Locked):
    """Keeps the graphs used most recently. A copy of it starts empty."""

    def __init__(self) -> None:
        super().__init__()
        self.last_call: Signature | None = None
        self.shortcut: Shortcut | None = None  # for that call
        self.repeats = False  # whether it was like the one before it
        self.has_same_weights = False
        self._stamp: object = None
        self.history = History()
        self._was_cleared = False  # since the last trace
        self._families: dict[Signature, Variants[CachedGraph]] = {}  # by all but the sizes
        self._effects: dict[Signature, list[Shapes]] = {}  # a family's latest traces that had one
        self._recent: dict[Signature, tuple[CachedGraph, Sizes]] = {}

    def __reduce__(self) -> tuple[type[GraphCache], tuple[()]]:
        return GraphCache, ()

    def __copy__(self) -> GraphCache:
        duplicate = GraphCache()
        duplicate.last_call = self.last_call  # so that a shallow copy of a block can be exported
        return duplicate

    def clear(self) -> None:
        with self._lock:
            self.shortcut = None
            self._was_cleared |= bool(self._families)
            self._families.clear()
            self._effects.clear()
            self._recent.clear()

    def peek(self, signature: Signature) -> tuple[CachedGraph, Sizes] | None:
        """The graph that such a call would run without tracing, and the values of its symbols."""
        family, shapes = _split(signature)
        found = self._families.get(family, Variants()).find(shapes)
        return None if found is None or found[0].change() else found

    def get(
        self, block: Block, signature: Signature, arrays: list[ndarray], shapes: Shapes = ()
    ) -> tuple[CachedGraph, Sizes]:
        """Return the graph for a call, and the values of its symbols. Trace it if need be.

        `shapes` are those of an `OtherSizes` that the last graph for this call raised.
        """
        with self._lock:
            found = None if shapes else self._recent.get(signature)
            if found is None or found[0].change():
                if len(self._recent) >= _MOST_RECENT:
                    self._recent.clear()
                graph = self._find_or_trace(block, signature, arrays, shapes)
                sizes = graph.pattern.match(_split(signature)[1])
                assert sizes is not None
                found = self._recent[signature] = graph, sizes
            self.repeats = signature is self.last_call
            self.has_same_weights = self._stamp is latest_write[0]
            self.last_call, self.shortcut, self._stamp = signature, None, latest_write[0]
            return found

    def _find_or_trace(
        self, block: Block, signature: Signature, arrays: list[ndarray], known: Shapes
    ) -> CachedGraph:
        family, shapes = _split(signature)
        variants = self._families[family] = self._families.pop(family, Variants())
        if len(self._families) > _MOST_FAMILIES:
            del self._families[next(iter(self._families))]
        reason = ""
        while found := variants.find(known or shapes):
            if not (change := found[0].change()):
                return found[0]
            reason = f"{change} changed"
            variants.discard(found[0])
        if not reason:
            reason = retrace_reason(self.last_call, signature)
            reason = f"the data gave a result of shape {known[-1]}" if known else reason
            if line := variants.failed_guard(known or shapes):
                reason += f", and a size steers Python at {line}"
        graph = CachedGraph(block, signature, arrays, variants)
        self.history.add(block, "it was hybridized again" if self._was_cleared else reason)
        self._was_cleared = False
        self._recent.clear()  # which lets go of the graphs that were dropped
        effects = [*self._effects.pop(family, ()), shapes] * bool(graph.effect)
        self._effects |= {family: effects} if effects else {}
        gives_up = effects.count(shapes) >= _MOST_EFFECTS or len(effects) >= _MOST_EFFECTS_IN_ALL
        variants.add(graph.pattern, graph.eager() if gives_up else graph)
        if gives_up:
            warn(
                f"{type(block).__name__} runs eagerly until it is hybridized again, because in "
                f"every call {graph.effect}"
            )
        return graph


def _split(signature: Signature) -> tuple[Signature, Shapes]:
    """Separate a call's shapes from the rest of its signature, which keeps only their lengths.

    An integer argument, such as a position in a cache, counts as one more shape.
    """
    shapes = [shape for shape, _ in signature.types]
    structure = tree.map_integers(signature.structure, lambda number: shapes.append((number,)))
    ranks: Any = tuple([(len(shape), dtype) for shape, dtype in signature.types])
    return signature._replace(structure=structure, types=ranks), tuple(shapes)


class History:
    """The latest traces of one block, as their numbers and reasons."""

    def __init__(self) -> None:
        self.entries: deque[tuple[int, str]] = deque(maxlen=_MOST_RETRACES)

    def add(self, block: object, reason: str) -> None:
        number = self.entries[-1][0] + 1 if self.entries else 1
        self.entries.append((number, reason))
        if number == _MOST_RETRACES:
            warn(
                f"{type(block).__name__} has been traced {number} times, now because {reason}. "
                "Pass numbers that vary as arrays, and sizes only to operators; "
                "minigluon.debug.retraces(block) lists the reasons"
            )


def retrace_reason(last: Signature | None, new: Signature) -> str:
    """Say how a call that missed the cache differs from the one before."""
    return (
        "it is the first call"
        if last is None
        else "; ".join(_differences(last, new)) or "its graph was dropped"
    )


def _differences(last: Signature, new: Signature) -> Iterator[str]:
    if last.structure != new.structure:
        before, now = (tree.unflatten(s.structure, map(str, s.types)) for s in (last, new))
        yield f"the arguments are {now}, not {before}"
    else:
        for index, (old, kind) in enumerate(zip(last.types, new.types, strict=True)):
            if old != kind:
                yield f"array {index} is {kind}, not {old}"
    if last.structure == new.structure and last.devices != new.devices:
        yield f"the arrays are on {new.devices}"
    if last.structure == new.structure and last.signs != new.signs:
        yield "a zero among the arguments has the other sign"
    if last.structure == new.structure and last.repeats != new.repeats:
        yield "an array is given twice" if new.repeats else "no array is given twice"
    if last.amp != new.amp:
        yield "the settings of AMP have changed"
    for mode in ("training", "recording"):
        if getattr(last, mode) != getattr(new, mode):
            yield f"{mode} is {'on' if getattr(new, mode) else 'off'}"
