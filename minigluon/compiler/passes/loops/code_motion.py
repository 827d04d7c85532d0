"""Loop code motion: batches a loop's matmuls over all steps, and moves them out of it.

The loop must run over all its rows. Matmuls of the sequences alone are hoisted before it. Those
that no state depends on sink after it, as do sums of matmuls over the steps: a weight's gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from minigluon.compiler.passes.loops.batch_rules import (
    MATMUL_RULES,
    SUM_RULES,
    apply_batched,
    can_batch,
    can_sum,
    is_linear,
)
from minigluon.core.array import ndarray
from minigluon.core.op import Attrs, Op
from minigluon.core.sizes import hint
from minigluon.core.types import FLOAT32
from minigluon.graph.constants import constant_values
from minigluon.graph.control_flow.loop import parts
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import add

_MOST_BYTES = 1 << 28  # of an array that holds a value of every step only to save time


@dataclass(frozen=True)
class Loop:
    """A loop's carry, sequences, constants and outputs, all as values of its body."""

    length: int
    nodes: list[Node]
    again: Value
    states: dict[Value, Value]  # the carry: as each enters a step, and as it leaves
    sequences: Sequence[Value]
    constants: Sequence[Value]
    outputs: Sequence[Value]
    outer: dict[Value, ndarray]  # the arrays that the inputs come from

    @staticmethod
    def of(body: Graph, inputs: Sequence[ndarray], length: int, attrs: Attrs) -> Loop:
        entering, sequences, constants = parts(body.inputs, **attrs)
        (again,), leaving, outputs = parts(body.outputs, 1, len(entering))
        states = dict(zip(entering, leaving, strict=True))
        outer = dict(zip(body.inputs, inputs, strict=True))
        return Loop(length, body.nodes, again, states, sequences, constants, outputs, outer)

    def graph(self) -> Graph:
        inputs = [*self.states, *self.sequences, *self.constants]
        nodes = [node for node in self.nodes if node.output not in self.outer]
        return Graph(inputs, nodes, [self.again, *self.states.values(), *self.outputs]).pruned()

    def trimmed(self) -> Loop:
        """Drop repeated outputs and unread inputs."""
        uses = self.graph().uses()
        return replace(
            self,
            sequences=[value for value in self.sequences if uses[value]],
            constants=[value for value in self.constants if uses[value]],
            outputs=list(dict.fromkeys(self.outputs)),
        )


class Results(NamedTuple):
    finals: dict[Value, ndarray]  # by the entering state
    stacks: dict[Value, ndarray]


def run_hoisted(loop: Loop, run: Callable[[Loop], Results]) -> Results:
    """Compute a loop's results with its matmuls moved out. `run` runs what stays a loop.

    That rest gets the `early` matmuls as more sequences. It loses the states that are `sums` and
    the `late` outputs, and stacks instead the values from which those are made afterwards.
    """
    needed: set[Value] = set()
    while True:  # until nothing that the rest computes anyway is computed again after it
        batched = _BatchedBody(loop.trimmed(), needed)
        sums = batched.sums()
        late = [value for value in loop.outputs if value in batched.late or value in loop.sequences]
        operands = [*late, *(value for share in sums.values() for value in batched.operands(share))]
        outputs = [value for value in loop.outputs if value not in late] + batched.sources(
            *operands
        )
        early = {value: batched.stack(value) for value in batched.early_matmuls()}
        rest = replace(
            loop,
            states={state: new for state, new in loop.states.items() if state not in sums},
            sequences=[*loop.sequences, *early],
            outputs=outputs,
            outer=loop.outer | early,
        )
        twice = batched.late.intersection(rest.graph().producers())
        if not twice:
            break
        needed |= twice
    finals, stacks = run(rest)
    batched.stacks |= stacks
    return Results(
        finals | {state: loop.outer[state] + batched.total(share) for state, share in sums.items()},
        stacks | {value: batched.stack(value) for value in late},
    )


class _BatchedBody:
    """Computes a body's values outside the loop: constants once, the others for all steps."""

    def __init__(self, loop: Loop, needed: set[Value]) -> None:
        self._loop, graph = loop, loop.graph()
        self._producers, self._uses = graph.producers(), graph.uses()
        self._fixed = constant_values(graph, loop.constants)
        self._constants = {value: loop.outer[value] for value in loop.constants}
        self.stacks = {value: loop.outer[value] for value in loop.sequences}
        self._hoistable = set(loop.sequences)  # known before the first step
        self.late: set[Value] = set()  # made with a matmul, and not `needed` in the loop
        for node in graph.nodes:
            varying = [value for value in node.inputs if value not in self._fixed]
            if not (varying and can_batch(node, self._fixed) and self._fit(node.outputs)):
                continue
            if self._hoistable.issuperset(varying):
                self._hoistable.add(node.output)
            is_costly = node.op in MATMUL_RULES or not self.late.isdisjoint(varying)
            if is_costly and node.output not in needed and self._fit(varying):
                self.late.add(node.output)

    def _fit(self, values: Sequence[Value]) -> bool:
        sizes = (value.type.size * value.type.dtype.itemsize for value in values)
        return all(size and hint(size * self._loop.length) <= _MOST_BYTES for size in sizes)

    def early_matmuls(self) -> list[Value]:
        made = self._producers.items()
        return [
            value for value, node in made if node.op in MATMUL_RULES and value in self._hoistable
        ]

    def sums(self) -> dict[Value, Value]:
        """Find the accumulators that are best summed after the loop, each with its addend."""
        shares = {}
        for state, new in self._loop.states.items():
            node = self._producers.get(new)
            is_sum = node is not None and node.op is add and state in node.inputs
            if node and is_sum and self._uses[state] == self._uses[new] == 1:
                share = node.inputs[node.inputs[0] is state]
                if share.type.dtype == state.type.dtype == FLOAT32:
                    shares[state] = share
        terms = {state: list(self._terms(share)) for state, share in shares.items()}
        # What is stacked for a matmul anyway can be summed too: that is the gradient of a bias.
        factors = [x for own in terms.values() for x in own if self._is_summable_matmul(x)]
        stacked = set(self.sources(*(y for x in factors for y in self.operands(x))))

        def is_cheap(term: Value) -> bool:
            return term not in self._fixed and stacked.issuperset(self.sources(term))

        chosen = [
            state
            for state, own in terms.items()
            if all(self._is_summable_matmul(term) or is_cheap(term) for term in own)
        ]
        return {state: shares[state] for state in chosen}

    def _sole_producer(self, value: Value) -> Node | None:
        return self._producers.get(value) if self._uses[value] == 1 else None

    def _linear(self, value: Value) -> Node | None:
        """The value's node, if it commutes with the sum over the steps."""
        node = self._sole_producer(value)
        return node if node and is_linear(node) else None

    def _is_summable_matmul(self, value: Value) -> bool:
        node = self._sole_producer(value)
        varies = node is not None and self._fixed.isdisjoint(node.inputs)
        return bool(node and varies and can_sum(node) and self._fit(node.inputs))

    def _terms(self, share: Value) -> Iterator[Value]:
        if node := self._linear(share):
            for value in node.inputs:
                yield from self._terms(value)
        else:
            yield share

    def operands(self, share: Value) -> Iterator[Value]:
        """What `total` needs stacked."""
        for term in self._terms(share):
            yield from self._producers[term].inputs if self._is_summable_matmul(term) else [term]

    def total(self, share: Value) -> ndarray:
        """The sum of a value over all steps."""
        if node := self._linear(share):
            op: Op = node.op
            return op(*map(self.total, node.inputs), **node.attrs)
        if self._is_summable_matmul(share):
            node = self._producers[share]
            return SUM_RULES[node.op](node, *map(self.stack, node.inputs))
        return self.stack(share).sum(0)

    def sources(self, *values: Value) -> list[Value]:
        """What the loop must stack, for `stack` to make these values from it."""
        found, pending, seen = [], list(values), self._fixed | self._hoistable
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            node = self._producers.get(value)
            if node and (value in self.late or (node.op.view and can_batch(node, self._fixed))):
                pending += node.inputs
            else:
                found.append(value)
        return found

    def stack(self, value: Value) -> ndarray:
        """Compute a varying value for all steps, with a row for each."""
        if value not in self.stacks:
            node = self._producers[value]
            inputs = [self._constant(x) if x in self._fixed else self.stack(x) for x in node.inputs]
            self.stacks[value] = apply_batched(node, inputs, self._loop.length)
        return self.stacks[value]

    def _constant(self, value: Value) -> ndarray:
        if value not in self._constants:
            node = self._producers[value]
            results = node.op.results(node.op(*map(self._constant, node.inputs), **node.attrs))
            self._constants |= zip(node.outputs, results, strict=True)
        return self._constants[value]
