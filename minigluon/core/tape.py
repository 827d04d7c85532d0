"""The tape: recording operations, and reverse-mode differentiation through them."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import HOST
from minigluon.core.errors import GradientError, ShapeError, TraceError
from minigluon.core.registry import GPUS
from minigluon.core.replay import Replay, Replays
from minigluon.core.row_sparse import Rows, add_rows, clear_rows, is_row_sparse
from minigluon.core.state import modes, state
from minigluon.core.storage import ones
from minigluon.core.types import ArrayType, Data, memory_of

if TYPE_CHECKING:
    from minigluon.core.op import AnyOp, Attrs

# (wanted, head gradients, outputs, inputs) -> gradients of the inputs
VJP: TypeAlias = Callable[..., Sequence[ndarray | None]]
# Where a gradient goes: to a result of an entry, or to the id of a variable.
Edge: TypeAlias = "tuple[Entry, int] | int"

LARGE = 1 << 14  # elements, from which it pays to free what no gradient reads
_clock = itertools.count()
_first, _time_of = operator.itemgetter(0), operator.attrgetter("time")
_reach_of = operator.attrgetter("reach")
_form_of = operator.attrgetter("_data.shape", "_data.dtype", "_storage.device.memory")


class Entry:
    """One recorded operation. It holds its outputs' memory, not the outputs, which point to it.

    If it `writes_in_place`, its VJP keeps its own values. In their place it takes, for each input,
    None, a gradient buffer that it may write into, or the class `Rows` if it may return those. Such
    an entry stands for many operations. If some outputs do not depend on all inputs, `reach` lists
    the inputs of each. If some depend on others, `complete(heads, index)` gives the whole gradient
    of an output.
    """

    __slots__ = (
        "complete",
        "edges",
        "inputs",
        "name",
        "outputs",
        "reach",
        "replays",
        "retained",
        "time",
        "versions",
        "vjp",
        "writes_in_place",
    )

    variables_end_history: ClassVar[bool] = False  # as in MXNet 1.x

    def __init__(
        self,
        name: str,
        vjp: VJP,
        inputs: Sequence[ndarray],
        outputs: Sequence[ndarray],
        reads: Iterable[ndarray],
    ) -> None:
        self.name, self.writes_in_place = name, False
        self.reach: Sequence[Sequence[int]] | None = None
        self.complete: Callable[[Sequence[ndarray | None], int], ndarray | None] | None = None
        self.retained: tuple[weakref.ref[ndarray], ...] = ()  # results that became variables
        self.time = next(_clock)
        self.vjp: VJP | None = vjp
        self.replays: Replays | None = None
        # Plain loops: this runs for every recorded operation, and they beat `map` on so few items.
        self.edges: list[Edge | None] = []
        self.inputs: list[ndarray] = []
        for array in inputs:
            edge = edge_of(array)
            self.edges.append(edge)
            # An array off the tape may yet be assigned to, which can move it to new memory.
            self.inputs.append(array if edge else wrap(array._data, array._storage))
        self.outputs: list[tuple[Data, Storage]] = []
        for array in outputs:
            self.outputs.append((array._data, array._storage))
        self.versions: list[tuple[Storage, int]] = []
        for array in reads:
            self.versions.append((array._storage, array._storage.version))

    def run_vjp(
        self,
        wanted: Sequence[bool],
        heads: Sequence[ndarray | None],
        buffers: Sequence[ndarray | None] = (),
    ) -> Sequence[ndarray | None]:
        """Return the inputs' gradients. Raise if an array that the VJP reads was overwritten."""
        assert self.vjp is not None
        for storage, version in self.versions:
            if storage.version != version:
                raise overwritten(self.name)
        if self.writes_in_place:
            return self.vjp(wanted, heads, buffers)
        if self.replays is not None and not (state.recording or GPUS or state.amp):
            (head,), ((output, storage),) = heads, self.outputs
            given = [head._data, output, *map(memory_of, self.inputs)]  # type: ignore[union-attr]
            if type(replay := self.replays.get(key := (*wanted,))) is Replay:
                return replay.arrays(given, heads, storage.device)
            vjp = self.vjp
            self.replays.count(key, lambda dy, y, *x: vjp(wanted, [dy], [y], x), given)
        outputs = [*itertools.starmap(wrap, self.outputs)]
        for index, array in enumerate(outputs):
            array._source = (self, index)
        if GPUS and outputs:
            with outputs[0].device:  # for the arrays that it makes
                return self.vjp(wanted, heads, outputs, self.inputs)
        return self.vjp(wanted, heads, outputs, self.inputs)

    def keep_only_types(self) -> None:
        """Let go of the values of the inputs and outputs, which the VJP must not read."""
        for number, array in enumerate(self.inputs):
            if array._grad is None:
                self.inputs[number] = wrap(array.type.dummy(), array._storage)
        self.outputs = [(ArrayType(x.shape, x.dtype).dummy(), own) for x, own in self.outputs]

    def retain(self, result: ndarray) -> bool:
        """Have `backward` fill the `grad` of a result too. Return whether it keeps its history."""
        if self.vjp is None or self.variables_end_history:
            return False
        self.retained += (weakref.ref(result),)
        return True

    def release(self) -> None:
        self.vjp, self.inputs, self.edges, self.outputs, self.versions = None, [], [], [], []
        self.complete = None


def overwritten(name: str) -> GradientError:
    """Make the error for a VJP whose saved values were overwritten."""
    return GradientError(
        f"an array that {name} used or produced was overwritten after it was recorded, so its "
        "gradient would be wrong; call backward first, or write to a copy"
    )


def edge_of(array: ndarray) -> Edge | None:
    """Return where the gradient of `array` goes, or None if it needs none."""
    source = array._source
    if source is not None and source[0].vjp is not None:
        return source
    return id(array) if array._grad is not None else None


def record(
    name: str,
    vjp: VJP,
    inputs: Sequence[ndarray],
    outputs: Sequence[ndarray],
    reads: Iterable[ndarray],
) -> Entry:
    """Put an operation on the tape. `reads` must be unchanged when its VJP runs."""
    entry = Entry(name, vjp, inputs, outputs, reads)
    for index, array in enumerate(outputs):
        if array._data.dtype.kind == "f":
            array._source = (entry, index)
    return entry


def record_operator(
    op: AnyOp,
    attrs: Attrs,
    inputs: Sequence[ndarray],
    outputs: Sequence[ndarray],
    replays: Replays | None = None,
) -> None:
    """Put an operator's call on the tape, if any input needs a gradient.

    `replays` are those of the VJPs of all calls with these attributes and types.
    """
    for array in inputs:
        if array._grad is not None or (array._source and array._source[0].vjp):
            break
    else:
        return
    if op.statistics:  # a call in training mode may move them before this one's VJP runs
        inputs = [x.detach().copy() if n in op.statistics else x for n, x in enumerate(inputs)]
    vjp: VJP = partial(op.gradients, attrs=attrs)
    is_large = array._data.size >= LARGE
    if is_large and op.view:
        vjp, replays = partial(_without_copies, vjp), None
    entry = Entry(op.name, vjp, inputs, outputs, (*inputs, *outputs))
    entry.replays = replays
    if is_large and op.is_affine:
        entry.keep_only_types()
    follows_all = array._data.dtype.kind != "f" and op.grad is not None  # see `follows_integers`
    for index, output in enumerate(outputs):
        if follows_all or output._data.dtype.kind == "f":
            output._source = (entry, index)


def _without_copies(vjp: VJP, *arguments: Any) -> Sequence[ndarray | None]:
    with modes(shares_views=not state.recording):
        return vjp(*arguments)


def follows_integers(arrays: Iterable[ndarray]) -> bool:
    """Whether integers among the arrays need a gradient, which no compiled graph computes.

    Integer results are on the tape only if they come from integer variables.
    """
    return state.recording and any(x._is_on_tape() for x in arrays if x._data.dtype.kind != "f")


def backward(
    heads: Sequence[ndarray], head_grads: Sequence[ndarray | None], retain_graph: bool
) -> None:
    """Write or add the gradient of every variable that the heads depend on to its `grad`."""
    entries, reached = _history(heads)
    retained = [x for entry in entries for ref in entry.retained if (x := ref()) is not None]
    arrays = itertools.chain(heads, retained, *(entry.inputs for entry in entries))
    variables = [*{id(array): array for array in arrays if array._grad is not None}.values()]
    if any(map(_reach_of, entries)):
        for variable in variables:
            variable._grad_is_spared = edge_of(variable) not in reached
        variables = [variable for variable in variables if not variable._grad_is_spared]
    with modes(recording=False, training=False):
        head_grads = [x if x is None else _unaliased(x, variables) for x in head_grads]
        buffers = _gradient_buffers(entries, heads, variables)
        found = _propagate(entries, heads, head_grads, variables, retain_graph, buffers)
    gradient: Any
    for variable, gradient in zip(variables, found, strict=True):
        buffer = variable._grad
        assert buffer is not None
        if type(gradient) is Rows:
            if variable._grad_req == "write":
                clear_rows(buffer)
            add_rows(buffer, gradient)
            variable._grad_is_fresh, variable._grad_is_spared = True, False
            continue
        if gradient is buffer and id(variable) in buffers:
            pass
        elif variable._grad_req == "write":
            buffer._data[...] = 0 if gradient is None else gradient._data
        elif gradient is not None and buffer.device.memory == HOST:
            buffer._data += gradient._data
        elif gradient is not None:
            with modes(recording=False):
                buffer._data[...] = (buffer.as_np_ndarray() + gradient)._data
        buffer._storage.count_write()
        variable._grad_is_fresh, variable._grad_is_spared = True, False


def _unaliased(given: ndarray, variables: Sequence[ndarray]) -> ndarray:
    """Copy a head gradient if it shares memory with a gradient buffer that will be written."""
    is_grad = any(x._grad is not None and x._grad._storage is given._storage for x in variables)
    return given.copy() if is_grad else given


def _gradient_buffers(
    entries: Sequence[Entry], heads: Sequence[ndarray], variables: Sequence[ndarray]
) -> dict[Edge | None, ndarray]:
    """Find the buffers that VJPs may write in place: those with one contribution and no reader."""
    if not any(entry.writes_in_place for entry in entries):
        return {}
    edges = [*map(edge_of, heads)]
    read: set[Storage] = set()
    for entry in entries:
        edges += entry.edges
        read.update(map(_first, entry.versions))
    repeated = () if len(set(edges)) == len(edges) else _repeated(edges)
    buffers: dict[Edge | None, Any] = {}
    for variable in variables:
        grad, key = variable._grad, id(variable)
        assert grad is not None
        storage = grad._storage
        is_free = not (storage.has_views or storage in read or key in repeated)
        if is_row_sparse(grad) and variable._source is None:
            buffers[key] = Rows
        elif is_free and variable._grad_req == "write" and _form_of(grad) == _form_of(variable):
            buffers[key] = grad
            read.add(storage)  # `mark_variables` can give two variables one array
    return buffers


def _repeated(edges: Sequence[Edge | None]) -> set[Edge | None]:
    return {edge for edge, count in Counter(edges).items() if count > 1}


def gradients(
    heads: Sequence[ndarray],
    head_grads: Sequence[ndarray | None],
    arrays: Sequence[ndarray],
    retain_graph: bool,
) -> list[ndarray | None]:
    """Return the gradients of `arrays`, None if unreached. If recording, they are on the tape."""
    with modes(training=False):
        return _propagate(_history(heads)[0], heads, head_grads, arrays, retain_graph, {})


def _history(heads: Sequence[ndarray]) -> tuple[list[Entry], set[Edge | None]]:
    """Return the entries that the heads depend on, oldest first, and the edges that they reach."""
    if state.trace is not None:
        raise TraceError("gradients cannot be taken inside a hybridized forward")
    for head in heads:
        if head._source is None and head._grad is None:
            raise GradientError(
                "this array has no recorded history: compute it inside `with autograd.record():` "
                "from parameters, or from arrays on which attach_grad() was called"
            )
    seen: set[Entry] = set()
    reached: set[Edge | None] = {id(head) for head in heads}
    pending: list[Edge | None] = [head._source for head in heads]
    while pending:
        edge = pending.pop()
        if type(edge) is tuple and edge not in reached:
            entry, index = edge
            if entry.vjp is None:
                raise GradientError(
                    "an earlier backward freed this history; pass it retain_graph=True"
                )
            if entry.reach is not None:
                pending += map(entry.edges.__getitem__, entry.reach[index])
            elif entry not in seen:
                pending += entry.edges
            seen.add(entry)
        reached.add(edge)
    return sorted(seen, key=_time_of), reached


def _propagate(
    entries: Sequence[Entry],
    heads: Sequence[ndarray],
    head_grads: Sequence[ndarray | None],
    targets: Sequence[ndarray],
    retain_graph: bool,
    buffers: Mapping[Edge | None, ndarray],
) -> list[ndarray | None]:
    """Run the entries' VJPs in reverse order, and return the gradients of `targets`."""
    goals = [*map(edge_of, targets)]
    kept = set(goals)
    useful = kept - {None}  # the edges from which a gradient can reach a target
    results = []
    for entry in entries:  # plain loops, since a comprehension costs a call
        count = len(entry.outputs)
        results.append(edges := [(entry, 0)] if count == 1 else [(entry, n) for n in range(count)])
        if not useful.isdisjoint(entry.edges) or (entry.complete and not kept.isdisjoint(edges)):
            useful.update(edges)

    sums: dict[Edge | None, ndarray] = {}

    def contribute(edges: Iterable[Edge | None], gradients: Iterable[ndarray | None]) -> None:
        for edge, gradient in zip(edges, gradients, strict=True):
            if gradient is not None and edge in useful:
                sums[edge] = sums[edge] + gradient if edge in sums else gradient

    contribute(
        map(edge_of, heads), itertools.starmap(_head_gradient, zip(heads, head_grads, strict=True))
    )
    for entry, edges in zip(reversed(entries), reversed(results), strict=True):
        arrived, has_arrived = [], False
        for edge in edges:
            arrived.append(head := sums.get(edge) if edge in kept else sums.pop(edge, None))
            has_arrived |= head is not None
        if has_arrived and entry.complete is not None:
            for edge in kept.intersection(edges):  # type: ignore[assignment]
                if (whole := entry.complete(arrived, edge[1])) is not None:
                    sums[edge] = whole
        if has_arrived and any(wanted := [*map(useful.__contains__, entry.edges)]):
            own = [*map(buffers.get, entry.edges)] if entry.writes_in_place else ()
            contribute(entry.edges, entry.run_vjp(wanted, arrived, own))
        if not retain_graph:
            entry.release()
    return [*map(sums.get, goals)]


def _head_gradient(head: ndarray, given: ndarray | None) -> ndarray:
    if given is None:
        return wrap(ones(head.type, head.device), Storage(head.device))
    if given.shape != head.shape:
        raise ShapeError(f"the head gradient has shape {given.shape}; expected {head.shape}")
    return given.as_np_ndarray()._beside(head).astype(head.dtype, copy=False)
