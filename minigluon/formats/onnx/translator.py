"""Applying the ONNX rules to a lowered graph."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as onp

from minigluon.core.array import wrap
from minigluon.core.expressions import Atom, Function, atoms_in, evaluate, sample_of
from minigluon.core.state import modes
from minigluon.core.types import INT64
from minigluon.formats.onnx.builder import Builder, Inexpressible, Layout, Tensor
from minigluon.formats.onnx.free_axes import Probes
from minigluon.formats.onnx.lowering import IN_FORMULA
from minigluon.formats.onnx.table import RULES
from minigluon.graph.ir import Dimension, Graph, Node, Value, map_leaves, measured

_SMALL = 4096  # bytes by which working out a constant ahead may grow the file
# The operators of `sizes.OPERATORS`, as ours.
_SIZE_OPERATORS: dict[Function | None, str] = {
    operator.add: "add",
    operator.sub: "subtract",
    operator.mul: "multiply",
    operator.truediv: "true_divide",
    operator.floordiv: "floor_divide",
    operator.mod: "mod",
    operator.pow: "power",
    operator.eq: "equal",
    operator.ne: "not_equal",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
}


@dataclass
class Translator:
    """`unsupported` gathers what has no ONNX form, so that one error can list it all."""

    g: Builder
    probes: Probes
    origins: Mapping[Node, str]
    unsupported: dict[str, None] = field(default_factory=dict)

    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Add the graph's nodes to the builder, and give its outputs."""
        tensors: dict[Value, Tensor] = {}
        sizes: dict[Atom, Any] = {}

        def bind(values: Sequence[Value], found: Sequence[Tensor]) -> None:
            for value, tensor in zip(values, found, strict=True):
                layout = self.probes.layout(value)
                tensors[value] = replace(tensor.cast(layout.dtype), layout=layout)

        bind(graph.inputs, inputs)
        outer = self.g.prefix
        for node in graph.nodes:
            self.g.prefix = f"{node.scope}/" if node.scope else ""
            bind(node.outputs, self._results(node, tensors, sizes))
        self.g.prefix = outer
        outputs = [tensors[value] for value in graph.outputs]
        for guard in graph.guards:
            # The probes have vouched for formulas, as far as they can see.
            unforeseen = not self.probes.unforeseen.isdisjoint(measured(guard.expr))
            if guard.source != IN_FORMULA or unforeseen:
                found = self._attribute(guard.expr, tensors, sizes)
                if isinstance(found, Tensor):
                    broken = ~found.equals(guard.expr.sample)
                    cause = f"a size steered Python at {guard.source}"
                    outputs = [x.unless(broken, cause) for x in outputs]
        return outputs

    def _results(
        self, node: Node, tensors: Mapping[Value, Tensor], sizes: dict[Atom, Any]
    ) -> Sequence[Tensor]:
        inputs = [tensors[value] for value in node.inputs]
        attrs = {name: self._attribute(value, tensors, sizes) for name, value in node.attrs.items()}
        layouts = [self.probes.layout(value) for value in node.outputs]
        if all(0 in x.sizes and None not in x.sizes for x in layouts):  # runtimes trip over these
            return [self.g.derived(onp.empty(*layout), "empty") for layout in layouts]  # type: ignore[arg-type]
        if _can_fold(node, inputs, attrs):
            with modes(recording=False, training=False, trace=None):
                result = node.op(*(wrap(x.data) for x in inputs), **attrs)  # type: ignore[arg-type]
            name = self.g.prefix + node.op.name
            return [self.g.derived(array.asnumpy(), name) for array in node.op.results(result)]
        reason = ""
        if node.op.name in RULES:
            write = RULES[node.op.name].write
            try:
                return node.op.results(write(self.g, layouts[0], *inputs, **attrs))
            except Inexpressible as error:
                reason = f" {error}"
        self.unsupported[self.origins[node] + reason] = None
        return [self.g.variable("missing", layout) for layout in layouts]

    def _attribute(
        self, attribute: Any, tensors: Mapping[Value, Tensor], sizes: dict[Atom, Any]
    ) -> Any:
        """Turn size expressions into numbers, or into scalar tensors where they are free."""
        if isinstance(attribute, Graph):
            return Body(self, attribute)

        def work_out(leaf: Any) -> Any:
            for atom in atoms_in([leaf], sizes):
                if isinstance(atom, Dimension):
                    sizes[atom] = tensors[atom.value].shape[atom.axis]
                else:
                    sizes[atom] = self._call(atom, [evaluate(x, sizes) for x in atom.operands])
            return evaluate(leaf, sizes)

        return map_leaves(work_out, attribute)

    def _call(self, atom: Atom, operands: Sequence[Any]) -> Any:
        assert atom.function is not None
        if not any(isinstance(x, Tensor) for x in operands):
            return atom.function(*operands)
        samples = atom.sample, *map(sample_of, atom.operands)
        dtype = onp.dtype(float) if any(isinstance(x, float) for x in samples) else INT64
        write = RULES[_SIZE_OPERATORS[atom.function]].write
        return write(self.g, Layout((), dtype), *(self.g.tensor(x, dtype) for x in operands))


@dataclass
class Body:
    """What a rule gets for an attribute that is a graph. Calling it writes the graph's nodes."""

    translator: Translator
    graph: Graph

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return self.translator.run(self.graph, inputs)

    def layouts(self, values: Sequence[Value]) -> list[Layout]:
        return [self.translator.probes.layout(value) for value in values]


def _can_fold(node: Node, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> bool:
    """Whether a node's results are constants, and worth storing in the place of its inputs."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tuple(attrs.values()))
    if not node.op.pure or node.bodies or any(isinstance(leaf, Tensor) for leaf in leaves):
        return False
    if any(x.data is None for x in inputs):
        return False
    before = sum(x.data.nbytes for x in inputs if x.data is not None)
    after = sum(value.type.size * value.type.dtype.itemsize for value in node.outputs)
    return node.op.name not in RULES or after <= before + _SMALL
