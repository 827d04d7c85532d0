"""Deferred compute: run Python once on arrays without values, and keep what it did as a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from minigluon.core.array import Storage, ndarray
from minigluon.core.device import Device, current_device
from minigluon.core.errors import TraceError
from minigluon.core.op import Attrs, Op
from minigluon.core.state import modes, state
from minigluon.core.types import ArrayType, DType, Shape
from minigluon.graph.ir import Formula, Graph, Guard, Node, Value, map_leaves, sampled
from minigluon.graph.sizes import Size, as_formula
from minigluon.graph.source import user_line
from minigluon.ops.elementwise import detach


@dataclass
class _View:
    base: TracedArray
    read: Callable[[ndarray], ndarray]
    write: Callable[[ndarray, ndarray], ndarray]
    version: int  # of the storage, when the view was last read from its base


class TracedArray(ndarray):
    """Stands for a value of a graph. Writing to it makes it stand for a new value."""

    __slots__ = ("_trace", "_value", "_view")

    def __init__(self, trace: Trace, value: Value, device: Device) -> None:
        self._trace, self._value = trace, value
        self._view: _View | None = None
        self._storage = Storage(device)
        self._source = self._grad = None

    @property
    def type(self) -> ArrayType:
        return self._value.type

    @property
    def dtype(self) -> DType:
        return self._value.type.dtype

    @property
    def ndim(self) -> int:
        return self._value.type.ndim

    @property
    def shape(self) -> Shape:
        return self._trace.shape_of(self._value)

    @property
    def _data(self) -> NoReturn:  # type: ignore[override]
        raise TraceError(
            "this array was made while a hybridized forward was traced, and has no values. "
            "Return it from forward, or assign it to an attribute of the block"
        )

    def __repr__(self) -> str:
        return f"<traced array {self.type}>"

    __str__ = __repr__


class Trace:
    """A graph under construction.

    A `portable` trace is for export: it keeps composite operators whole and sizes symbolic, so
    that the graph serves other shapes and can be written under MXNet's names.
    """

    def __init__(self, *, portable: bool = False) -> None:
        self.portable = portable
        self.scope = ""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.guards: list[Guard] = []
        # Real arrays that the code reached, such as parameters, by id. They become inputs.
        self.captured: dict[int, tuple[ndarray, TracedArray]] = {}

    @contextmanager
    def active(self, **settings: Any) -> Iterator[None]:
        """Send this thread's operators here, with the given modes."""
        with modes(trace=self, paused=False, **settings):
            yield

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        """Attribute new nodes to the block with this path."""
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def plain(self) -> Any:
        """`active`, in modes under which every operator stays itself."""
        return self.active(recording=False, training=False)

    def input(self, kind: ArrayType, name: str = "", device: Device | None = None) -> TracedArray:
        self.inputs.append(Value(kind, name))
        return TracedArray(self, self.inputs[-1], device or current_device())

    def graph(self, outputs: Iterable[ndarray]) -> Graph:
        with self.plain():
            values = [self.value_of(array) for array in outputs]
        return Graph(self.inputs, self.nodes, values, self.guards).pruned()

    def stand_in(self, array: ndarray) -> TracedArray:
        if not isinstance(array, TracedArray):
            if id(array) not in self.captured:
                array._storage.captured = True
                self.captured[id(array)] = array, self.input(array.type, device=array.device)
            return self.captured[id(array)][1]
        if array._trace is not self:
            array._data  # noqa: B018 (explains that it has leaked)
        return array

    def value_of(self, array: ndarray) -> Value:
        traced = self.stand_in(array)
        view = traced._view
        if view is not None and view.version != traced._storage.version:
            view.version = traced._storage.version
            with modes(paused=False):
                traced._value = self.value_of(view.read(view.base))
        return traced._value

    def shape_of(self, value: Value) -> Shape:
        if not self.portable:
            return value.type.shape
        formulas = [Formula("size", (value, i), size) for i, size in enumerate(value.type.shape)]
        sizes: tuple[Any, ...] = tuple(Size(formula, self.guards) for formula in formulas)
        return sizes

    def apply(self, op: Op, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        if op.infer is None and not self.portable:
            assert op.formula is not None
            return op.formula(*inputs, **attrs)
        values = tuple([self.value_of(array) for array in inputs])
        plain = attrs
        if self.portable:
            attrs = {name: map_leaves(as_formula, value) for name, value in attrs.items()}
            plain = {name: sampled(value) for name, value in attrs.items()}
        types = result_types(op, [value.type for value in values], plain)
        outputs = self._emit(op, values, attrs, types)
        if state.paused:
            outputs = tuple(self._emit(detach, (v,), {}, [v.type])[0] for v in outputs)
        device = inputs[0].device if inputs else current_device()
        return op.bare([TracedArray(self, value, device) for value in outputs])

    def _emit(
        self, op: Op, inputs: tuple[Value, ...], attrs: Attrs, types: Sequence[ArrayType]
    ) -> tuple[Value, ...]:
        self.nodes.append(Node(op, inputs, attrs, tuple(map(Value, types)), self.scope))
        return self.nodes[-1].outputs

    def view(
        self,
        base: ndarray,
        read: Callable[[ndarray], ndarray],
        write: Callable[[ndarray, ndarray], ndarray],
    ) -> ndarray:
        parent = self.stand_in(base)
        view = self.stand_in(read(parent))
        view._storage = parent._storage
        view._view = _View(parent, read, write, parent._storage.version)
        return view

    def assign(self, target: ndarray, value: ndarray) -> None:
        traced = self.stand_in(target)
        if traced._view is None:
            traced._value = self.value_of(value)
            traced._storage.version += 1
        else:
            self.assign(traced._view.base, traced._view.write(traced._view.base, value))

    def refuse_read(self) -> NoReturn:
        raise TraceError(
            f"{user_line()} reads an array's values into Python while forward is being traced, so "
            "the graph would keep this call's values, or this call's branch, for ever. Stay with "
            "array operations (np.where chooses elementwise, where MXNet code may use npx.cond), "
            "or make this a Block and hybridize only its children"
        )


def result_types(op: Op, types: Sequence[ArrayType], attrs: Attrs) -> tuple[ArrayType, ...]:
    """The types of any operator's results: by its type rule, or else by tracing its formula."""
    if op.infer is not None:
        return op.result_types(types, attrs)
    scratch = Trace()
    with scratch.plain():
        return tuple(array.type for array in op.results(op(*map(scratch.input, types), **attrs)))


def trace(function: Callable[..., Sequence[ndarray]], types: Iterable[ArrayType]) -> Graph:
    """The graph of a function from arrays to a sequence of arrays."""
    tracer = Trace()
    with tracer.plain():
        return tracer.graph(function(*map(tracer.input, types)))
