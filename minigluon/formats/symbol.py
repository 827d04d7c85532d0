"""Graphs as MXNet's `-symbol.json`.

What MXNet has no place for carries `FORMAT_VERSION`: operators of our own are named
`_minigluon_NAME`, and the rest goes into hints that MXNet ignores.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minigluon.core import tree
from minigluon.core.errors import FormatError, TraceError
from minigluon.core.files import PathLike
from minigluon.core.op import Attrs, Op, Spelling
from minigluon.formats import attributes, spellings
from minigluon.formats.model import PLAIN_HINTS, VARIABLE, Label, Model, flat_structure
from minigluon.formats.reading import check_version, reading
from minigluon.formats.spellings import OWN_PREFIX
from minigluon.graph.ir import Graph, Guard, Node, Value, measured, sampled

__all__ = ["FORMAT_VERSION", "Model", "dumps", "load", "loads"]

FORMAT_VERSION = 1
_VERSION_KEY = "format_version"
_BODIES_KEY = "subgraphs"  # on a node of our own: the attribute that each of its subgraphs is
_EXTRAS_KEY = "minigluon"
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict)}


def load(path: PathLike) -> Model:
    content = Path(path).read_bytes()
    with reading(path):
        return loads(content)


def dumps(model: Model) -> str:
    return json.dumps(_write_document(model), indent=1)


def _write_document(model: Model) -> dict[str, Any]:
    graph, names = model.graph, Counter[str]()
    items: list[Node | Value] = [*graph.inputs, *graph.nodes]
    labelled = model.labels.keys() == set(items)
    entries: dict[Value, list[int]] = {}
    nodes: list[dict[str, Any]] = []
    for item in model.labels if labelled else items:
        if isinstance(item, Value):
            label, inputs, outputs = model.label(item), [], [item]
        else:
            name = model.labels[item].name if labelled else _new_name(item, names)
            # Formulas name values by their place in the file, which may have changed.
            if labelled and len([*item.reads()]) == len(item.inputs):
                label = model.labels[item]
            else:
                label = Label(name, *_write_operator(item, entries.__getitem__))
            inputs, outputs = [entries[value] for value in item.inputs], [*item.outputs]
        entries |= {value: [len(nodes), index, 0] for index, value in enumerate(outputs)}
        nodes.append(
            {"op": label.operator, "name": label.name, "attrs": label.text, "inputs": inputs}
        )
        if isinstance(item, Node) and item.bodies:
            bodies = (
                Model(body, flat_structure(len(body.outputs))) for body in item.bodies.values()
            )
            nodes[-1]["subgraphs"] = [_write_document(body) for body in bodies]
    extras = {
        _VERSION_KEY: FORMAT_VERSION,
        "outputs": _write_structure(model.structure),
        "names_are_scopes": labelled and all(n.scope == model.labels[n].name for n in graph.nodes),
        "frozen": sorted(model.frozen),
        "guards": attributes.to_json(
            [(guard.formula, guard.source) for guard in graph.guards], entries.__getitem__
        ),
    }
    return {
        "nodes": nodes,
        "arg_nodes": [entries[value][0] for value in graph.inputs],
        "heads": [entries[value] for value in graph.outputs],
        "attrs": {
            "mxnet_version": ["int", 20000],
            "is_np_shape": ["int", 1],
            _EXTRAS_KEY: ["str", json.dumps(extras)],
        },
    }


def _new_name(node: Node, used: Counter[str]) -> str:
    name = f"{node.scope}.{node.op.name}".lstrip(".")
    used[name] += 1
    return f"{name}{used[name] - 1 or ''}"


def _write_operator(node: Node, entry_of: Callable[[Value], Any]) -> tuple[str, dict[str, str]]:
    def fits(spelling: Spelling) -> bool:
        return all(node.attrs.get(name, value) == value for name, value in spelling.fixed.items())

    spelling = next(filter(fits, node.op.spellings), None)
    if spelling is None:
        plain = {name: value for name, value in node.attrs.items() if name not in node.bodies}
        own = {name: attributes.to_json(value, entry_of) for name, value in plain.items()}
        if node.bodies:
            own[_BODIES_KEY] = json.dumps(list(node.bodies))
        return OWN_PREFIX + node.op.name, {_VERSION_KEY: str(FORMAT_VERSION), **own}
    attrs = {name: value for name, value in spelling.fixed.items() if name not in node.attrs}
    for name, value in node.attrs.items():
        if name not in spelling.fixed and not (value is None and node.op.attrs[name] is None):
            attrs[name] = sampled(value)
        if any(measured(value)):  # MXNet gets the sample, and we the formula
            attrs[_formula_key(name)] = attributes.to_json(value, entry_of)
    if spelling.counts_inputs:
        attrs["num_args"] = len(node.inputs)
    return spelling.name, {name: attributes.to_mxnet(value) for name, value in attrs.items()}


def _formula_key(name: str) -> str:
    return f"_{OWN_PREFIX}{name}__"


def _write_structure(structure: tree.Structure) -> Any:
    if structure == tree.ARRAY:
        return structure
    if len(structure) == 2:
        if not isinstance(structure[1], str | int | float | None):
            raise TraceError(f"forward returns {structure[1]!r}, which a file cannot hold")
        return {"value": structure[1]}
    kind, keys, children = structure
    name = next(name for name, base in _CONTAINERS.items() if issubclass(kind, base))
    return {"kind": name, "keys": keys, "items": [_write_structure(child) for child in children]}


def _read_structure(item: Any) -> tree.Structure:
    if item == tree.ARRAY:
        return item
    if "value" in item:
        return type(item["value"]), item["value"]
    return _CONTAINERS[item["kind"]], item["keys"], tuple(map(_read_structure, item["items"]))


def loads(content: str | bytes) -> Model:
    try:
        document = json.loads(content)
    except ValueError as error:
        raise FormatError(f"it is not JSON ({error}); expected a -symbol.json file") from None
    if not isinstance(document, dict) or not {"nodes", "heads"} <= set(document):
        raise FormatError('it is JSON, but without the "nodes" and "heads" of a symbol file')
    return _read_document(document)


def _read_document(document: dict[str, Any]) -> Model:
    extras = json.loads(document.get("attrs", {}).get(_EXTRAS_KEY, ["str", "{}"])[1])
    check_version(extras.get(_VERSION_KEY, FORMAT_VERSION), FORMAT_VERSION)

    graph, results = Graph([], [], []), list[tuple[Value, ...]]()

    def value_at(entry: Any) -> Value:
        node, index = map(int, entry[:2])
        if not (0 <= node < len(results) and 0 <= index < len(results[node])):
            raise FormatError(f"output {index} of node {node} is used, but is not defined before")
        return results[node][index]

    unknown = {str(item["op"]) for item in document["nodes"]} - {VARIABLE, *spellings.by_name()}
    if unknown:
        raise FormatError(f"these operators are not supported: {', '.join(sorted(unknown))}")
    labels: dict[Node | Value, Label] = {}
    for item in document["nodes"]:
        text = {**item.get("param", {}), **item.get("attr", {}), **item.get("attrs", {})}
        label = Label(str(item["name"]), item["op"], text)
        if label.operator == VARIABLE:
            graph.inputs.append(label.variable())
            results.append((graph.inputs[-1],))
            labels[graph.inputs[-1]] = label
            continue
        op, attrs = _read_operator(label, item.get("subgraphs", ()), value_at)
        inputs = tuple(map(value_at, item["inputs"]))
        results.append(tuple(Value() for _ in range(op.count_outputs(attrs))))
        whole = not extras or extras.get("names_are_scopes")
        scope = label.name if whole else label.name.rpartition(".")[0]
        graph.nodes.append(Node(op, inputs, attrs, results[-1], scope))
        labels[graph.nodes[-1]] = label

    graph.outputs = [value_at(entry) for entry in document["heads"]]
    graph.guards = [Guard(*g) for g in attributes.from_json(extras.get("guards", "[]"), value_at)]
    structure = _read_structure(extras["outputs"]) if extras else flat_structure(len(graph.outputs))
    tree.unflatten(structure, graph.outputs)  # raises if they do not go together
    return Model(graph, structure, set(extras.get("frozen", ())), labels)


def _read_operator(
    label: Label, subgraphs: list[Any], value_at: Callable[[Any], Value]
) -> tuple[Op, Attrs]:
    text = label.text
    if label.operator.startswith(OWN_PREFIX):
        check_version(text[_VERSION_KEY], FORMAT_VERSION)
        names = [name for name in text if name not in (_VERSION_KEY, _BODIES_KEY)]
        given = {name: attributes.from_json(text[name], value_at) for name in names}
        for name, subgraph in zip(json.loads(text.get(_BODIES_KEY, "[]")), subgraphs, strict=True):
            given[name] = _read_document(subgraph).graph
    else:
        given = {
            name: attributes.from_mxnet(value)
            for name, value in text.items()
            if not name.startswith("__") and not name.endswith(PLAIN_HINTS)
        }
        for name in given:
            if _formula_key(name) in text:
                given[name] = attributes.from_json(text[_formula_key(name)], value_at)
    return spellings.resolve(label.operator, given, f"node {label.name!r} ({label.operator})")
