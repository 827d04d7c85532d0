"""Rules that put our branches and loops into the forms that MXNet runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.types import ArrayType
from minigluon.formats.mxnet import control_flow
from minigluon.graph.control_flow import branch, loop
from minigluon.graph.control_flow.body import Flat, replay
from minigluon.graph.ir import Graph, Node, Value, sampled
from minigluon.graph.rewrite import Match, Rule
from minigluon.graph.tracer import Trace
from minigluon.ops.creation import arange, full
from minigluon.ops.elementwise import copy, where
from minigluon.ops.indexing import take


def rules(legalize: Callable[[Graph], Graph]) -> list[Rule]:
    """`legalize` is applied to the bodies."""
    writer = _Writer(legalize)
    return [Rule((branch.cond,), writer.branch), Rule((loop.scan,), writer.loop)]


@dataclass(frozen=True)
class _Writer:
    legalize: Callable[[Graph], Graph]

    def branch(self, match: Match) -> Any:
        inputs = [_as_flag(match.inputs[0]), *match.inputs[1:]]
        types, attrs = [x.type for x in inputs], dict[str, Any]()
        attrs["test"], attrs["cond_input_locs"] = self._body(lambda *xs: xs[:1], types)
        for name, places in (("then", "then_input_locs"), ("otherwise", "else_input_locs")):
            attrs[name], attrs[places] = self._body(_after_the_first(match.attrs[name]), types)
        return control_flow.cond(*inputs, **attrs, num_outputs=len(match.node.outputs))

    def loop(self, match: Match) -> Any:
        """Those of `foreach` and `while_loop`. MXNet has no form for a gradient's loop."""
        attrs, (limit, go) = match.attrs, map(match.trace.value_of, match.inputs[:2])
        body, nodes = attrs["body"], match.trace.nodes
        if attrs["reverse"] or not _is_constant(nodes, limit) or len(body.outputs) == 1:
            return None
        endless = _is_constant(nodes, go) and _is_constant(body.nodes, body.outputs[0])
        if attrs["sequences"] and endless and _has_static_shapes(body):
            return self._foreach(match.inputs[2:], **attrs)
        return self._while_loop(match.inputs[1], match.inputs[2:], **attrs)

    def _foreach(
        self, given: list[ndarray], body: Graph, states: int, sequences: int, **_: Any
    ) -> Any:
        data, end = given[states : states + sequences], states + sequences
        # MXNet makes the rows of a vector vectors, so we give it a column.
        inputs = [*(x[:, None] if x.ndim == 1 else x for x in data), *given[:states], *given[end:]]
        rows = [x.type.with_shape(x.type.shape[1:]) for x in inputs[:sequences]]

        def step(*xs: ndarray) -> list[ndarray]:
            row = [x.reshape(()) if old.ndim == 1 else x for x, old in zip(xs, data, strict=False)]
            results = replay(body, [*xs[sequences:end], *row, *xs[end:]])[1:]
            return [*results[states:], *results[:states]]

        types = [*rows, *(x.type for x in inputs[sequences:])]
        graph, places = self._body(step, types, required=range(len(inputs)))
        variables = tuple(map(places.index, range(len(inputs))))
        produced = len(graph.outputs) - states
        results = control_flow.foreach(
            *inputs,
            body=graph,
            in_data_locs=variables[:sequences],
            in_state_locs=variables[sequences:end],
            remain_locs=variables[end:],
            num_out_data=produced,
            num_outputs=len(graph.outputs),
        )
        steps = full(shape=(), value=data[0].shape[0], dtype="int64")
        return [steps, *results[produced:], *results[:produced]]

    def _while_loop(
        self, go: ndarray, given: list[ndarray], body: Graph, states: int, **attrs: Any
    ) -> Any:
        """Whether to go on, and the count of steps, become two more states."""
        end = states + attrs["sequences"]
        length = given[states].shape[0] if attrs["length"] is None else attrs["length"]
        inputs = [_as_flag(go), full(shape=(1,), value=0, dtype="int64"), *given]

        def step(go: ndarray, count: ndarray, *xs: ndarray) -> list[ndarray]:
            rows = [take(x, count, axis=0).squeeze(0) for x in xs[states:end]]
            again, *results = replay(body, [*xs[:states], *rows, *xs[end:]])
            outputs = [y if y.ndim else y.reshape(1) for y in results[states:]]  # or MXNet fails
            return [*outputs, _as_flag(again), count + 1, *results[:states]]

        types = [x.type for x in inputs]
        test, test_places = self._body(lambda *xs: xs[:1], types)
        graph, places = self._body(step, types, required=range(len(inputs)))
        produced = len(graph.outputs) - states - 2
        results = control_flow.while_loop(
            *inputs,
            test=test,
            body=graph,
            cond_input_locs=test_places,
            func_input_locs=places,
            func_var_locs=tuple(map(places.index, range(states + 2))),
            num_out_data=produced,
            num_outputs=len(graph.outputs),
            max_iterations=length,
        )
        count, finals = results[produced + 1], results[produced + 2 :]
        taken = arange(stop=length, dtype="int64") < count  # MXNet leaves the other rows unset
        outputs = []
        for y, row in zip(results[:produced], body.outputs[1 + states :], strict=True):
            zero = full(shape=(), value=0, dtype=y.dtype.name)
            rows = where(taken.reshape(-1, *[1] * (y.ndim - 1)), y, zero)
            outputs.append(rows if row.type.ndim else rows.reshape(-1))
        return [count.reshape(()), *finals, *outputs]

    def _body(
        self, function: Flat, types: Sequence[ArrayType], required: Collection[int] = ()
    ) -> tuple[Graph, tuple[int, ...]]:
        """A function's graph as MXNet binds it, and the argument that each variable is.

        MXNet knows only the variables that the outputs lead back to, in that order. Those that
        are `required`, or whose sizes alone matter, are therefore tied to an output.
        """
        plain = self.legalize(_traced(function, types))
        reached, uses = _variables(plain), plain.uses()
        loose = [
            index
            for index, value in enumerate(plain.inputs)
            if value not in reached and (index in required or uses[value] or not (index or reached))
        ]

        def with_ties(*xs: ndarray) -> list[ndarray]:
            results = replay(plain, xs)
            for index in loose:
                always = call("shape_array", call("expand_dims", xs[index], axis=0)).sum() > 0
                results[0] = where(always, results[0], results[0])
            # Each output has to be the result of a node of its own.
            taken = [*plain.inputs, *plain.outputs]
            pairs = zip(results, plain.outputs, strict=True)
            return [copy(y) if taken.count(value) > 1 else y for y, value in pairs]

        graph = _traced(with_ties, types)
        order = list(_variables(graph))
        return replace(graph, inputs=order), tuple(map(graph.inputs.index, order))


def _after_the_first(body: Graph) -> Flat:
    return lambda _, *arrays: replay(body, arrays)


def _as_flag(test: ndarray) -> ndarray:
    return test.astype("float32").reshape(1)


def _has_static_shapes(body: Graph) -> bool:
    """MXNet's `foreach` needs them, and does not infer them through a branch or a `while`."""
    return not any(
        node.op.dynamic
        or node.op is branch.cond
        or (node.op is loop.scan and not node.attrs["sequences"])
        or not all(map(_has_static_shapes, node.bodies.values()))
        for node in body.nodes
    )


def _is_constant(nodes: Sequence[Node], value: Value) -> bool:
    """It is the "yes" or the "no limit" that `iterate` fills in."""
    node = next((node for node in reversed(nodes) if value in node.outputs), None)
    filled_in = (True, loop._NO_LIMIT)
    return node is not None and node.op is full and sampled(node.attrs["value"]) in filled_in


def _traced(function: Flat, types: Sequence[ArrayType]) -> Graph:
    trace = Trace(exportable=True)
    with trace.plain():
        return trace.graph(function(*map(trace.input, types)))


def _variables(graph: Graph) -> dict[Value, None]:
    """The inputs, in the order in which a depth-first search from the outputs meets them."""
    producers, seen, found = graph.producers(), set[Node](), dict[Value, None]()
    pending = graph.outputs[::-1]
    while pending:
        value = pending.pop()
        node = producers.get(value)
        if node is None:
            found[value] = None
        elif node not in seen:
            seen.add(node)
            pending += node.inputs[::-1]
    return found
