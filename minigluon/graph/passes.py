"""Named passes, the lists of them that `optimize_for` takes, and those that suit any graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as onp

from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.expressions import Expr
from minigluon.core.op import Trait
from minigluon.core.sizes import Size
from minigluon.core.state import modes
from minigluon.core.types import as_tuple
from minigluon.graph.edits import all_nodes, redirected, with_bodies, with_nodes
from minigluon.graph.ir import Graph, Node, Value, measured, sampled
from minigluon.graph.rewrite import Match, Rule, rewrite
from minigluon.graph.tracer import COUNTER, Trace, result_types
from minigluon.graph.verifier import PassError, is_typed, verify
from minigluon.ops.creation import declared_type, full
from minigluon.ops.elementwise import clip
from minigluon.ops.linear import fully_connected

Transform = Callable[..., Graph]
_MOST_REPLACEMENTS = 100  # for each node that a rule is offered at first


@dataclass(frozen=True)
class Pass:
    """A function from a graph to one with the same inputs and outputs. Call it on a graph.

    Attributes:
        inference_only: It keeps results in predict mode, but not gradients or what training does.
        needs_types: It reads shapes or dtypes, which a symbol may lack.
        automatic: The compiler does as much for every graph, so a block need not run it before.
            What any other pass returns is verified.
        descriptive: It shows in a symbol or a file what the compiler will fuse, and changes
            nothing that runs. Such passes come after all others.
    """

    name: str
    transform: Transform
    inference_only: bool = False
    needs_types: bool = False
    automatic: bool = False
    descriptive: bool = False

    def __call__(self, graph: Graph, **options: Any) -> Graph:
        if self.needs_types and not is_typed(graph):
            raise PassError(
                f"the pass {self.name!r} needs the type of every value; give optimize_for the "
                "shapes of the inputs, in args or shape_dict, and leave out skip_infer"
            )
        if self.automatic:
            return self.transform(graph, **options)
        result = self.transform(_copied(graph), **options)
        try:
            verify(result, graph)
        except PassError as error:
            raise PassError(f"the pass {self.name!r} returned a broken graph: {error}") from error
        return result

    def takes(self, option: str) -> bool:
        """Whether the function has this keyword argument, after the graph."""
        _, *others = inspect.signature(self.transform).parameters.values()
        return any(p.name == option or p.kind is p.VAR_KEYWORD for p in others)


PASSES: dict[str, Pass] = {}
BACKENDS: dict[str, tuple[str, ...]] = {}  # the names of each one's passes


def register_pass(name: str, **flags: bool) -> Callable[[Transform | Rule], Pass]:
    """Decorator that makes a function, or a `rule`, a `Pass` with these flags.

    It replaces a pass of the same name.
    """
    if not isinstance(name, str):
        raise ArgumentError(f'the name is {name!r}; write @register_pass("my_pass")')
    if name in BACKENDS:
        raise ArgumentError(f"{name!r} is the name of a backend; give the pass another")

    def register(given: Transform | Rule) -> Pass:
        transform = _applying(name, given) if isinstance(given, Rule) else given
        PASSES[name] = Pass(name, transform, **{"needs_types": isinstance(given, Rule), **flags})
        return PASSES[name]

    return register


def _applying(name: str, rule: Rule) -> Transform:
    def transform(graph: Graph) -> Graph:
        if not any(node.op in rule.ops for node in all_nodes(graph)):
            return graph
        if not is_typed(graph):
            raise PassError(
                "a rule cannot enter the loops and branches of a symbol, which have no types; "
                "make a SymbolBlock of it, and call optimize_for on that"
            )
        inner = [with_bodies(node, transform) for node in graph.nodes]
        limit = _MOST_REPLACEMENTS * sum(node.op in rule.ops for node in inner)
        return rewrite(replace(graph, nodes=inner), [_checked(name, rule, limit)], exportable=True)

    return transform


def _checked(name: str, rule: Rule, limit: int) -> Rule:
    """A user's rule that raises if it makes a wrong result, or more than `limit` results."""
    count = itertools.count(1)

    def replacement(match: Match) -> Any:
        node, captured = match.node, len(match.trace.captured)
        result = rule.replace(match)
        if result is None:
            return None
        arrays = result if isinstance(result, list | tuple) else [result]
        got = [str(getattr(x, "type", type(x).__name__)) for x in arrays]
        expected = [str(value.type) for value in node.outputs]
        if got != expected:
            problem = f"gives {got}; expected {expected}"
        elif len(match.trace.captured) > captured:
            problem = "uses an array from outside the graph; use numbers, or np.full"
        elif next(count) > limit:
            problem = "keeps replacing its own results; return None for a node that is done"
        else:
            return result
        raise PassError(f"the pass {name!r}, at {node.op.name} in '{node.scope}', {problem}")

    return Rule(rule.ops, replacement)


def register_backend(name: str, passes: Sequence[str]) -> None:
    """Give a name to a list of passes and other backends, which run in this order."""
    if name in PASSES:
        raise ArgumentError(f"{name!r} is the name of a pass, which serves as a backend already")
    BACKENDS[name] = tuple(each.name for each in passes_named(passes))


def passes_named(names: str | Sequence[str]) -> list[Pass]:
    """The passes that a backend's name, a pass's name, or a list of either stands for."""
    found = []
    for name in names if isinstance(names, list | tuple) else [names]:
        check_choice("backend", name, *BACKENDS, *PASSES)
        found += [PASSES[each] for each in BACKENDS.get(str(name), [str(name)])]
    return found


class Step(NamedTuple):
    """A pass with its options. It goes by name, so that a block which has some can be pickled."""

    name: str
    options: dict[str, Any]

    @property
    def named(self) -> Pass:
        return passes_named(self.name)[0]


def plan(backend: str | Sequence[str], dedup_subgraph: bool = False, **options: Any) -> list[Step]:
    """The steps for the arguments of `optimize_for`. Each pass gets the options that it takes."""
    passes = passes_named(backend) + passes_named(["dedup_subgraph"] * bool(dedup_subgraph))
    for option in options:
        if not any(each.takes(option) for each in passes):
            raise ArgumentError(f"no pass of the backend {backend!r} has the option {option!r}")
    return [Step(p.name, {k: v for k, v in options.items() if p.takes(k)}) for p in passes]


def run_steps(graph: Graph, steps: Iterable[Step]) -> Graph:
    for step in sorted(steps, key=lambda step: step.named.descriptive):
        graph = step.named(graph, **step.options)
    return graph


def _copied(graph: Graph) -> Graph:
    """So that a pass which edits its argument spoils no other graph."""
    nodes = [with_bodies(replace(node, attrs=dict(node.attrs)), _copied) for node in graph.nodes]
    return with_nodes(graph, nodes, {})


@register_pass("dead_code", automatic=True)
def dead_code(graph: Graph) -> Graph:
    """Drop what no output needs, in bodies too. Draws stay, since later ones depend on them."""
    return replace(graph, nodes=[with_bodies(node, dead_code) for node in graph.pruned().nodes])


@register_pass("common_subexpressions", automatic=True)
def common_subexpressions(graph: Graph) -> Graph:
    """Compute once what several nodes compute from the same values, in bodies too.

    A merged value has more readers, so it is stored where each copy might have been fused.
    """
    first: dict[Any, Node] = {}
    renaming: dict[Value, Value] = {}
    nodes = []
    for original in graph.nodes:
        node = redirected(original, renaming)
        key = node.op, node.inputs, *[_exact(node.attrs[name]) for name in node.op.attrs]
        twin = first.setdefault(key, node)
        if twin is not node and is_repeatable(node):
            renaming.update(zip(node.outputs, twin.outputs, strict=True))
        else:
            nodes.append(with_bodies(node, common_subexpressions))
    return with_nodes(graph, nodes, renaming)


def _exact(attribute: Any) -> Any:
    """A key that tells apart what `==` does not: 0.0 and -0.0, and 1, 1.0 and True."""
    if type(attribute) in (int, str, Expr) or attribute is None:
        return attribute
    if type(attribute) is Size:
        return attribute.expr
    if isinstance(attribute, tuple):
        return tuple, *map(_exact, attribute)
    return type(attribute), repr(attribute) if isinstance(attribute, float | int) else id(attribute)


def is_repeatable(node: Node) -> bool:
    """Whether the node gives the same results for the same inputs, in any mode, and no more."""
    if not node.op.pure or node.op.in_training or node.bodies:
        return False
    if node.op.infer is not None:
        return True
    # An exportable graph keeps a composite whole, and only its formula shows whether it draws.
    if any(value.known_type is None for value in node.inputs):
        return False
    scratch = Trace()
    scratch.for_types = True
    with scratch.active(recording=False, training=True):
        attrs = {name: sampled(value) for name, value in node.attrs.items()}
        node.op(*[scratch.input(value.type) for value in node.inputs], **attrs)
    return id(COUNTER) not in scratch.captured


def is_non_negative(node: Node) -> bool:
    """Whether the node's result is never negative, whatever its inputs."""
    return Trait.NON_NEGATIVE in node.op.traits or (node.op is clip and node.attrs["a_min"] == 0)


def is_over_channels(norm: Node, layer: Node) -> bool:
    """Whether BatchNorm's axis is that of the layer's channels. The graph may have no types."""
    axis, kind = norm.attrs["axis"], layer.output.known_type
    if layer.op is fully_connected:
        ndim = kind.ndim if kind else 2 if layer.attrs["flatten"] else 0
        return axis in (-1, ndim - 1)
    ndim = kind.ndim if kind else 2 + len(as_tuple(layer.attrs["kernel"]))
    return axis in (1, 1 - ndim)


@register_pass("constant_folding", automatic=True)
def constant_folding(graph: Graph) -> Graph:
    """Work out views and elementwise functions of arrays that are filled with one number."""
    filled: dict[Value, Node] = {}
    nodes = []
    for original in graph.nodes:
        node = _folded(original, filled) or with_bodies(original, constant_folding)
        if node.op is full and not _follows_sizes(node):
            filled[node.output] = node
        nodes.append(node)
    return with_nodes(graph, nodes, {}).pruned()


def _follows_sizes(node: Node) -> bool:
    return any(measured(tuple(node.attrs.values())))


def _folded(node: Node, filled: dict[Value, Node]) -> Node | None:
    if not node.inputs or not all(value in filled for value in node.inputs):
        return None
    is_view = node.op.view and node.op.outputs is None and len(node.inputs) == 1
    if not (is_view or Trait.POINTWISE in node.op.traits) or _follows_sizes(node):
        return None
    sources = [filled[value].attrs for value in node.inputs]
    (kind,) = result_types(node.op, [declared_type(**attrs) for attrs in sources], node.attrs)
    with modes(trace=None, recording=False, training=False), onp.errstate(all="ignore"):
        numbers: Any = [full(**attrs | {"shape": ()}) for attrs in sources]
        number = numbers[0] if is_view else node.op(*numbers, **node.attrs)
    attrs = {"shape": kind.shape, "value": number._data.item(), "dtype": kind.dtype.name}
    return Node(full, (), attrs, node.outputs, node.scope)
