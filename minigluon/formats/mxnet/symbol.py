"""Graphs as MXNet's `-symbol.json`: reading and checking those of any version, and writing.

What MXNet has no place for carries a format version: operators of our own are named
`_minigluon_NAME`, and the rest goes into hints that MXNet ignores.
"""

from __future__ import annotations

import functools
import inspect
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from minigluon.core import tree
from minigluon.core.errors import FormatError, TraceError
from minigluon.core.expressions import Expr
from minigluon.core.files import PathLike
from minigluon.core.op import AnyOp, Attrs, Spelling
from minigluon.core.types import as_tuple
from minigluon.formats.mxnet import attributes, control_flow, own_versions, spellings, versions
from minigluon.formats.mxnet.model import PLAIN_HINTS, VARIABLE, Label, Model, flat_structure
from minigluon.formats.mxnet.onednn import nodes as onednn
from minigluon.formats.mxnet.spellings import OWN_PREFIX
from minigluon.formats.validation import check_version, content_of
from minigluon.graph.edits import all_nodes
from minigluon.graph.ir import Graph, Node, Value, as_dimension, measured, sampled

VERSION_KEY = "format_version"
BODIES_KEY = "subgraphs"  # on a node of our own: the attribute that each of its subgraphs is
EXTRAS_KEY = "minigluon"
CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict)}

# For a file as a whole. Real models have some thousand nodes, and loops two or three deep.
MOST_NODES = 1_000_000
MOST_VALUES = 2 * MOST_NODES
MOST_NESTING = 32

_BODIES = {**control_flow.BODIES, onednn.subgraph: ("body",)}


def _formula_key(name: str) -> str:
    return f"_{OWN_PREFIX}{name}__"


def load(path: PathLike) -> Model:
    with content_of(path) as content:
        return loads(content)


def loads(content: str | bytes) -> Model:
    try:
        document = json.loads(content.lstrip("\ufeff") if isinstance(content, str) else content)
    except ValueError as error:
        raise FormatError(f"it is not JSON ({error}); expected a -symbol.json file") from None
    if not isinstance(document, dict) or not {"nodes", "heads"} <= set(document):
        raise FormatError('it is JSON, but without the "nodes" and "heads" of a symbol file')
    _extras(document)  # a newer version explains all else that would go wrong
    operators = list(_operators(document, 0))
    if len(operators) > MOST_NODES:
        raise FormatError(f"it has {len(operators):,} nodes; the limit is {MOST_NODES:,}")
    if unknown := set(operators) - {VARIABLE, *versions.RENAMED, *spellings.by_name()}:
        raise FormatError(f"these operators are not supported: {', '.join(sorted(unknown))}")
    about = document.get("attrs", {})
    version = about.get("mxnet_version", ["int", versions.UNVERSIONED])[1]
    return _Reader(_File(version, bool(about.get("is_np_shape", ["int", 0])[1]))).read(document)


def _extras(document: dict[str, Any]) -> dict[str, Any]:
    extras: dict[str, Any] = json.loads(document.get("attrs", {}).get(EXTRAS_KEY, ["", "{}"])[1])
    check_version(extras.get(VERSION_KEY, own_versions.FIRST), own_versions.NEWEST)
    return extras


def _operators(document: dict[str, Any], depth: int) -> Iterator[str]:
    if depth > MOST_NESTING:
        raise FormatError(f"its subgraphs are nested more than {MOST_NESTING} deep, the limit")
    for item in document["nodes"]:
        yield str(item["op"])
        for subgraph in item.get("subgraphs", ()):
            yield from _operators(subgraph, depth + 1)


@dataclass
class _File:
    """What a file's graph and its subgraphs share."""

    version: int
    numpy_mode: bool
    values: int = 0


class _Reader:
    """Reads one graph."""

    def __init__(self, file: _File) -> None:
        self._file, self._graph = file, Graph([], [], [])
        self._labels: dict[Node | Value, Label] = {}
        self._results: list[Sequence[Value]] = []  # of each node of the file

    def read(self, document: dict[str, Any]) -> Model:
        extras, graph = _extras(document), self._graph
        upgrader = versions.Upgrader(self._add, self._file.version, self._file.numpy_mode)
        for item in document["nodes"]:
            bodies = tuple(_Reader(self._file).read(each) for each in item.get("subgraphs", ()))
            label = Label(str(item["name"]), item["op"], versions.text_of(item), bodies)
            for name, value in label.text.items():
                if not isinstance(value, str):
                    raise FormatError(f"{_where(label)} has {name}={value!r}; expected text")
            inputs = [self._value_at(entry) for entry in item.get("inputs", ())]
            self._results.append(upgrader.add(label, inputs))
        if extras and not extras.get("names_are_scopes"):
            for node in graph.nodes:
                node.scope = node.scope.rpartition(".")[0]
        graph.outputs = [self._value_at(entry) for entry in document["heads"]]
        graph.guards = attributes.guards_from_json(extras.get("guards", "[]"), self._value_at)
        structure = _structure(extras["outputs"]) if extras else flat_structure(len(graph.outputs))
        tree.unflatten(structure, graph.outputs)  # raises if they do not go together
        return Model(graph, structure, set(extras.get("frozen", ())), self._labels)

    def _value_at(self, entry: Any) -> Value:
        node, index = map(int, entry[:2])
        if not 0 <= node < len(self._results):
            raise FormatError(
                f"node {node} is used, but is not defined before: the graph has a cycle, or "
                "lacks that node"
            )
        if not 0 <= index < len(self._results[node]):
            count = len(self._results[node])
            raise FormatError(
                f"output {index} of node {node} is used, but it has {count}. If that is a mask, "
                "such as rrelu's, export only the operator's first output"
            )
        return self._results[node][index]

    def _add(self, label: Label, inputs: Sequence[Value]) -> Sequence[Value]:
        if label.operator == VARIABLE:
            for hint in ("lr_mult", "wd_mult"):
                float(label.hint(hint) or 1)  # raises here, where the file's name is known
            self._graph.inputs.append(variable := label.variable())
            self._labels[variable] = label
            return (variable,)
        op, attrs = self._operator(label)
        count = op.count_outputs(attrs)
        self._file.values += max(count, 0)
        if count < 0 or self._file.values > MOST_VALUES:
            raise FormatError(
                f"{_where(label)} has {count:,} outputs; the limit for a file is {MOST_VALUES:,}"
            )
        node = Node(op, tuple(inputs), attrs, tuple(Value() for _ in range(count)), label.name)
        try:
            _check(node)
        except FormatError as error:
            raise FormatError(f"{_where(label)} is damaged: {error}") from None
        self._graph.nodes.append(node)
        self._labels[node] = label
        return node.outputs

    def _operator(self, label: Label) -> tuple[AnyOp, Attrs]:
        text, where = label.text, _where(label)
        given: Attrs
        if label.operator.startswith(OWN_PREFIX):
            check_version(text[VERSION_KEY], own_versions.NEWEST)
            names = [name for name in text if name not in (VERSION_KEY, BODIES_KEY)]
            given = {name: attributes.from_json(text[name], self._value_at) for name in names}
            bodies = json.loads(text.get(BODIES_KEY, "[]"))
        elif rest := spellings.by_name()[label.operator][0][1].rest:
            own = spellings.by_name()[label.operator][0][0].attrs
            given, bodies = {name: text[name] for name in text.keys() & own.keys() - {rest}}, ()
            given[rest] = tuple(x for x in text.items() if x[0] not in given and x[0][:2] != "__")
        else:
            given = {
                name: attributes.from_json(text[_formula_key(name)], self._value_at)
                if _formula_key(name) in text
                else attributes.from_mxnet(value)
                for name, value in text.items()
                if not name.startswith("__") and not name.endswith(PLAIN_HINTS)
            }
            bodies = _BODIES.get(spellings.by_name()[label.operator][0][0], ())
            if label.operator.startswith("_npx_") and bodies and not given:
                raise FormatError(
                    f"{where} has no attributes: MXNet 2.0.0b1 forgets to write them, and cannot "
                    "open such a file itself; export the model from minigluon"
                )
        if bodies and len(bodies) != len(label.bodies):
            raise FormatError(f"{where} has {len(label.bodies)} subgraphs; expected {len(bodies)}")
        given |= {name: body.graph for name, body in zip(bodies, label.bodies, strict=False)}
        return spellings.resolve(label.operator, given, where)


def _where(label: Label) -> str:
    return f"node {label.name!r} ({label.operator})"


def _check(node: Node) -> None:
    """What can be told of a node without types."""
    least, most = _arity(node.op)
    if len(node.inputs) < least or (most is not None and len(node.inputs) > most):
        expected = f"at least {least}" if len(node.inputs) < least else f"at most {most}"
        raise FormatError(f"it has {len(node.inputs)} inputs; expected {expected}")
    for name, value in node.attrs.items():
        items = value if type(value) is tuple else (value,)
        numeric = isinstance(node.op.attrs[name], bool | tuple) or name in _NUMERIC
        if numeric and any(isinstance(item, str) for item in items):
            raise FormatError(f"{name} is {value!r}; expected numbers")
        whole = name in _WHOLE and node.op.spellings  # in MXNet's operators
        if whole and not all(isinstance(item, int | None) for item in sampled(items)):
            raise FormatError(f"{name} is {value!r}; expected whole numbers")
    if node.op in control_flow.BODIES:
        control_flow.check(node)
    elif node.op is onednn.subgraph:
        body, ranges = node.attrs["body"], len(node.inputs) - len(node.attrs["body"].inputs)
        if not body.nodes or ranges < 0 or (ranges and not node.attrs["quantized"]):
            raise FormatError("its inputs do not go with its subgraph")


_NUMERIC = ("axis", "eps", "kernel", "num_filter", "num_group", "num_hidden", "scalar", "shape")
_WHOLE = ("axes", "axis", "begin", "end", "lhs_axes", "newshape", "rhs_axes")


@functools.cache
def _arity(op: AnyOp) -> tuple[int, int | None]:
    """The fewest and the most inputs that an operator's rules take."""
    rule: Any = op.infer or op.formula
    given = [p for p in inspect.signature(rule).parameters.values() if p.name not in op.attrs]
    fixed = [p for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    least = sum(p.default is p.empty for p in fixed)
    most = None if any(p.kind is p.VAR_POSITIONAL for p in given) else len(fixed)
    return max(least, 1 + max(op.statistics, default=-1), op.weights is not None), most


def _structure(item: Any) -> tree.Structure:
    if item == tree.ARRAY:
        return item
    if "value" in item:
        return type(item["value"]), item["value"]
    return CONTAINERS[item["kind"]], item["keys"], tuple(map(_structure, item["items"]))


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
        VERSION_KEY: max([own_versions.FIRST, *map(own_versions.version_of, all_nodes(graph))]),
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
        plain = own_versions.written_attrs(node)
        own = {name: encoder.attribute(value) for name, value in plain.items()}
        if node.bodies:
            own[BODIES_KEY] = json.dumps(list(node.bodies))
        return OWN_PREFIX + node.op.name, {VERSION_KEY: str(own_versions.version_of(node)), **own}
    attrs = {name: value for name, value in spelling.fixed.items() if name not in node.attrs}
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            continue
        absent = value is None and node.op.attrs[name] is None and name != "end"  # MXNet needs that
        if name not in spelling.fixed and not absent:
            attrs[name] = _reshape_codes(node) if name == "newshape" else sampled(value)
        if any(measured(value)):  # MXNet gets the sample, and we the expression
            attrs[_formula_key(name)] = encoder.attribute(value)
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
    names = (name for name, base in CONTAINERS.items() if issubclass(kind, base))
    name = next(names, "dict")  # a dataclass, by its fields
    return {"kind": name, "keys": keys, "items": [_write_structure(child) for child in children]}
