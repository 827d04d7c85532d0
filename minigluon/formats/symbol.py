"""Graphs as MXNet's `-symbol.json`.

What MXNet has no place for carries `FORMAT_VERSION`: operators of our own are named
`_minigluon_NAME`, and the rest goes into hints that MXNet ignores.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minigluon.core import tree
from minigluon.core.errors import FormatError, TraceError
from minigluon.core.files import PathLike
from minigluon.core.op import Attrs, Op, Spelling
from minigluon.core.types import ArrayType, as_dtype
from minigluon.formats import attributes, spellings
from minigluon.formats.params import DTYPE_FLAGS
from minigluon.formats.reading import check_version, reading
from minigluon.formats.spellings import OWN_PREFIX
from minigluon.graph.ir import Graph, Guard, Node, Value, measured, sampled
from minigluon.ops.normalization import RUNNING_STATISTICS, batch_norm

FORMAT_VERSION = 1
# Hints that older files write without the underscores of `__lr_mult__`.
PLAIN_HINTS = ("lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage")
_VERSION_KEY = "format_version"
_EXTRAS_KEY = "minigluon"
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict)}


@dataclass
class Model:
    """A graph with named inputs, of which some are data and the others parameters."""

    graph: Graph
    structure: tree.Structure  # how the outputs are nested
    frozen: set[str] = field(default_factory=set)  # parameters that are not to be trained

    def auxiliary(self) -> set[str]:
        """The parameters that MXNet keeps apart because the forward pass updates them."""
        norms = (node for node in self.graph.nodes if node.op is batch_norm)
        return {value.name for node in norms for value in node.inputs[RUNNING_STATISTICS]}


def load(path: PathLike) -> Model:
    content = Path(path).read_bytes()
    with reading(path):
        return loads(content)


def dumps(model: Model) -> str:
    graph, names = model.graph, Counter[str]()
    entries = {value: [index, 0, 0] for index, value in enumerate(graph.inputs)}
    nodes = [_write_variable(value) for value in graph.inputs]
    for node in graph.nodes:
        entries |= {value: [len(nodes), index, 0] for index, value in enumerate(node.outputs)}
        op, attrs = _write_operator(node, entries.__getitem__)
        name = f"{node.scope}.{node.op.name}".lstrip(".")
        inputs = [entries[value] for value in node.inputs]
        nodes.append(
            {"op": op, "name": f"{name}{names[name] or ''}", "attrs": attrs, "inputs": inputs}
        )
        names[name] += 1
    extras = {
        _VERSION_KEY: FORMAT_VERSION,
        "outputs": _write_structure(model.structure),
        "frozen": sorted(model.frozen),
        "guards": attributes.to_json(
            [(guard.formula, guard.source) for guard in graph.guards], entries.__getitem__
        ),
    }
    document = {
        "nodes": nodes,
        "arg_nodes": list(range(len(graph.inputs))),
        "heads": [entries[value] for value in graph.outputs],
        "attrs": {
            "mxnet_version": ["int", 20000],
            "is_np_shape": ["int", 1],
            _EXTRAS_KEY: ["str", json.dumps(extras)],
        },
    }
    return json.dumps(document, indent=1)


def _write_variable(value: Value) -> dict[str, Any]:
    hints = {}
    if value.known_type:
        flag = DTYPE_FLAGS.index(value.type.dtype.name)
        hints = {"__shape__": attributes.to_mxnet(value.type.shape), "__dtype__": str(flag)}
    return {"op": "null", "name": value.name, "attrs": hints, "inputs": []}


def _write_operator(node: Node, entry_of: Callable[[Value], Any]) -> tuple[str, dict[str, str]]:
    def fits(spelling: Spelling) -> bool:
        return all(node.attrs.get(name, value) == value for name, value in spelling.fixed.items())

    spelling = next(filter(fits, node.op.spellings), None)
    if spelling is None:
        own = {name: attributes.to_json(value, entry_of) for name, value in node.attrs.items()}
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
    extras = json.loads(document.get("attrs", {}).get(_EXTRAS_KEY, ["str", "{}"])[1])
    check_version(extras.get(_VERSION_KEY, FORMAT_VERSION), FORMAT_VERSION)

    graph, results = Graph([], [], []), list[tuple[Value, ...]]()

    def value_at(entry: Any) -> Value:
        node, index = map(int, entry[:2])
        if not (0 <= node < len(results) and 0 <= index < len(results[node])):
            raise FormatError(f"output {index} of node {node} is used, but is not defined before")
        return results[node][index]

    unknown = {str(item["op"]) for item in document["nodes"]} - {"null", *spellings.by_name()}
    if unknown:
        raise FormatError(f"these operators are not supported: {', '.join(sorted(unknown))}")
    for item in document["nodes"]:
        text = {**item.get("param", {}), **item.get("attr", {}), **item.get("attrs", {})}
        if item["op"] == "null":
            graph.inputs.append(Value(_hinted_type(text), str(item["name"])))
            results.append((graph.inputs[-1],))
            continue
        op, attrs = _read_operator(item, text, value_at)
        results.append(tuple(Value() for _ in range(op.count_outputs(attrs))))
        scope = str(item["name"]).rpartition(".")[0] if extras else str(item["name"])
        graph.nodes.append(
            Node(op, tuple(map(value_at, item["inputs"])), attrs, results[-1], scope)
        )

    graph.outputs = [value_at(entry) for entry in document["heads"]]
    graph.guards = [Guard(*g) for g in attributes.from_json(extras.get("guards", "[]"), value_at)]
    flat = (
        tree.ARRAY if len(graph.outputs) == 1 else (list, None, (tree.ARRAY,) * len(graph.outputs))
    )
    structure = _read_structure(extras["outputs"]) if extras else flat
    tree.unflatten(structure, graph.outputs)  # raises if they do not go together
    return Model(graph, structure, set(extras.get("frozen", ())))


def _hinted_type(text: dict[str, str]) -> ArrayType | None:
    shape, flag = (attributes.from_mxnet(text.get(key, "")) for key in ("__shape__", "__dtype__"))
    if not isinstance(shape, tuple) or min(shape, default=1) < 1:
        return None
    known = isinstance(flag, int) and 0 <= flag < len(DTYPE_FLAGS)
    return ArrayType(shape, as_dtype(DTYPE_FLAGS[flag] if known else None))


def _read_operator(
    item: dict[str, Any], text: dict[str, str], value_at: Callable[[Any], Value]
) -> tuple[Op, Attrs]:
    if item["op"].startswith(OWN_PREFIX):
        check_version(text[_VERSION_KEY], FORMAT_VERSION)
        names = [name for name in text if name != _VERSION_KEY]
        given = {name: attributes.from_json(text[name], value_at) for name in names}
    else:
        given = {
            name: attributes.from_mxnet(value)
            for name, value in text.items()
            if not name.startswith("__") and name not in PLAIN_HINTS
        }
        for name in given:
            if _formula_key(name) in text:
                given[name] = attributes.from_json(text[_formula_key(name)], value_at)
    return spellings.resolve(item["op"], given, f"node {item['name']!r} ({item['op']})")
