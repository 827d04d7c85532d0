"""Shape inference with unknown sizes, which also runs from an operator's results to its inputs.

An unknown size is a variable, and inference unifies variables. No operator needs a rule for that:
its type rule runs twice, on other made-up sizes each time. A size of the result that stays is
known, and one that follows a made-up size is that same unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

from minigluon.core.errors import MXNetError
from minigluon.core.types import FLOAT32, ArrayType, DType, Shape, as_tuple
from minigluon.formats.mxnet import attributes, control_flow, model_passes
from minigluon.formats.mxnet.model import Model
from minigluon.graph import sizes
from minigluon.graph.ir import Node, Value
from minigluon.graph.shape_inference import infer_dtypes
from minigluon.graph.tracer import result_types

UNKNOWN = -1
_DIVISIBLE = 120  # made-up sizes are multiples of it, so that most splits and reshapes take them
_RESHAPES = ("Reshape", "reshape", "Flatten", "flatten")
_ALIKE = ("elemwise_", "add_n", "_maximum", "_minimum", "_power", "_identity_with_attr_like_rhs")


class _Unknown:
    """A size that nothing has settled, until it is found to be `equal` to another."""

    equal: _Size | None = None


_Size: TypeAlias = "int | _Unknown"
_Sizes: TypeAlias = "tuple[_Size, ...]"
_Rule: TypeAlias = Callable[[list[Shape]], Sequence[Shape]]


def _found(size: _Size) -> _Size:
    while isinstance(size, _Unknown) and size.equal is not None:
        size = size.equal
    return size


def _probe(rule: _Rule, shapes: Sequence[_Sizes]) -> list[_Sizes] | None:
    """What a rule for whole shapes makes of partial ones; None if it refuses them."""
    unknowns = [*dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, _Unknown))]
    samples = {
        unknown: (_DIVISIBLE * (n + 2), _DIVISIBLE * (2 * (n + len(unknowns)) + 3))
        for n, unknown in enumerate(unknowns)
    }
    followed: dict[tuple[int, int], _Size] = {pair: unknown for unknown, pair in samples.items()}
    try:
        trials = [
            rule([tuple(n if isinstance(n, int) else samples[n][trial] for n in s) for s in shapes])
            for trial in range(1 + bool(unknowns))
        ]
        return [
            tuple(
                a if a == b else followed.setdefault((a, b), _Unknown())
                for a, b in zip(first, second, strict=True)
            )
            for first, second in zip(trials[0], trials[-1], strict=True)
        ]
    except (MXNetError, LookupError, ValueError):
        return None


def is_open(node: Node) -> bool:
    """Whether a node makes an array with a size that its consumers settle, as a first state's."""
    shape = node.attrs.get("shape")
    return not node.inputs and shape is not None and UNKNOWN in as_tuple(shape)


class _Solver:
    """Where sizes conflict, the first one stays: the inference of whole types then reports it."""

    def __init__(self, dtypes: Mapping[Value, DType]) -> None:
        self._dtypes, self._shapes = dict(dtypes), dict[Value, _Sizes]()
        self._visited: dict[Node, object] = {}  # the shapes that each node has last seen
        self._progress = False

    def get(self, value: Value) -> _Sizes | None:
        shape = self._shapes.get(value)
        return shape and tuple(map(_found, shape))

    def declare(self, value: Value, shape: Shape) -> None:
        self._unify(value, tuple(_Unknown() if size < 0 else size for size in shape))

    def _unify(self, value: Value, shape: Sequence[_Size] | None) -> None:
        if shape is None:
            return
        self._progress |= value not in self._shapes
        own = self._shapes.setdefault(value, tuple(shape))
        for pair in zip(own, shape, strict=True) if len(own) == len(shape) else ():
            old, new = map(_found, pair)
            if isinstance(new, _Unknown) and new is not old:
                new.equal = old
            elif isinstance(old, _Unknown) and new is not old:
                old.equal = new

    def _equate(self, *values: Value) -> None:
        known = next((self._shapes[value] for value in values if value in self._shapes), None)
        for value in values:
            self._unify(value, known)

    def _unknowns(self) -> int:
        sizes = {_found(size) for shape in self._shapes.values() for size in shape}
        return sum(isinstance(size, _Unknown) for size in sizes)

    def solve(self, model: Model) -> None:
        steps = list(self._steps(model))
        while True:
            self._progress, before = False, self._unknowns()
            for node, owner in [*steps, *reversed(steps)]:
                self._visit(node, owner)
            if not self._progress and self._unknowns() == before:
                return

    def _steps(self, model: Model) -> Iterator[tuple[Node, Model]]:
        for node in model.graph.nodes:
            yield node, model
            if is_open(node):
                self.declare(node.output, as_tuple(node.attrs["shape"]))
            for body in model.labels[node].bodies if node.op in control_flow.BODIES else ():
                yield from self._steps(body)

    def _visit(self, node: Node, model: Model) -> None:
        if node.op in control_flow.BODIES:
            self._link_bodies(node)
            return
        seen = [self.get(value) for value in (*node.reads(), *node.outputs)]
        if is_open(node) or self._visited.get(node) == seen:
            return
        operator = model.labels[node].operator if node in model.labels else ""
        if operator.startswith(_ALIKE) and not operator.endswith("_scalar"):
            self._equate(*node.inputs, node.output)
        elif operator == "where":
            self._equate(*node.inputs[1:], node.output)
        elif operator in _RESHAPES:
            self._keep_size(node)
        if node.op.weights is not None and (data := self.get(node.inputs[0])) is not None:
            weights = node.op.weights
            implied = _probe(lambda shapes: weights(shapes[0], **node.attrs), [data])
            for value, shape in zip(node.inputs[1:], implied or (), strict=False):
                self._unify(value, shape)
        if all(value in self._shapes for value in node.reads()):
            self._forwards(node)
        elif len(node.reads()) == len(node.outputs) == 1:
            self._backwards(node)
        self._visited[node] = seen

    def _rule(self, node: Node) -> _Rule:
        def rule(shapes: list[Shape]) -> list[Shape]:
            types: Any = [
                ArrayType(shape, self._dtypes.get(value, FLOAT32))
                for value, shape in zip(node.reads(), shapes, strict=True)
            ]
            by_value = dict(zip(node.reads(), types, strict=True))
            attrs = {name: sizes.resolve(value, by_value) for name, value in node.attrs.items()}
            return [kind.shape for kind in result_types(node.op, types[: len(node.inputs)], attrs)]

        return rule

    def _forwards(self, node: Node) -> None:
        """If the type rule refuses the inputs, it may take them with one axis the same in all."""
        shapes = [self.get(value) or () for value in node.reads()]
        for attempt in [shapes, *(_aligned(shapes, axis) for axis in range(_common_rank(shapes)))]:
            if (results := _probe(self._rule(node), attempt)) is not None:
                for pair in zip((*node.reads(), *node.outputs), (*attempt, *results), strict=True):
                    self._unify(*pair)
                return

    def _keep_size(self, node: Node) -> None:
        """One unknown size of a reshape's input follows from the number of elements."""
        given, result = self.get(node.inputs[0]), self.get(node.output)
        if given is None or result is None or not all(isinstance(n, int) for n in result):
            return
        known = [n for n in given if isinstance(n, int)]
        if len(known) == len(given) - 1 and all(known):
            size = math.prod(cast("Shape", result)) // math.prod(known)
            self._unify(node.inputs[0], [n if isinstance(n, int) else size for n in given])

    def _backwards(self, node: Node) -> None:
        """The input of an operator that keeps any shape, such as a cast, is like its result."""
        if (shape := self.get(node.output)) is not None:
            trials = [tuple(_Unknown() for _ in range(len(shape) + more)) for more in (0, 1)]
            if all(_probe(self._rule(node), [trial]) == [trial] for trial in trials):
                self._unify(node.inputs[0], shape)

    def _link_bodies(self, node: Node) -> None:
        sequences = len(node.attrs.get("in_data_locs", ()))
        stacked, length = node.attrs.get("num_out_data", 0), node.attrs.get("max_iterations")
        for name, body in node.bodies.items():
            for variable, place in zip(body.inputs, control_flow.sources(node, name), strict=True):
                if place >= sequences:
                    self._equate(node.inputs[place], variable)
                elif shape := self.get(node.inputs[place]):
                    length = shape[0]
                    self._unify(variable, shape[1:] or (1,))
            pairs = () if name == "test" else zip(node.outputs, body.outputs, strict=True)
            for index, (outer, inner) in enumerate(pairs):
                if index >= stacked:
                    self._equate(outer, inner)
                elif length is not None and (shape := self.get(inner)) is not None:
                    self._unify(outer, (length, *shape))


def _common_rank(shapes: Sequence[_Sizes]) -> int:
    """How many axes may belong together: all at one rank, and otherwise the batch."""
    ranks = {len(shape) for shape in shapes}
    least = min(ranks, default=0)
    return least if len(ranks) == 1 else min(least, 1)


def _aligned(shapes: Sequence[_Sizes], axis: int) -> list[_Sizes]:
    """The shapes with one size for the unknown ones of this axis, a known one if there is any."""
    size = max((shape[axis] for shape in shapes), key=lambda size: isinstance(size, int))
    return [s if isinstance(s[axis], int) else (*s[:axis], size, *s[axis + 1 :]) for s in shapes]


def _hinted(model: Model, variable: Value) -> Shape | None:
    shape = attributes.from_mxnet(model.label(variable).hint("shape") or "")
    is_shape = isinstance(shape, tuple) and shape and all(type(size) is int for size in shape)
    return tuple(size if size > 0 else UNKNOWN for size in shape) if is_shape else None


def _settled(model: Model, shapes: Mapping[Value, Shape]) -> Model:
    """The model with these shapes for its open nodes."""
    new: dict[Any, Any] = {
        node: replace(node, attrs=node.attrs | {"shape": shapes[node.output]})
        for node in filter(is_open, model.graph.nodes)
    }
    graph = replace(model.graph, nodes=[new.get(node, node) for node in model.graph.nodes])
    labels = {new.get(item, item): x for item, x in model.labels.items()}
    return replace(model, graph=graph, labels=labels) if new else model


def infer(
    model: Model, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]
) -> tuple[Model, dict[Value, ArrayType], dict[Value, Shape]]:
    """Infer all that follows from some variables' shapes, in which -1 is an unknown size.

    Returns the model with its open nodes settled, the whole types, and all shapes, even partial.
    """
    graph, whole = model.graph, {name: x for name, x in shapes.items() if UNKNOWN not in x}
    opened = [node.output for node in graph.nodes if is_open(node)]
    types = {} if opened else model_passes.infer_types(model, whole, dtypes)
    found = {value: kind.shape for value, kind in types.items()}
    if all(value in types for value in (*graph.inputs, *graph.outputs)):
        return model, types, found
    solver = _Solver(infer_dtypes(graph, model.dtypes(dtypes)))
    for value, shape in found.items():
        solver.declare(value, shape)
    for value in graph.inputs:
        if (hinted := shapes.get(value.name, _hinted(model, value))) is not None:
            solver.declare(value, hinted)
    solver.solve(model)
    for value in (*graph.inputs, *graph.producers()):
        if (solved := solver.get(value)) is not None:
            found[value] = tuple(size if isinstance(size, int) else UNKNOWN for size in solved)
    if any(UNKNOWN in found[value] for value in opened):
        return model, {}, found
    model = _settled(model, found)
    whole = {v.name: found[v] for v in graph.inputs if UNKNOWN not in found.get(v, [UNKNOWN])}
    types = model_passes.infer_types(model, whole, dtypes)
    return model, types, found | {value: kind.shape for value, kind in types.items()}
