"""Named passes, the lists of them that `optimize_for` takes, and those that suit any graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.core.errors import ArgumentError, check_choice
from minigluon.graph.editing import redirected, with_bodies, with_nodes
from minigluon.graph.ir import Formula, Graph, Node, Value, sampled
from minigluon.graph.tracer import COUNTER, Trace
from minigluon.graph.verifying import PassError, is_typed, verify

Transform = Callable[[Graph], Graph]


@dataclass(frozen=True)
class Pass:
    """A function from a graph to one with the same inputs and outputs. Call it on a graph.

    Attributes:
        inference_only: It keeps results in predict mode, but not gradients or what training does.
        needs_types: It reads shapes or dtypes, which a symbol may lack.
        checked: What it returns is verified, at the cost of typing each node again.
    """

    name: str
    transform: Transform
    inference_only: bool = False
    needs_types: bool = False
    checked: bool = True

    def __call__(self, graph: Graph) -> Graph:
        if self.needs_types and not is_typed(graph):
            raise PassError(
                f"the pass {self.name!r} needs the type of every value; give optimize_for the "
                "shapes of the inputs, in args or shape_dict, and leave out skip_infer"
            )
        if not self.checked:
            return self.transform(graph)
        result = self.transform(_copied(graph))
        try:
            verify(result, graph)
        except PassError as error:
            raise PassError(f"the pass {self.name!r} returned a broken graph: {error}") from error
        return result


PASSES: dict[str, Pass] = {}
BACKENDS: dict[str, tuple[str, ...]] = {}  # the names of each one's passes


def register_pass(
    name: str, *, inference_only: bool = False, needs_types: bool = False, checked: bool = True
) -> Callable[[Transform], Pass]:
    """Decorator that makes a function a `Pass` of this name. It replaces one of the same name."""
    if not isinstance(name, str):
        raise ArgumentError(f'the name is {name!r}; write @register_pass("my_pass")')

    def register(transform: Transform) -> Pass:
        PASSES[name] = Pass(name, transform, inference_only, needs_types, checked)
        return PASSES[name]

    return register


def register_backend(name: str, passes: Sequence[str]) -> None:
    """Give a name to a list of passes and other backends, which run in this order."""
    BACKENDS[name] = tuple(each.name for each in passes_named(passes))


def passes_named(names: str | Sequence[str]) -> list[Pass]:
    """The passes that a backend's name, a pass's name, or a list of either stands for."""
    found = []
    for name in names if isinstance(names, list | tuple) else [names]:
        check_choice("backend", name, *BACKENDS, *PASSES)
        found += [PASSES[each] for each in BACKENDS.get(str(name), [str(name)])]
    return found


def run_passes(graph: Graph, passes: Iterable[Pass], *, inference: bool) -> Graph:
    """Apply the passes in turn. `inference` says that it is predict mode, without a gradient."""
    for each in passes:
        if inference or not each.inference_only:
            graph = each(graph)
    return graph


def _copied(graph: Graph) -> Graph:
    """So that a pass which edits its argument spoils no other graph."""
    nodes = [with_bodies(replace(node, attrs=dict(node.attrs)), _copied) for node in graph.nodes]
    return with_nodes(graph, nodes, {})


@register_pass("dead_code", checked=False)
def dead_code(graph: Graph) -> Graph:
    """Drop what no output needs, in bodies too. Draws stay, since later ones depend on them."""
    return replace(graph, nodes=[with_bodies(node, dead_code) for node in graph.pruned().nodes])


@register_pass("common_subexpressions", checked=False)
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
    if type(attribute) in (int, str) or attribute is None:
        return attribute
    if isinstance(attribute, tuple):
        return tuple, *map(_exact, attribute)
    if isinstance(attribute, Formula):
        return Formula, attribute.operator, _exact(attribute.operands)
    return type(attribute), repr(attribute) if isinstance(attribute, float | int) else id(attribute)


def is_repeatable(node: Node) -> bool:
    """Whether the node gives the same results for the same inputs, in any mode, and no more."""
    if not node.op.pure or node.op.in_training or node.bodies:
        return False
    if node.op.infer is not None:
        return True
    # A portable graph keeps a composite whole, and only its formula shows whether it draws.
    if any(value.known_type is None for value in node.inputs):
        return False
    scratch = Trace()
    scratch.for_types = True
    with scratch.active(recording=False, training=True):
        attrs = {name: sampled(value) for name, value in node.attrs.items()}
        node.op(*[scratch.input(value.type) for value in node.inputs], **attrs)
    return id(COUNTER) not in scratch.captured
