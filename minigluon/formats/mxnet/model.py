"""A graph with all else that a symbol file says about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as onp

from minigluon.core import tree
from minigluon.core.errors import FormatError
from minigluon.core.op import AnyOp, Trait
from minigluon.core.types import INT8, ArrayType, DType, Shape, as_dtype
from minigluon.formats.mxnet import attributes, control_flow
from minigluon.formats.mxnet.onednn import nodes
from minigluon.formats.params import DTYPE_FLAGS
from minigluon.graph import shape_inference
from minigluon.graph.edits import all_nodes
from minigluon.graph.ir import Graph, Node, Value

VARIABLE = "null"  # in the place of an operator
# Hints that older files write without the underscores of `__lr_mult__`.
PLAIN_HINTS = ("lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage")
# How the names of weights end. A graph does not tell them from data in any other way.
WEIGHT_ENDINGS = ("weight", "bias", "gamma", "beta", "_mean", "_var", "parameters", "rnn_param")
# For operators whose attributes decide it, the positions of the auxiliary states among the inputs.
STATES: dict[AnyOp, Callable[..., Sequence[int]]] = {}


@dataclass(frozen=True)
class Label:
    """How a file has a node or a variable: its name, its operator's, and its attributes as text."""

    name: str
    operator: str
    text: dict[str, str]
    bodies: tuple[Model, ...] = ()  # its subgraphs, with their own labels

    def hint(self, name: str) -> str | None:
        return self.text.get(f"__{name}__", self.text.get(name) if name in PLAIN_HINTS else None)

    @property
    def shape(self) -> Shape | None:
        """A variable's shape, if its hint gives every size."""
        shape = attributes.from_mxnet(self.hint("shape") or "")
        known = isinstance(shape, tuple) and all(type(n) is int and n > 0 for n in shape)
        return shape if known else None

    @property
    def dtype(self) -> DType | None:
        flag = attributes.from_mxnet(self.hint("dtype") or "")
        known = isinstance(flag, int) and 0 <= flag < len(DTYPE_FLAGS)
        return as_dtype(DTYPE_FLAGS[flag]) if known else None

    @staticmethod
    def of_variable(
        name: str, shape: Shape | None, dtype: DType | None, hints: Mapping[str, Any]
    ) -> Label:
        if not isinstance(name, str):
            raise TypeError(f"a variable's name is text, not {name!r}")
        text = written_hints(hints)
        if shape is not None:
            text["__shape__"] = attributes.to_mxnet(shape)
        if dtype is not None:
            text["__dtype__"] = str(DTYPE_FLAGS.index(dtype.name))
        return Label(name, VARIABLE, text)

    def variable(self) -> Value:
        shape = self.shape
        return Value(None if shape is None else ArrayType(shape, as_dtype(self.dtype)), self.name)


def written_hints(hints: Mapping[str, Any]) -> dict[str, str]:
    """Hints as a file has them, but for those that are None. An initializer has its own text."""
    return {
        f"__{key}__" if key in PLAIN_HINTS else key: str(x.dumps() if hasattr(x, "dumps") else x)
        for key, x in hints.items()
        if x is not None
    }


def flat_structure(count: int) -> tree.Structure:
    """How outputs are nested where nothing says so."""
    return tree.ARRAY if count == 1 else (list, None, (tree.ARRAY,) * count)


def _statistics(graph: Graph) -> Iterator[Value]:
    for node in graph.nodes:
        positions = STATES[node.op](**node.attrs) if node.op in STATES else node.op.statistics
        yield from (node.inputs[position] for position in positions)
        if node.op is nodes.subgraph or node.op in control_flow.BODIES:
            for name, body in node.bodies.items():
                places = range(len(body.inputs))
                sources = places if node.op is nodes.subgraph else control_flow.sources(node, name)
                inner = set(_statistics(body))
                yield from (node.inputs[sources[i]] for i in places if body.inputs[i] in inner)


@dataclass
class Model:
    """A graph with named inputs, of which some are data and the others parameters."""

    graph: Graph
    structure: tree.Structure  # how the outputs are nested
    frozen: set[str] = field(default_factory=set)  # parameters that are not to be trained
    # For the nodes and inputs that a file or `mx.sym` gave, in the order of the file.
    labels: dict[Node | Value, Label] = field(default_factory=dict)

    @staticmethod
    def of_variable(label: Label) -> Model:
        """The model that is one variable."""
        value = label.variable()
        return Model(Graph([value], [], [value]), tree.ARRAY, labels={value: label})

    def as_symbol(self) -> Any:
        """The outputs as an `mx.sym.Symbol`. The model must have all its labels."""
        raise NotImplementedError  # `bridges.py` attaches the body

    def auxiliary(self) -> set[str]:
        """The parameters that MXNet keeps apart because the forward pass updates them."""
        return {value.name for value in _statistics(self.graph)}

    def arguments(self) -> list[Value]:
        """The inputs that are not auxiliary."""
        auxiliary = self.auxiliary()
        return [value for value in self.graph.inputs if value.name not in auxiliary]

    def states(self) -> list[Value]:
        """The inputs that are auxiliary."""
        auxiliary = self.auxiliary()
        return [value for value in self.graph.inputs if value.name in auxiliary]

    def is_quantized(self) -> bool:
        """Whether any node computes in INT8, among them MXNet's fused ones."""
        return any(
            Trait.QUANTIZED in node.op.traits or node.attrs.get("quantized")
            for node in all_nodes(self.graph)
        )

    def check_scales(self, arrays: Mapping[str, Any]) -> None:
        """Rounding turns NaN into an integer, so a bad scale of an INT8 weight might never show.

        The scales of `NAME` are `NAME_scale`. Either may end in `#NUMBER`.
        """
        if not self.is_quantized():
            return
        stems = {name: name.partition("#")[0] for name in arrays}
        scales = {f"{stems[name]}_scale" for name, x in arrays.items() if x.dtype == INT8}
        for name in (name for name in arrays if stems[name] in scales):
            values = onp.asarray(arrays[name])
            if not ((values > 0) & onp.isfinite(values)).all():
                raise FormatError(f"'{name}' has a scale that is not positive and finite")

    def label(self, variable: Value) -> Label:
        shape, dtype = variable.known_type or (None, None)
        return self.labels.get(variable) or Label.of_variable(variable.name, shape, dtype, {})

    def dtypes(self, given: Mapping[str, DType]) -> dict[Value, DType]:
        """The inputs' dtypes: those given by name, and the hinted ones."""
        found = {v: given.get(v.name, self.label(v).dtype) for v in self.graph.inputs}
        return {value: dtype for value, dtype in found.items() if dtype is not None}

    def infer_types(
        self, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]
    ) -> dict[Value, ArrayType]:
        """The types that follow from the hints, and from these of inputs by name."""
        found = {v: shapes.get(v.name, self.label(v).shape) for v in self.graph.inputs}
        labelled = [(node, self.labels[node]) for node in self.graph.nodes if node in self.labels]
        return shape_inference.infer_types(
            self.graph,
            {value: shape for value, shape in found.items() if shape is not None},
            self.dtypes(dtypes),
            {node for node, label in labelled if label.operator.startswith("elemwise_")},
        )
