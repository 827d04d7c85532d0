"""A graph that behaves like one operator: it writes where `forward` wrote, and joins the tape."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from minigluon.backends.cpu.executable import Executable
from minigluon.compiler.primitives import laid_out
from minigluon.core import random, tape
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import current_device
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.state import modes, state
from minigluon.core.types import Data
from minigluon.graph.autodiff import Backward, dependents, differentiate, sources
from minigluon.graph.interpreter import Arrays, interpret, run_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import common_subexpressions
from minigluon.graph.tracer import next_key
from minigluon.ops.elementwise import detach

Mask = tuple[bool, ...]
_NAME = "a hybridized block"


class GraphFunction:
    """Calls a graph whose last outputs are new values for the inputs numbered in `written`.

    `weights` marks the inputs that seldom change between calls, unless they are being trained.
    `counter` is the number of the input that takes the position in the random stream, if any.
    """

    def __init__(
        self, graph: Graph, weights: Sequence[bool], written: Sequence[int], counter: int | None
    ) -> None:
        self.graph, self._weights, self._written, self._counter = graph, weights, written, counter
        self._draws = sum(node.op is next_key for node in graph.nodes)
        self._fixed = [weight and i not in written for i, weight in enumerate(weights)]
        reached = sources(graph, graph.outputs)
        self._differentiable = [value in reached for value in graph.inputs]
        self.inference = Executable(common_subexpressions(graph), self._fixed)
        self._recorded: dict[Mask, Recorded] = {}

    def __call__(self, arrays: list[ndarray]) -> list[ndarray]:
        if self._counter is None:
            return self._call(arrays)
        # Keys are reserved ahead, so that other threads get others. Loops and branches take theirs
        # on top, since only running them shows how many.
        stream = random.current_stream()
        counter = stream.advance(self._draws)
        reserved = int(counter[1]) + self._draws
        outputs = self._call(
            [*arrays[: self._counter], wrap(counter), *arrays[self._counter + 1 :]]
        )
        stream.advance(int(counter[1]) - reserved)
        return outputs

    def _call(self, arrays: list[ndarray]) -> list[ndarray]:
        check_writes(arrays, self._written)
        recorded = self.recorded(arrays) if state.recording else None
        found = (recorded.forward if recorded else self.inference)(arrays)
        device = arrays[0].device if arrays else current_device()
        outputs = [wrap(data, Storage(device)) for data in found[: len(self.graph.outputs)]]
        if recorded:
            recorded.record(arrays, outputs, found)
        return apply_writes(arrays, self._written, outputs)

    def compile(self, arrays: list[ndarray]) -> None:
        """Get ready for inference on arrays like these, without drawing or writing anything."""
        self.inference(arrays)

    def recorded(self, arrays: Sequence[ndarray]) -> Recorded | None:
        """The form for the gradients that these arrays want; None if they want none."""
        pairs = zip(self._differentiable, arrays, strict=True)
        wanted = tuple([reached and array._is_on_tape() for reached, array in pairs])
        if not any(wanted):
            return None
        if wanted not in self._recorded:
            self._recorded[wanted] = Recorded(self, wanted)
        return self._recorded[wanted]


class Recorded:
    """The forward graph extended by what backward needs, and the backward graphs."""

    def __init__(self, function: GraphFunction, wanted: Mask) -> None:
        self._graph = graph = function.graph
        self._wanted = wanted
        self._variables = list(compress(graph.inputs, wanted))
        self._weights = set(compress(graph.inputs, function._weights))
        # Inputs that change before backward: in this call, or in a later one in training mode.
        statistics = {node.inputs[n] for node in graph.nodes for n in node.op.statistics}
        self._copied = {graph.inputs[index] for index in function._written}
        self._copied |= statistics.intersection(graph.inputs).difference(self._variables)
        on_tape = dependents(graph, self._variables)
        self._is_head = [value in on_tape for value in graph.outputs]
        self._heads = list(compress(graph.outputs, self._is_head))
        try:
            self._saved = self.whole_backward().saved
        except GradientError:  # backward will raise it, unless it asks for less
            self._saved = [*graph.inputs, *graph.producers()]
        # Inputs that a higher order reads besides, since it computes the saved values again.
        behind = graph.pruned(self._saved).uses().keys() - set(self._saved)
        self._reread = [value for value in graph.inputs if value in behind]
        known = {*graph.inputs, *graph.outputs}
        extended = graph.pruned([*graph.outputs, *(v for v in self._saved if v not in known)])
        fixed = [fixed and not want for fixed, want in zip(function._fixed, wanted, strict=True)]
        self.forward = Executable(extended, fixed)
        self._backwards: dict[tuple[Mask, ...], tuple[Backward, Executable]] = {}

    def whole_backward(self) -> Backward:
        return differentiate(self._graph, self._variables, self._heads)

    def record(
        self, inputs: Sequence[ndarray], outputs: Sequence[ndarray], found: list[Data]
    ) -> None:
        given = dict(zip(self._graph.inputs, inputs, strict=True))
        given |= {value: wrap(given[value]._data.copy()) for value in self._copied}
        visible = dict(zip(self._graph.outputs, outputs, strict=True)) | given
        values = dict(zip(self.forward.graph.outputs, found, strict=True))
        values |= {value: array._data for value, array in given.items()}
        reads = [visible[value] for value in self._saved if value in visible]
        saved = {value: values[value] for value in self._saved}
        tape.record(
            _NAME,
            functools.partial(self._pull, saved, given, self._versions(given)),
            list(compress(inputs, self._wanted)),
            list(compress(outputs, self._is_head)),
            reads,
        ).fills = True

    def _versions(self, inputs: Mapping[Value, ndarray]) -> list[tuple[Storage, int]]:
        return [(inputs[value]._storage, inputs[value]._storage.version) for value in self._reread]

    def backward(
        self, wanted: Mask, arrived: Mask, housed: Mask = ()
    ) -> tuple[Backward, Executable]:
        """For the wanted variables, from the heads whose gradients have arrived.

        The gradients of the `housed` variables come last, and are stored in the last inputs.
        """
        if (wanted, arrived, housed) not in self._backwards:
            variables, heads = compress(self._variables, wanted), compress(self._heads, arrived)
            backward = differentiate(self._graph, list(variables), list(heads))
            graph, has_home = backward.graph, set(compress(self._variables, housed))
            gradients = dict(zip(backward.reached, graph.outputs, strict=True))
            backward.reached.sort(key=has_home.__contains__)
            for variable in filter(self._weights.__contains__, backward.reached):
                dense = Value(variable.type)  # a kernel transposes faster than NumPy's copy would
                graph.nodes.append(Node(laid_out, (gradients[variable],), laid_out.attrs, (dense,)))
                gradients[variable] = dense
            graph.outputs = [gradients[variable] for variable in backward.reached]
            first = len(graph.inputs)
            graph.inputs += [Value(x.type) for x in backward.reached if x in has_home]
            written = range(first, len(graph.inputs))
            self._backwards[wanted, arrived, housed] = backward, Executable(graph, written=written)
        return self._backwards[wanted, arrived, housed]

    def _pull(
        self,
        saved: Mapping[Value, Data],
        inputs: Mapping[Value, ndarray],
        versions: list[tuple[Storage, int]],
        wanted: Sequence[bool],
        heads: Sequence[ndarray | None],
        *_: Any,
        homes: Sequence[ndarray | None],
    ) -> list[ndarray | None]:
        arrived = tuple([head is not None for head in heads])
        given = [head for head in heads if head is not None]
        if state.recording:
            if versions != self._versions(inputs):
                raise tape.overwritten(_NAME)
            return self._pull_on_tape(inputs, list(compress(self._heads, arrived)), given)
        housed = tuple([home is not None for home in homes])
        backward, executable = self.backward(tuple(wanted), arrived, housed)
        places = dict(zip(self._variables, homes, strict=True))
        filled = [home for home in map(places.get, backward.reached) if home is not None]
        found = executable([*given, *(wrap(saved[value]) for value in backward.saved), *filled])
        gradients = dict(zip(backward.reached, [*map(wrap, found), *filled], strict=True))
        return [gradients.get(variable) for variable in self._variables]

    def _pull_on_tape(
        self, inputs: Mapping[Value, ndarray], heads: list[Value], head_grads: list[ndarray]
    ) -> list[ndarray | None]:
        """For a higher order, the gradient must be on the tape: run the graph again, eagerly."""
        graph = self._graph.pruned(heads)
        # Copies keep the walk back from going on into the history of the inputs.
        copies = {variable: inputs[variable].copy() for variable in self._variables}
        with modes(training=False):
            results = interpret(graph, [copies.get(value, inputs[value]) for value in graph.inputs])
        return tape.gradients(results, head_grads, list(copies.values()), retain_graph=True)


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


@dataclass
class InterpretedFunction:
    """Calls a portable graph's operators eagerly. Its last outputs go to the `written` inputs."""

    graph: Graph
    written: Sequence[int]

    def __call__(self, arrays: list[ndarray]) -> list[ndarray]:
        check_writes(arrays, self.written)
        # The tape must keep the values that are about to be overwritten.
        inputs = [x.copy() if index in self.written else x for index, x in enumerate(arrays)]
        with modes(training=False):
            outputs = [array.copy() for array in interpret(self.graph, inputs, _run_or_detach)]
        return apply_writes(arrays, self.written, outputs)

    def compile(self, arrays: list[ndarray]) -> None:
        """There is nothing to compile ahead: each large operator compiles when it runs."""


def _run_or_detach(node: Node, arrays: Arrays) -> Any:
    return arrays[node.inputs[0]].detach() if node.op is detach else run_node(node, arrays)
