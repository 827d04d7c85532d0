"""The tape: what was computed while recording, and the walk back through it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as onp

from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.errors import GradientError, ShapeError, TraceError
from minigluon.core.state import modes, state
from minigluon.core.types import Data

if TYPE_CHECKING:
    from minigluon.core.op import AnyOp, Attrs

# (wanted, head gradients, outputs, inputs) -> gradients of the inputs
Pullback: TypeAlias = Callable[..., Sequence[ndarray | None]]
# Where a gradient goes: to a result of an entry, or to the id of a variable.
Place: TypeAlias = "tuple[Entry, int] | int"

_clock = itertools.count()


class Entry:
    """One recorded step. It holds its results' memory, not the results, which point to it.

    If it `fills`, its pullback also takes `homes`: for each input, None or an array in which it may
    leave that gradient.
    """

    __slots__ = (
        "inputs",
        "name",
        "outputs",
        "places",
        "pullback",
        "time",
        "versions",
        "writes_in_place",
    )

    def __init__(
        self,
        name: str,
        pullback: Pullback,
        inputs: Sequence[ndarray],
        outputs: Sequence[ndarray],
        reads: Iterable[ndarray],
    ) -> None:
        self.name, self.writes_in_place = name, False
        self.time = next(_clock)
        self.pullback: Pullback | None = pullback
        # Plain loops: this runs for every recorded operation, and comprehensions cost a call each.
        self.places: list[Place | None] = []
        self.inputs: list[ndarray] = []
        for array in inputs:
            place = place_of(array)
            self.places.append(place)
            # An array off the tape may yet be assigned to, which can move it to new memory.
            self.inputs.append(array if place else wrap(array._data, array._storage))
        self.outputs: list[tuple[Data, Storage]] = []
        for array in outputs:
            self.outputs.append((array._data, array._storage))
        self.versions: list[tuple[Storage, int]] = []
        for array in reads:
            self.versions.append((array._storage, array._storage.version))

    def pull(
        self, wanted: Sequence[bool], heads: Sequence[ndarray | None], **buffers: Any
    ) -> Sequence[ndarray | None]:
        assert self.pullback is not None
        for storage, version in self.versions:
            if storage.version != version:
                raise overwritten(self.name)
        outputs = [*itertools.starmap(wrap, self.outputs)]
        for index, array in enumerate(outputs):
            array._source = (self, index)
        return self.pullback(wanted, heads, outputs, self.inputs, **buffers)

    def release(self) -> None:
        self.pullback, self.inputs, self.places, self.outputs, self.versions = None, [], [], [], []


def overwritten(name: str) -> GradientError:
    """The error for a step whose gradient needs values that are gone."""
    return GradientError(
        f"an array that {name} used or produced was overwritten after it was recorded, so its "
        "gradient would be wrong; call backward first, or write to a copy"
    )


def place_of(array: ndarray) -> Place | None:
    """Where the gradient of `array` goes, or None if nobody wants it."""
    source = array._source
    if source is not None and source[0].pullback is not None:
        return source
    return id(array) if array._grad is not None else None


def record(
    name: str,
    pullback: Pullback,
    inputs: Sequence[ndarray],
    outputs: Sequence[ndarray],
    reads: Iterable[ndarray],
) -> Entry:
    """Put a step on the tape. `reads` are the arrays that must be unchanged when it is pulled."""
    entry = Entry(name, pullback, inputs, outputs, reads)
    for index, array in enumerate(outputs):
        if array._data.dtype.kind == "f":
            array._source = (entry, index)
    return entry


def record_operator(
    op: AnyOp, attrs: Attrs, inputs: Sequence[ndarray], outputs: Sequence[ndarray]
) -> None:
    for array in inputs:
        if array._grad is not None or place_of(array) is not None:
            if op.statistics:  # a call in training mode may move them before this one is pulled
                inputs = [
                    x.detach().copy() if n in op.statistics else x for n, x in enumerate(inputs)
                ]
            pullback = partial(op.gradients, attrs=attrs)
            record(op.name, pullback, inputs, outputs, (*inputs, *outputs))
            return


def backward(
    heads: Sequence[ndarray], head_grads: Sequence[ndarray | None], retain_graph: bool
) -> None:
    """Write or add the gradient of every variable that the heads depend on to its `grad`."""
    entries = _history(heads)
    arrays = itertools.chain(heads, *(entry.inputs for entry in entries))
    variables = [*{id(array): array for array in arrays if array._grad is not None}.values()]
    with modes(recording=False, training=False):
        head_grads = [x if x is None else _apart_from_grads(x, variables) for x in head_grads]
        buffers = _gradient_buffers(entries, heads, variables)
        found = _propagate(entries, heads, head_grads, variables, retain_graph, buffers)
    for variable, gradient in zip(variables, found, strict=True):
        buffer = variable._grad
        assert buffer is not None
        if gradient is buffer and id(variable) in buffers:
            pass
        elif variable._grad_req == "write":
            buffer._data[...] = 0 if gradient is None else gradient._data
        elif gradient is not None:
            buffer._data += gradient._data
        buffer._storage.count_write()
        variable._grad_is_fresh = True


def _apart_from_grads(given: ndarray, variables: Sequence[ndarray]) -> ndarray:
    """A head gradient, or a copy if it is a `grad` that will be written while it is still read."""
    is_grad = any(x._grad is not None and x._grad._storage is given._storage for x in variables)
    return given.copy() if is_grad else given


def _gradient_buffers(
    entries: Sequence[Entry], heads: Sequence[ndarray], variables: Sequence[ndarray]
) -> dict[Place | None, ndarray]:
    """The `grad` of each variable that gets a single share, if nothing else here can read it."""
    if not any(entry.writes_in_place for entry in entries):
        return {}
    shares = Counter(itertools.chain(map(place_of, heads), *(entry.places for entry in entries)))
    read = {storage for entry in entries for storage, _ in entry.versions}
    buffers: dict[Place | None, ndarray] = {}
    for variable in variables:
        grad = variable._grad
        assert grad is not None
        is_free = grad.type == variable.type and not (
            grad._storage.has_views or grad._storage in read
        )
        if is_free and variable._grad_req == "write" and shares[id(variable)] == 1:
            buffers[id(variable)] = grad
            read.add(grad._storage)  # `mark_variables` can give two variables one array
    return buffers


def gradients(
    heads: Sequence[ndarray],
    head_grads: Sequence[ndarray | None],
    arrays: Sequence[ndarray],
    retain_graph: bool,
) -> list[ndarray | None]:
    """The gradients of `arrays`, None where none arrives. If recording, they are on the tape."""
    with modes(training=False):
        return _propagate(_history(heads), heads, head_grads, arrays, retain_graph, {})


def _history(heads: Sequence[ndarray]) -> list[Entry]:
    """The entries that the heads depend on, oldest first."""
    if state.trace is not None:
        raise TraceError("gradients cannot be taken inside a hybridized forward")
    for head in heads:
        if head._source is None and head._grad is None:
            raise GradientError(
                "this array has no recorded history: compute it inside `with autograd.record():` "
                "from parameters, or from arrays on which attach_grad() was called"
            )
    seen: set[Entry] = set()
    pending: list[Any] = [head._source for head in heads]
    while pending:
        place = pending.pop()
        if isinstance(place, tuple) and place[0] not in seen:
            if place[0].pullback is None:
                raise GradientError(
                    "an earlier backward freed this history; pass it retain_graph=True"
                )
            seen.add(place[0])
            pending += place[0].places
    return sorted(seen, key=lambda entry: entry.time)


def _propagate(
    entries: Sequence[Entry],
    heads: Sequence[ndarray],
    head_grads: Sequence[ndarray | None],
    targets: Sequence[ndarray],
    retain_graph: bool,
    buffers: Mapping[Place | None, ndarray],
) -> list[ndarray | None]:
    goals = [place_of(array) for array in targets]
    kept = set(goals)
    useful = kept - {None}  # the places from which a gradient can reach a target
    results = [[(entry, index) for index in range(len(entry.outputs))] for entry in entries]
    for entry, places in zip(entries, results, strict=True):
        if not useful.isdisjoint(entry.places):
            useful.update(places)

    sums: dict[Place | None, ndarray] = {}

    def contribute(place: Place | None, gradient: ndarray | None) -> None:
        if gradient is not None and place in useful:
            sums[place] = sums[place] + gradient if place in sums else gradient

    for head, given in zip(heads, head_grads, strict=True):
        contribute(place_of(head), _head_gradient(head, given))
    for entry, places in zip(reversed(entries), reversed(results), strict=True):
        wanted = [*map(useful.__contains__, entry.places)]
        if any(wanted) and not sums.keys().isdisjoint(places):
            arrived = [sums.get(x) if x in kept else sums.pop(x, None) for x in places]
            offer = {"buffers": [*map(buffers.get, entry.places)]} if entry.writes_in_place else {}
            found = entry.pull(wanted, arrived, **offer)
            for place, gradient in zip(entry.places, found, strict=True):
                contribute(place, gradient)
        if not retain_graph:
            entry.release()
    return [sums.get(goal) for goal in goals]


def _head_gradient(head: ndarray, given: ndarray | None) -> ndarray:
    if given is None:
        return wrap(onp.ones(head.shape, head.dtype), Storage(head.device))
    if given.shape != head.shape:
        raise ShapeError(f"the head gradient has shape {given.shape}; expected {head.shape}")
    return given.as_np_ndarray().astype(head.dtype, copy=False)
