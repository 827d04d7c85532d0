"""Graphs as callable functions: compiled, with their writes and their VJPs."""

from __future__ import annotations

import abc
import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple, Protocol

import numpy as onp

from minigluon.compiler.executable import Pinned
from minigluon.compiler.passes.attention.recomputation import recompute_scores
from minigluon.compiler.primitives import laid_out
from minigluon.compiler.reach import with_reach
from minigluon.compiler.variants import MOST_VARIANTS, Sizes
from minigluon.core import random, tape
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import CPU, UNCOMMITTED, current_device
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.locks import setting_up
from minigluon.core.row_sparse import Rows
from minigluon.core.size_functions import size_function
from minigluon.core.state import modes, state
from minigluon.core.storage import device_of
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import BOOL, Data, memory_of
from minigluon.graph.autodiff import Backward, backpropagate, dependents, differentiate, sources
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import common_subexpressions
from minigluon.graph.specialization import resampled, specialized
from minigluon.graph.tracer import as_counter, next_key
from minigluon.ops.elementwise import add
from minigluon.ops.indexing import unslice

Mask = tuple[bool, ...]

_is_given = functools.partial(operator.is_not, None)
_storage_of = operator.attrgetter("_storage")
_version_of = operator.attrgetter("_storage", "_storage.version")
_UNUSED = Storage()  # of saved values, which a backward graph takes as they are


class Executable(Protocol):
    """A graph compiled by a back end."""

    graph: Graph

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        """The graph that prepares the fixed inputs, and the graph of kernels, at the samples."""

    def pinned(self, arrays: Sequence[ndarray], sizes: Sizes) -> Pinned | None:
        """After a call, return a way to repeat it on other values."""

    def bound_to(self, arrays: Sequence[ndarray]) -> Callable[[], list[Data]]:
        """Return a function that runs on these arrays, for as long as they keep their memory."""

    def __call__(self, arrays: Sequence[ndarray], sizes: Sizes = ()) -> list[Data]:
        """Run on all the graph's inputs, and the values of its symbols.

        The outputs that are not written are in new memory.
        """


class Compile(Protocol):
    """A back end's entry point."""

    def __call__(
        self, graph: Graph, fixed: Sequence[bool] = (), written: Sequence[int] = ()
    ) -> Executable:
        """Compile a typed graph.

        What depends only on the `fixed` inputs is kept until one of them is written to. The last
        outputs are stored over the inputs numbered in `written`, which must share no memory with
        any other input; the caller counts those writes in their storages' versions.
        """


class Invocation(abc.ABC):
    """Calling a graph that may draw random numbers, at least so many `keys`.

    `counter` is the number of the input that takes the position in the random stream, if any.
    """

    def __init__(self, counter: int | None, keys: int) -> None:
        self._counter, self._keys, self.draws = counter, keys, counter is not None

    def __call__(self, arrays: list[ndarray], sizes: Sizes = ()) -> list[ndarray]:
        if self._counter is None:
            return self._call(arrays, sizes)
        # Keys are reserved ahead, so that other threads get others. Loops and branches take theirs
        # on top, since only running them shows how many.
        stream = random.current_stream()
        counter = stream.advance(self._keys)
        reserved = int(counter[1]) + self._keys
        outputs = self._call(
            [*arrays[: self._counter], as_counter(counter), *arrays[self._counter + 1 :]], sizes
        )
        stream.advance(max(int(counter[1]) - reserved, 0))  # a graph may leave it unwritten
        return outputs

    @abc.abstractmethod
    def _call(self, arrays: list[ndarray], sizes: Sizes) -> list[ndarray]: ...


class GraphFunction(Invocation):
    """Calls a graph whose last outputs are new values for the inputs numbered in `written`.

    `weights` marks the inputs that seldom change between calls, unless they are being trained.
    """

    def __init__(
        self,
        compile: Compile,
        graph: Graph,
        weights: Sequence[bool],
        written: Sequence[int],
        counter: int | None,
        name: str = "a hybridized block",
    ) -> None:
        super().__init__(counter, keys=sum(node.op is next_key for node in graph.nodes))
        self._fixed = [weight and i not in written for i, weight in enumerate(weights)]
        if counter in written and self._keys == sum(x.op is next_key for x in all_nodes(graph)):
            # It draws just the reserved keys, so nobody has to wait for a GPU to count them.
            graph, written = _without_write(graph, written, written.index(counter))
        self._compile, self._name = compile, name
        self.graph, self._weights, self._written = graph, weights, written
        reached = sources(graph, graph.outputs)
        self._differentiable = [value in reached for value in graph.inputs]
        self.inference = compile(common_subexpressions(graph), self._fixed)
        self._recorded: dict[Mask, list[Recorded]] = {}

    def _call(self, arrays: list[ndarray], sizes: Sizes) -> list[ndarray]:
        if self._written:
            check_writes(arrays, self._written)
        recorded = self.recorded(arrays, sizes) if state.recording else None
        found = (recorded.forward if recorded else self.inference)(arrays, sizes)
        device = arrays[0]._storage.device if arrays else current_device()
        device = device_of(found[0], CPU if device is UNCOMMITTED else device) if found else device
        outputs = [wrap(data, Storage(device)) for data in found[: len(self.graph.outputs)]]
        if recorded:
            recorded.record(arrays, sizes, outputs, found)
        return apply_writes(arrays, self._written, outputs) if self._written else outputs

    def compile(self, arrays: list[ndarray], sizes: Sizes = ()) -> None:
        """Get ready for inference on arrays like these, without drawing or writing anything."""
        self.inference(arrays, sizes)

    def recorded(self, arrays: Sequence[ndarray], sizes: Sizes = ()) -> Recorded | None:
        """Return the forward and VJPs for the gradients that these arrays want, if any."""
        pairs = zip(self._differentiable, arrays, strict=True)
        wanted = tuple([reached and array._is_on_tape() for reached, array in pairs])
        if not any(wanted):
            return None
        known = self._recorded.get(wanted, [])
        for recorded in known:
            if recorded.holds(*sizes):
                return recorded
        recorded = Recorded(self, wanted, sizes)
        self._recorded[wanted] = [*known[1 - MOST_VARIANTS :], recorded]
        return recorded


def _without_write(graph: Graph, written: Sequence[int], which: int) -> tuple[Graph, list[int]]:
    outputs, others = list(graph.outputs), list(written)
    del outputs[which - len(written)], others[which]
    return graph.pruned(outputs), others


class _Pullback(NamedTuple):
    """A compiled backward graph."""

    executable: Executable
    saved: list[int]  # where its saved inputs are among the forward call's inputs and outputs
    returned: list[int]  # the variables whose gradients it returns
    as_rows: list[int]  # for each lookup in a table, whose numbers and rows it returns after those
    in_place: list[int]  # the variables whose gradients it writes into their buffers
    holds: Callable[..., bool | None]  # for these values of the symbols


class Recorded:
    """A function under `autograd.record()`: a forward graph that saves residuals, and its VJPs.

    Gradient rules may leave guards of their own, so it `holds` for some of the function's sizes.
    """

    def __init__(self, function: GraphFunction, wanted: Mask, sizes: Sizes) -> None:
        self._env, graph = resampled(function.graph, sizes)
        self._graph = graph
        self._compile, self._name, self._wanted = function._compile, function._name, wanted
        self._variables = list(compress(graph.inputs, wanted))
        self._weights = set(compress(graph.inputs, function._weights))
        on_tape = dependents(graph, self._variables)
        self._is_head = [value in on_tape for value in graph.outputs]
        self._heads = list(compress(graph.outputs, self._is_head))
        try:
            with setting_up, self._env:
                plain = differentiate(graph, self._variables, self._heads)
                read, saved = plain.saved, recompute_scores(graph, plain).saved
        except GradientError:  # backward will raise it, unless it asks for less
            read = saved = [*graph.inputs, *graph.producers()]
        with self._env:
            tracked, self._reach = with_reach(graph, self._variables, self._heads)
        self.holds = size_function(self._env, True)

        known = {*graph.inputs, *graph.outputs}
        vectors = [each for each in self._reach if isinstance(each, Value)]
        extended = tracked.pruned([*graph.outputs, *(v for v in saved if v not in known), *vectors])
        self._reaches_all = set(self._reach) <= {(1 << len(self._variables)) - 1}
        uses = graph.uses()
        self._has_inner_heads = any(uses[head] > 1 for head in self._heads)
        fixed = [fixed and not want for fixed, want in zip(function._fixed, wanted, strict=True)]
        self.forward = self._compile(extended, fixed)
        self._vjps: dict[tuple[object, ...], _Pullback] = {}

        # A call's arrays are numbered: its inputs, then the extended graph's outputs.
        self._numbers = {v: n for n, v in reversed([*enumerate(graph.inputs + extended.outputs)])}
        self._saved = [self._numbers[value] for value in saved]
        self._visible = [self._numbers[value] for value in saved if value in known]
        # Inputs that change before backward: in this call, or in a later one in training mode.
        statistics = {node.inputs[n] for node in graph.nodes for n in node.op.statistics}
        changing = statistics.intersection(graph.inputs).difference(self._variables)
        self._copied = {*function._written, *map(self._numbers.__getitem__, changing)}
        # Inputs that a higher order reads, since it computes the saved values again.
        behind = graph.pruned(read).uses()
        self._reread = [number for number, value in enumerate(graph.inputs) if value in behind]
        self._copied.intersection_update([*self._saved, *self._reread])
        every = [*graph.inputs, *graph.producers()]
        self._is_saved = [*map(set(read).__contains__, every)]

    def whole_backward(self) -> Backward:
        """The VJP from all heads to all variables."""
        return self._differentiate(self._variables, self._heads)

    def _differentiate(self, variables: list[Value], heads: list[Value]) -> Backward:
        with setting_up, self._env:
            backward = recompute_scores(self._graph, differentiate(self._graph, variables, heads))
        backward.graph.symbols = self._graph.symbols
        return backward

    def record(
        self, inputs: list[ndarray], sizes: Sizes, outputs: list[ndarray], found: list[Data]
    ) -> None:
        """Put a call on the tape. `found` are all the outputs of `forward`."""
        given = inputs.copy()
        for number in self._copied:
            given[number] = wrap(given[number]._data.copy(), Storage(given[number].device))
        values, visible = [*map(memory_of, given), *found], given + outputs
        saved = {number: values[number] for number in self._saved}
        reread = {number: given[number] for number in self._reread}
        versions = [*map(_version_of, reread.values())]
        entry = tape.record(
            self._name,
            functools.partial(self._backward, saved, reread, sizes, versions),
            list(compress(inputs, self._wanted)),
            list(compress(outputs, self._is_head)),
            map(visible.__getitem__, self._visible),
        )
        entry.writes_in_place = True
        if not self._reaches_all:
            entry.reach = [self._reached(each, values) for each in self._reach]
        if self._has_inner_heads:
            entry.complete = functools.partial(self._complete, reread, sizes, versions)
        if max(found[0].size, values[0].size) >= tape.LARGE:
            entry.keep_only_types()  # what the VJPs read is in `saved` and `reread`

    def _reached(self, reach: int | Value, values: Sequence[Data]) -> Sequence[int]:
        if isinstance(reach, Value):
            return onp.flatnonzero(onp.asarray(values[self._numbers[reach]])).tolist()
        return _positions_of(reach)

    def _complete(
        self,
        inputs: Mapping[int, ndarray],
        sizes: Sizes,
        versions: list[tuple[Storage, int]],
        heads: Sequence[ndarray | None],
        index: int,
    ) -> ndarray | None:
        """Return the gradient of a head, with what reaches it from the others inside the graph."""
        graph = specialized(self._graph, sizes)
        head = list(compress(graph.outputs, self._is_head))[index]
        return self._eager_vjp(graph, inputs, versions, [head], heads).get(head)

    def _compile_vjp(self, wanted: Mask, arrived: Mask, buffers: tuple[type, ...]) -> _Pullback:
        """Compile the VJP for the wanted variables, from the heads whose gradients have arrived."""
        variables, heads = compress(self._variables, wanted), compress(self._heads, arrived)
        backward = self._differentiate(list(variables), list(heads))
        graph = backward.graph
        gradients = dict(zip(backward.reached, graph.outputs, strict=True))
        has_buffer, lookups = [issubclass(kind, ndarray) for kind in buffers], []
        for number, variable in enumerate(self._variables):
            if buffers[number] is type and variable in gradients:  # it is the class `Rows`
                own = _lookups(graph.producers(), gradients[variable])
                lookups += [(number, node) for node in own]
                gradients = {x: y for x, y in gradients.items() if x is not variable or not own}
        for variable in [*filter(self._weights.__contains__, gradients)]:
            dense = Value(variable.type)  # a kernel transposes faster than NumPy's copy would
            graph.nodes.append(Node(laid_out, (gradients[variable],), laid_out.attrs, (dense,)))
            gradients[variable] = dense
        reached = [number for number, value in enumerate(self._variables) if value in gradients]
        returned = [number for number in reached if not has_buffer[number]]
        in_place = [number for number in reached if has_buffer[number]]
        graph.outputs = [gradients[self._variables[number]] for number in returned + in_place]
        graph.outputs[len(returned) : len(returned)] = [
            x for _, node in lookups for x in node.inputs
        ]
        graph = graph.pruned() if lookups else graph
        first = len(graph.inputs)
        graph.inputs += [Value(self._variables[number].type) for number in in_place]
        executable = self._compile(graph, written=range(first, len(graph.inputs)))
        saved = [self._numbers[value] for value in backward.saved]
        as_rows, holds = [number for number, _ in lookups], size_function(self._env, True)
        return _Pullback(executable, saved, returned, as_rows, in_place, holds)

    def _backward(
        self,
        saved: Mapping[int, Data],
        inputs: Mapping[int, ndarray],
        sizes: Sizes,
        versions: list[tuple[Storage, int]],
        wanted: Sequence[bool],
        heads: Sequence[ndarray | None],
        buffers: Sequence[ndarray | None],
    ) -> list[ndarray | None]:
        """Run the VJP for the tape. Gradients that have a buffer are written into it."""
        arrived = tuple(map(_is_given, heads))
        given = [head for head in heads if head is not None]
        key = tuple(wanted), arrived, tuple(map(type, buffers))
        if not state.recording and key not in self._vjps:
            self._vjps[key] = self._compile_vjp(*key)
        if state.recording or not (vjp := self._vjps[key]).holds(*sizes):
            graph = specialized(self._graph, sizes)
            variables = list(compress(graph.inputs, self._wanted))
            found = self._eager_vjp(graph, inputs, versions, [*compress(variables, wanted)], heads)
            return [*map(found.get, variables)]
        gradients: list[Any] = [None] * len(buffers)
        given += map(wrap, map(saved.__getitem__, vjp.saved), repeat(_UNUSED))
        for number in vjp.in_place:
            gradients[number] = buffers[number]
            given.append(gradients[number])
        results = iter(vjp.executable(given, sizes))
        for number, data in zip(vjp.returned, results, strict=False):
            gradients[number] = wrap(data, Storage(device_of(data, given[0].device)))
        for number, values, numbers in zip(vjp.as_rows, results, results, strict=True):
            rows = Rows((numbers,), (values,))
            gradients[number] = rows if gradients[number] is None else gradients[number] + rows
        return gradients

    def _eager_vjp(
        self,
        graph: Graph,
        inputs: Mapping[int, ndarray],
        versions: list[tuple[Storage, int]],
        targets: Sequence[Value],
        gradients: Sequence[ndarray | None],
    ) -> dict[Value, ndarray]:
        """Run forward and backward eagerly, since a higher order needs the gradient on the tape.

        Only the saved values are computed. The gradient rules ask the others for their types alone.
        """
        if versions != [*map(_version_of, inputs.values())]:
            raise tape.overwritten(self._name)
        arrays = {value: wrap(value.type.dummy()) for value in (*graph.inputs, *graph.producers())}
        saved = list(compress(arrays, self._is_saved))
        given = [inputs.get(number, arrays[value]) for number, value in enumerate(graph.inputs)]
        heads = zip(compress(graph.outputs, self._is_head), gradients, strict=True)
        pairs = [(head, gradient) for head, gradient in heads if gradient is not None]
        with modes(training=False), pairs[0][1].device:  # for the arrays that rules make
            arrays |= zip(saved, interpret(graph.pruned(saved), given), strict=True)
            return backpropagate(graph, targets, pairs, arrays.__getitem__)


def _lookups(producers: Mapping[Value, Node], gradient: Value) -> list[Node]:
    """Find the scatter-adds of whole rows of which a gradient is the sum, or else none."""
    found, pending = [], [gradient]
    while pending:
        node = producers.get(pending.pop())
        if node is not None and node.op is add:
            pending += node.inputs
        elif node is not None and node.op is unslice and node.attrs["subscript"] == (ARRAY,):
            found.append(node)
        else:
            return []
    return found if all(x.inputs[1].type.dtype != BOOL for x in found) else []


@functools.lru_cache(maxsize=256)
def _positions_of(bits: int) -> Sequence[int]:
    return [n for n in range(bits.bit_length()) if bits >> n & 1]


def check_writes(arrays: Sequence[ndarray], written: Sequence[int]) -> None:
    uses = Counter(map(_storage_of, arrays))
    for index in written:
        if state.recording and arrays[index]._is_on_tape():
            raise GradientError(
                "forward writes to an array that is being recorded; write to a copy instead"
            )
        if uses[arrays[index]._storage] > 1:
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
