"""Graphs as MXNet's `-symbol.json`.

What MXNet has no place for carries `FORMAT_VERSION`: operators of our own are named
`_minigluon_NAME`, and the rest goes into hints that MXNet ignores.
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from minigluon.core import tree
from minigluon.core.errors import TraceError
from minigluon.core.expressions import Expr
from minigluon.core.files import PathLike
from minigluon.core.op import Spelling
from minigluon.core.types import as_tuple
from minigluon.formats.mxnet import attributes, control_flow
from minigluon.formats.mxnet.model import VARIABLE, Label, Model, flat_structure
from minigluon.formats.mxnet.parser import (
    BODIES_KEY,
    CONTAINERS,
    EXTRAS_KEY,
    FORMAT_VERSION,
    VERSION_KEY,
    formula_key,
    loads,
)
from minigluon.formats.mxnet.spellings import OWN_PREFIX
from minigluon.formats.validation import content_of
from minigluon.graph.ir import Graph, Node, Value, as_dimension, measured, sampled

__all__ = ["FORMAT_VERSION", "Model", "dumps", "load", "loads"]


def load(path: PathLike) -> Model:
    with content_of(path) as content:
        return loads(content)


def dumps(model: Model) -> str:
    return json.dumps(_write_document(model), indent=1)


def _write_document(model: Model) -> dict[str, Any]:
    graph, names = model.graph, Counter[str]()
    items: list[Node | Value] = [*graph.inputs, *graph.nodes]
    labelled = model.labels.keys() == set(items)
    entries: dict[Value, list[int]] = {}
    encoder = attributes.Encoder(entries)
    nodes: list[dict[str, Any]] = []
    for item in model.labels if labelled else items:
        if isinstance(item, Value):
            label, inputs, outputs = model.label(item), [], [item]
        else:
            name = model.labels[item].name if labelled else _new_name(item, names)
            # Size expressions name values by their place in the file, which may have changed.
            if labelled and len([*item.reads()]) == len(item.inputs):
                label = model.labels[item]
            else:
                label = Label(name, *_write_operator(item, encoder))
            inputs, outputs = [entries[value] for value in item.inputs], [*item.outputs]
        entries |= {value: [len(nodes), index, 0] for index, value in enumerate(outputs)}
        nodes.append(
            {"op": label.operator, "name": label.name, "attrs": label.text, "inputs": inputs}
        )
        if isinstance(item, Node) and item.bodies:
            bodies = label.bodies or map(_as_body, item.bodies.values())
            nodes[-1]["subgraphs"] = [_write_document(body) for body in bodies]
    extras = {
        VERSION_KEY: FORMAT_VERSION,
        "outputs": _write_structure(model.structure),
        "names_are_scopes": labelled and all(n.scope == model.labels[n].name for n in graph.nodes),
        "frozen": sorted(model.frozen),
        "guards": encoder.guards(graph.guards),
    }
    return {
        "nodes": nodes,
        "arg_nodes": [entries[value][0] for value in graph.inputs],
        "heads": [entries[value] for value in graph.outputs],
        "attrs": {
            "mxnet_version": ["int", 20000],
            "is_np_shape": ["int", 1],
            EXTRAS_KEY: ["str", json.dumps(extras)],
        },
    }


def _as_body(graph: Graph) -> Model:
    """Its variables get no hints: MXNet would take the sample's shapes for requirements."""
    labels: dict[Node | Value, Label] = {
        value: Label(value.name or f"input{index}", VARIABLE, {})
        for index, value in enumerate(graph.inputs)
    }
    return Model(graph, flat_structure(len(graph.outputs)), labels=labels)


def _new_name(node: Node, used: Counter[str]) -> str:
    name = f"{node.scope}.{node.op.name}".lstrip(".")
    used[name] += 1
    return f"{name}{used[name] - 1 or ''}"


def _write_operator(node: Node, encoder: attributes.Encoder) -> tuple[str, dict[str, str]]:
    def fits(spelling: Spelling) -> bool:
        return all(node.attrs.get(name, value) == value for name, value in spelling.fixed.items())

    fitting = list(filter(fits, node.op.spellings))
    if node.op.name.startswith("classic_"):  # we broadcast under either name, and MXNet does not
        fitting.sort(key=lambda spelling: not spelling.name.startswith("broadcast_"))
    spelling = next(iter(fitting), None)
    if spelling is None:
        plain = {name: value for name, value in node.attrs.items() if name not in node.bodies}
        own = {name: encoder.attribute(value) for name, value in plain.items()}
        if node.bodies:
            own[BODIES_KEY] = json.dumps(list(node.bodies))
        return OWN_PREFIX + node.op.name, {VERSION_KEY: str(FORMAT_VERSION), **own}
    attrs = {name: value for name, value in spelling.fixed.items() if name not in node.attrs}
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            continue
        absent = value is None and node.op.attrs[name] is None and name != "end"  # MXNet needs that
        if name not in spelling.fixed and not absent:
            attrs[name] = _reshape_codes(node) if name == "newshape" else sampled(value)
        if any(measured(value)):  # MXNet gets the sample, and we the expression
            attrs[formula_key(name)] = encoder.attribute(value)
    if spelling.counts_inputs:
        attrs["num_args"] = len(node.inputs) + len(control_flow.BODIES.get(node.op, ()))
    return spelling.name, {name: attributes.to_mxnet(value) for name, value in attrs.items()}


def _reshape_codes(node: Node) -> Any:
    """Sizes that follow the input as -2 (copy) or -1 (infer), where that means just the same."""
    sizes = list(as_tuple(node.attrs["newshape"]))
    if node.attrs.get("reverse") or any(n == 0 or n < -1 for n in sampled(tuple(sizes))):
        return sampled(node.attrs["newshape"])
    for axis, size in enumerate(sizes):
        if as_dimension(size) != (node.inputs[0], axis):
            break
        sizes[axis] = -2
    varying = [axis for axis, size in enumerate(sizes) if type(size) is Expr or size == -1]
    return tuple(-1 if [axis] == varying else sampled(size) for axis, size in enumerate(sizes))


def _write_structure(structure: tree.Structure) -> Any:
    if structure == tree.ARRAY:
        return structure
    if len(structure) == 2:
        if not isinstance(structure[1], str | int | float | None):
            raise TraceError(f"forward returns {structure[1]!r}, which a file cannot hold")
        return {"value": structure[1]}
    kind, keys, children = structure
    name = next(name for name, base in CONTAINERS.items() if issubclass(kind, base))
    return {"kind": name, "keys": keys, "items": [_write_structure(child) for child in children]}
