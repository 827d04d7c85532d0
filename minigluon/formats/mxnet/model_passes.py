"""Running passes on a model, whose nodes keep their names, and saving what they made."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.expressions import Expr
from minigluon.core.types import ArrayType, DType, Shape
from minigluon.formats.mxnet import symbol
from minigluon.formats.mxnet.model import Label, Model, flat_structure
from minigluon.formats.mxnet.onednn.partition import (
    FUSED,
    describe,
    is_float_group,
    native_parts,
    parts,
)
from minigluon.graph.edits import all_nodes, bypassed, redirected, with_nodes
from minigluon.graph.ir import Dimension, Graph, Node, Value, dimension, map_dimensions, measured
from minigluon.graph.passes import Step, run_steps
from minigluon.ops.precision import amp_cast


def optimized(model: Model, steps: Sequence[Step], types: Mapping[Value, ArrayType]) -> Model:
    """The model after the passes, which see these types. It keeps none of them."""
    graph = run_steps(retyped(model.graph, types), steps)
    hinted = {value: model.label(old).variable().known_type for value, old in _inputs(graph, model)}
    return relabelled(model, retyped(graph, hinted))


def _inputs(graph: Graph, model: Model) -> list[tuple[Value, Value]]:
    return list(zip(graph.inputs, model.graph.inputs, strict=True))


def retyped(graph: Graph, types: Mapping[Value, Any]) -> Graph:
    """A copy whose values have these types, or none, and whose sizes have samples to match."""
    new = {v: Value(types.get(v), v.name) for v in (*graph.inputs, *graph.producers())}

    def resampled(old: Dimension) -> Expr:
        kind = types.get(old.value)
        return dimension(old.value, old.axis, kind.shape[old.axis]) if kind else old.of(old.value)

    nodes = []
    for node in graph.nodes:
        attrs = {name: map_dimensions(resampled, value) for name, value in node.attrs.items()}
        outputs = tuple([new[value] for value in node.outputs])
        nodes.append(redirected(replace(node, attrs=attrs, outputs=outputs), new))
    return replace(with_nodes(graph, nodes, new), inputs=[new[value] for value in graph.inputs])


def relabelled(model: Model, graph: Graph) -> Model:
    """The model with another graph of the same inputs. Nodes that are still there keep names."""
    old: dict[Any, deque[tuple[Node, Label]]] = defaultdict(deque)
    for item, label in model.labels.items():
        if isinstance(item, Node):
            old[item.scope, item.op].append((item, label))
    taken = {label.name for label in model.labels.values()}
    labels: dict[Node | Value, Label] = {new: model.label(v) for new, v in _inputs(graph, model)}
    for node in graph.nodes:
        if old[node.scope, node.op]:
            before, label = old[node.scope, node.op].popleft()
            labels[node] = label if _is_alike(before, node) else Label(label.name, *_spelled(node))
            continue
        stem = node.scope if node.op in FUSED else f"{node.scope}.{node.op.name}".lstrip(".")
        name = next(x for x in (f"{stem}{n or ''}" for n in itertools.count()) if x not in taken)
        taken.add(name)
        labels[node] = Label(name, *_spelled(node))
    return replace(model, graph=graph, labels=labels)


def _is_alike(first: Node, second: Node) -> bool:
    """Whether one label fits both. Attributes go by their text, where -0.0 is not 0.0."""
    pairs = ((value, second.attrs[name]) for name, value in first.attrs.items())
    return all(a is b or (not measured((a, b)) and str(a) == str(b)) for a, b in pairs)


def _spelled(node: Node) -> tuple[str, dict[str, str]]:
    """The operator's name and the attributes, as a file would have them."""
    if is_float_group(node):
        return describe(node)[::2]
    alone = Graph(list(dict.fromkeys(node.reads())), [node], [node.output])
    written = json.loads(symbol.dumps(Model(alone, flat_structure(1))))["nodes"][-1]
    return written["op"], written["attrs"]


def _expanded(
    model: Model, chosen: Collection[Node], expand: Callable[[Node], list[Node]]
) -> Model:
    if not chosen:
        return model
    nodes = [x for node in model.graph.nodes for x in (expand(node) if node in chosen else [node])]
    return relabelled(model, replace(model.graph, nodes=nodes))


def unfused(model: Model, but: Collection[str] = ()) -> Model:
    """With the parts of each fused layer in its place, unless it is quantized or named in `but`."""
    groups = filter(is_float_group, model.graph.nodes)
    return _expanded(model, {n for n in groups if model.labels[n].name not in but}, parts)


def dumps(model: Model) -> str:
    """The text of a symbol file, whose fused nodes hold only what MXNet's own can."""
    groups = filter(is_float_group, model.graph.nodes)
    unread = {node for node in groups if not model.labels[node].bodies}  # a file's are as they were
    return symbol.dumps(_expanded(model, unread, native_parts))


def plain(model: Model) -> Model:
    """With the same inputs and types, and each weight going straight to its layer."""
    return without_amp_casts(unfused(model))


def infer_types(
    model: Model, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]
) -> dict[Value, ArrayType]:
    """`Model.infer_types`, which also finds the shapes of weights behind casts and in groups."""
    if (simple := plain(model)) is not model:
        found = simple.infer_types(shapes, dtypes)
        shapes = {value.name: found[value].shape for value in simple.graph.inputs if value in found}
    return model.infer_types(shapes, dtypes)


def without_amp_casts(model: Model) -> Model:
    """The model as it was before AMP."""
    if not any(node.op is amp_cast for node in all_nodes(model.graph)):
        return model
    return relabelled(model, bypassed(model.graph, lambda node: node.op is amp_cast))
