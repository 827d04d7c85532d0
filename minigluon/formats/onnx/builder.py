"""ONNX graphs under construction, and the tensors in them."""

from __future__ import annotations

import hashlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as onp
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from minigluon.core.arguments import listed
from minigluon.core.types import BOOL, INT64, Data, DType
from minigluon.formats.validation import write_values

Extent: TypeAlias = "int | Tensor"  # a size: a number, or an int64 scalar that the model computes
_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_POSITIONS = {"Shape", "Size", "NonZero", "ArgMax", "ArgMin"}


class Layout(NamedTuple):
    """The type of a value whatever the model's inputs are. A size that varies is None."""

    sizes: tuple[int | None, ...]
    dtype: DType


def _binary(operator: str, step: int = 1) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: self.graph(operator, *(self, self.like(other))[::step])


@dataclass(frozen=True, eq=False)
class Tensor:
    """A name in an ONNX graph. Python's operators add nodes, with numbers cast to its dtype.

    The inputs of a rule have a `layout`; what a rule makes along the way has none.
    """

    graph: Builder
    name: str
    dtype: DType
    layout: Layout | None = None
    data: Data | None = None  # of a constant

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", -1)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", -1)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    equals = _binary("Equal")

    def __neg__(self) -> Tensor:
        return self.graph("Neg", self) if self.dtype.kind != "u" else 0 - self

    def __invert__(self) -> Tensor:
        return self.graph("Not", self)

    def __abs__(self) -> Tensor:
        return self.graph("Abs", self)

    def __bool__(self) -> bool:
        raise Inexpressible("with an option that follows a free size")

    @property
    def sizes(self) -> tuple[int | None, ...]:
        assert self.layout is not None
        return self.layout.sizes

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(self.measure(i) if size is None else size for i, size in enumerate(self.sizes))

    def fixed(self, axis: int) -> int:
        """The size of an axis that a rule has to know."""
        if (size := self.sizes[axis]) is None:
            raise Inexpressible("with weights of a free size")
        return size

    def measure(self, axis: int) -> Tensor:
        """The size of an axis when the model runs."""
        return self.graph("Gather", self.graph("Shape", self), axis)

    def like(self, value: Any) -> Tensor:
        """A number or a tensor in this one's dtype."""
        return self.graph.tensor(value, self.dtype)

    def cast(self, dtype: Any) -> Tensor:
        dtype = onp.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.data is not None and self.data.size <= 1:
            return replace(self.graph.tensor(self.data, dtype), layout=self.layout)
        result = self.graph("Cast", self, to=helper.np_dtype_to_tensor_dtype(dtype))
        return replace(result, dtype=dtype, layout=self.layout)

    def reshape(self, sizes: Sequence[Extent] | Tensor) -> Tensor:
        """As in NumPy, -1 is the size to infer and 0 is 0."""
        plain = not isinstance(sizes, Tensor) and all(type(n) is int and n for n in sizes)
        return self.graph("Reshape", self, sizes, allowzero=None if plain else 1)

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = list(order)
        return self if order == sorted(order) else self.graph("Transpose", self, perm=order)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.graph("Unsqueeze", self, axes) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self.graph("Squeeze", self, axes) if axes else self

    def unless(self, broken: Tensor, cause: str) -> Tensor:
        """ONNX cannot raise, so an index goes out of range, in a node named after the cause."""
        g, rows, index = self.graph, self.unsqueeze(0), broken.cast(INT64)
        outer, g.prefix = g.prefix, f"{cause}/"
        checked, g.prefix = g("Gather", rows, index), outer
        return replace(checked, layout=self.layout)

    def where(self, chosen: Any, otherwise: Any) -> Tensor:
        """Choose by this boolean tensor. One alternative may be a number."""
        like = chosen if isinstance(chosen, Tensor) else otherwise
        first, second = like.like(chosen), like.like(otherwise)
        if like.dtype == BOOL:  # runtimes have no Where for booleans
            return self.graph("Or", self & first, ~self & second)
        choice = self.graph("Where", self, first, second)
        return replace(choice, dtype=like.dtype)


class Inexpressible(Exception):
    """A rule cannot write this use of its operator. The message completes "the operator ..."."""


class Subgraph(NamedTuple):
    proto: GraphProto
    reads: set[str]  # every name that it uses, among them those of the graphs around it


class Builder:
    """Calling it adds a node: `g("Add", a, b)`.

    An input may be a tensor, a size, a sequence of sizes, or None to leave it out. An attribute
    of None is left out too. Equal nodes are made once, and those that nothing reads are dropped.
    """

    def __init__(self, taken: Iterable[str]) -> None:
        self.prefix = ""  # of the names of new nodes
        self.constants: dict[str, Data] = {}
        self.int8_weights: set[str] = set()  # the names of those that a layer has read
        self._taken = set(taken)
        self._nodes: list[tuple[NodeProto, set[str]]] = []
        self._made: ChainMap[Any, list[Tensor]] = ChainMap()
        self._derived: dict[Any, Tensor] = {}

    def fresh(self, stem: str) -> str:
        """A name that nothing else in the model has."""
        name, number = stem, len(self._taken)
        while name in self._taken or not name:
            name, number = f"{stem}_{number}", number + 1
        self._taken.add(name)
        return name

    def constant(self, data: Data, name: str) -> Tensor:
        layout = Layout(data.shape, data.dtype)
        tensor = Tensor(self, self.fresh(name), data.dtype, layout, data)
        self.constants[tensor.name] = data
        return tensor

    def derived(self, data: Data, name: str) -> Tensor:
        """A constant that is stored once, however often it is asked for."""
        write_values((digest := hashlib.sha256()).update, data)
        key = data.dtype, data.shape, digest.digest()
        if key not in self._derived:
            self._derived[key] = self.constant(data, name)
        return self._derived[key]

    def tensor(self, value: Any, dtype: Any = INT64) -> Tensor:
        """A tensor, a number, or a flat sequence of numbers and scalar tensors, in this dtype."""
        if isinstance(value, Tensor):
            return value.cast(dtype)
        if isinstance(value, tuple | list) and any(isinstance(x, Tensor) for x in value):
            parts = [x.unsqueeze(0) if isinstance(x, Tensor) else [x] for x in value]
            return self("Concat", *(self.tensor(part, dtype) for part in parts), axis=0)
        with onp.errstate(all="ignore"):
            return self.derived(onp.array(value).astype(dtype), "constant")

    def variable(self, stem: str, layout: Layout) -> Tensor:
        """An input for a subgraph."""
        return Tensor(self, self.fresh(stem), layout.dtype, layout)

    def __call__(self, operator: str, *inputs: Any, **attrs: Any) -> Tensor:
        return self.several(operator, None, *inputs, **attrs)[0]

    def several(
        self, operator: str, dtypes: Sequence[DType] | None, *inputs: Any, **attrs: Any
    ) -> list[Tensor]:
        """Add a node with results of these dtypes, or with one of the usual dtype."""
        tensors = [x if x is None or isinstance(x, Tensor) else self.tensor(x) for x in inputs]
        names = [x.name if x is not None else "" for x in tensors]
        if dtypes is None:
            usual = next(x.dtype for x in tensors if x is not None)
            dtypes = [BOOL if operator in _TESTS else INT64 if operator in _POSITIONS else usual]
        bodies = {name: x for name, x in attrs.items() if isinstance(x, Subgraph)}
        attrs |= {name: body.proto for name, body in bodies.items()}
        if any(isinstance(x, Tensor) for value in attrs.values() for x in listed(value)):
            raise Inexpressible("with an option that follows a free size")
        key = object() if bodies else (operator, *names, len(dtypes), repr(attrs))
        if key not in self._made:
            results = [Tensor(self, self.fresh(self.prefix + operator), each) for each in dtypes]
            outputs = [result.name for result in results]
            node = helper.make_node(operator, names, outputs, outputs[0], **attrs)
            self._nodes.append((node, set(names).union(*(x.reads for x in bodies.values()))))
            self._made[key] = results
        return self._made[key]

    def full(self, sizes: Sequence[Extent] | Tensor, value: Any, dtype: DType) -> Tensor:
        return self("Expand", self.tensor(value, dtype), sizes)

    def range(self, count: Extent) -> Tensor:
        return self("Range", 0, count, 1)

    def subgraph(
        self, inputs: Sequence[Tensor], build: Callable[..., Sequence[Tensor]]
    ) -> Subgraph:
        """The graph from these variables to what `build` makes of them and of outer tensors."""
        outer = self._nodes, self._made
        self._nodes, self._made = [], self._made.new_child()
        try:
            outputs = {self.fresh("result"): tensor for tensor in build(*inputs)}
            return self.finish(self.fresh("body"), inputs, outputs, {})
        finally:
            self._nodes, self._made = outer

    def finish(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Mapping[str, Tensor],
        dimensions: Mapping[str, Sequence[int | str | None]],
    ) -> Subgraph:
        """The current graph, without constants. `dimensions` name the free axes of its ends."""

        def declare(name: str, tensor: Tensor) -> ValueInfoProto:
            sizes = dimensions.get(name, tensor.layout and tensor.layout.sizes)
            kind = helper.np_dtype_to_tensor_dtype(tensor.dtype)
            return helper.make_tensor_value_info(name, kind, sizes)

        kept = [helper.make_node("Identity", [x.name], [end], end) for end, x in outputs.items()]
        reads = {tensor.name for tensor in outputs.values()}
        for node, needed in reversed(self._nodes):
            if not reads.isdisjoint(node.output):
                kept.append(node)
                reads |= needed
        starts = [declare(tensor.name, tensor) for tensor in inputs]
        ends = [declare(end, tensor) for end, tensor in outputs.items()]
        return Subgraph(helper.make_graph(kept[::-1], name, starts, ends), reads)


def product(sizes: Iterable[Any]) -> Any:
    """The product of sizes, with the numbers among them multiplied out."""
    sizes = list(sizes)
    fixed = math.prod(size for size in sizes if not isinstance(size, Tensor))
    return math.prod((size for size in sizes if isinstance(size, Tensor)), start=fixed)
