"""The tracer: runs Python once on abstract arrays, and records their operators as a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as onp

from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import HOST, UNCOMMITTED, Device, current_device, first_gpu
from minigluon.core.errors import TraceError
from minigluon.core.op import AnyOp, Arrays, Attrs, Op
from minigluon.core.random import key_at
from minigluon.core.sizes import Size, pinned, size_of, term_of
from minigluon.core.state import may_train, modes, state
from minigluon.core.types import ArrayType, Data, DType, Shape
from minigluon.graph.array_bounds import window_of
from minigluon.graph.ir import (
    Graph,
    Guard,
    Node,
    Value,
    dimension,
    map_dimensions,
    map_leaves,
    sampled,
)
from minigluon.graph.sizes import DimensionEnv
from minigluon.graph.source import user_line
from minigluon.ops.elementwise import detach
from minigluon.ops.random import random_key

# The position in the random stream. A graph reads and writes it like any other array,
# so it is pure, draws just what eager code would, and can draw the same again for a gradient.
COUNTER = wrap(onp.zeros(2, onp.uint64))
next_key = Op[Arrays](
    "next_key",
    infer=lambda counter: (counter.with_dtype(onp.dtype("uint32")), counter),
    compute=lambda counter: (key_at(counter), counter + onp.array([0, 1], onp.uint64)),
    outputs=2,
    in_files=False,
)


def as_counter(position: Data) -> ndarray:
    """Wrap a stream's position. What is drawn from it eagerly may move to a GPU."""
    return wrap(position, Storage(UNCOMMITTED))


class NeedsEagerRun(Exception):
    """No graph can do what the traced code does, so it has to run eagerly."""


class SideEffect(TraceError, NeedsEagerRun):
    """The traced code changes Python's state in a way that no graph can follow."""


@dataclass
class _View:
    base: TracedArray
    read: Callable[[ndarray], ndarray]
    write: Callable[[ndarray, ndarray], ndarray]
    version: int  # of the storage, when the view was last read from its base


class TracedArray(ndarray):
    """An abstract array that stands for a graph value. A write rebinds it to a new value."""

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
    def grad(self) -> ndarray | None:
        self._trace.refuse(SideEffect(f"{user_line()} asks for a `grad`; pass it as an argument"))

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

    An `exportable` trace keeps composite operators whole, so that they can be written under MXNet's
    names, and its sizes measure its own values, so that the graph serves other shapes without
    types. A trace with a `parent` is the body of a node in the parent's graph.
    """

    for_export = False
    for_types = False  # its graph will be thrown away
    # Finds the result types of a `dynamic` operator, from its inputs and attributes.
    measure: Callable[[Trace, AnyOp, Sequence[Value], Attrs], Sequence[ArrayType]] | None = None

    def __init__(self, *, exportable: bool = False, parent: Trace | None = None) -> None:
        self.exportable, self.parent = exportable, parent
        self.outermost: Trace = parent.outermost if parent else self
        self.scope = ""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.guards: list[Guard] = []
        # Arrays that the code reached, by id: real ones such as parameters, or the parent's.
        # They become inputs.
        self.captured: dict[int, tuple[ndarray, TracedArray]] = {}
        self.shapes_read: set[Storage] = set()  # of real arrays
        self.refusal: Exception | None = None  # which eager code would not have raised
        self.detached: set[Value] = set()  # the results of `detach`
        self._local_values: dict[Value, Value] = {}  # each known value's counterpart in this graph
        self._env: DimensionEnv | None = parent._env if parent else None
        self._innermost = self  # of the bodies that are being traced, which gets the guards
        if exportable and not parent:
            self._env = DimensionEnv(self._guard)

    @contextmanager
    def active(self, **settings: object) -> Iterator[None]:
        """Send this thread's operators here, with the given modes."""
        root = self.outermost
        outer, root._innermost = root._innermost, self
        try:
            with modes(trace=self, paused=False, **settings):
                yield
        finally:
            root._innermost = outer

    def watch(self, watched: Any) -> None:
        if self.parent:
            self.parent.watch(watched)

    def notice(self, found: ndarray, message: str) -> None:
        """Have each call of the graph warn if one of these booleans is true, if it can."""

    def note_write(self, watched: Any) -> None:
        if self.parent:
            self.parent.note_write(watched)

    def note_shape(self, array: ndarray) -> None:
        self.outermost.shapes_read.add(array._storage)

    def tracing_body(self, function: object) -> AbstractContextManager[None]:
        """Enter the body of a loop or branch. Leaving may raise a `SideEffect`."""
        return nullcontext()

    def calling(self, block: Any) -> AbstractContextManager[None]:
        return self.parent.calling(block) if self.parent else nullcontext()

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        """Attribute new nodes to the block with this path."""
        trace = self.outermost
        outer, trace.scope = trace.scope, scope
        try:
            yield
        finally:
            trace.scope = outer

    def plain(self) -> AbstractContextManager[None]:
        """Activate with recording and training off, so that no operator changes its form."""
        return self.active(recording=False, training=False)

    def input(self, kind: ArrayType, name: str = "", device: Device | None = None) -> TracedArray:
        value = Value(kind, name)
        self.inputs.append(self._local_values.setdefault(value, value))
        return TracedArray(self, value, device or current_device())

    def graph(self, outputs: Iterable[ndarray]) -> Graph:
        with self.plain():
            values = [self.value_of(array) for array in outputs]
        if self._env and not self.parent:
            self._env.close()
        # Python may have read a measured size, even if nothing reads the array.
        kept = [node.output for node in self.nodes if self.measure and node.op.dynamic]
        graph = Graph(self.inputs, self.nodes, values + kept, [*dict.fromkeys(self.guards)])
        return replace(graph.pruned(), outputs=values)

    def stand_in(self, array: ndarray) -> TracedArray:
        if isinstance(array, TracedArray) and array._trace is self:
            return array
        if self.parent:
            array = self.parent.stand_in(array)
        elif isinstance(array, TracedArray):
            if array._trace.outermost is self:
                fault = f"{user_line()} uses an array from inside a loop or branch"
                self.refuse(SideEffect(f"{fault}; return it from there, as an output or a state"))
            array._data  # noqa: B018 (explains that it has leaked)
        if id(array) not in self.captured:
            array._storage.captured = True
            self.captured[id(array)] = array, self.input(array.type, device=array.device)
        return self.captured[id(array)][1]

    def value_of(self, array: ndarray) -> Value:
        traced = stale = self.stand_in(array)
        chain = []
        while stale._view is not None and stale._view.version != stale._storage.version:
            chain.append((stale, stale._view))
            stale = stale._view.base
        for each, view in reversed(chain):
            view.version = each._storage.version
            with modes(paused=False):
                each._value = self.value_of(view.read(view.base))
        return traced._value

    def shape_of(self, value: Value) -> Shape:
        if not self.exportable:
            return value.type.shape
        sizes = enumerate(value.type.shape)
        return tuple([size_of(dimension(value, axis, size, self._env)) for axis, size in sizes])

    def _guard(self, guard: Guard) -> None:
        here = self._innermost
        here.guards.append(Guard(here._localized(guard.expr), guard.source))

    def _localized(self, attribute: object) -> Any:
        """Restate an attribute in this graph's values, capturing those that it measures."""
        attribute = map_leaves(self._term, attribute)
        return map_dimensions(lambda each: each.of(self._local(each.value)), attribute)

    def _term(self, leaf: Any) -> Any:
        if type(leaf) is not Size:
            return leaf
        return term_of(leaf) if leaf.expr.owner is self._env else pinned(leaf)

    def _local(self, value: Value) -> Value:
        if value not in self._local_values:
            if self.parent is None:
                raise TraceError("a size from inside a loop or a branch is used outside it")
            outer = TracedArray(self.parent, self.parent._local(value), current_device())
            self._local_values[value] = self.value_of(outer)
        return self._local_values[value]

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        # An exported node would follow its caller's mode, even where `forward` has set its own.
        keeps_mode = op.in_training and self.outermost.for_export and not may_train()
        if keeps_mode or (op.infer is None and not self.exportable):
            assert op.formula is not None
            return op.formula(*inputs, **attrs)
        if op is random_key and not self.exportable:
            key, following = next_key(COUNTER)
            self.assign(COUNTER, following)
            key._storage.device = current_device()
            return key
        values = tuple([self.value_of(array) for array in inputs])
        plain = attrs
        if self.exportable:
            attrs = {name: self._localized(value) for name, value in attrs.items()}
            plain = {name: sampled(value) for name, value in attrs.items()}
        if not op.dynamic or self.exportable or self.outermost.for_types:
            types: Sequence[ArrayType] = result_types(op, [value.type for value in values], plain)
        elif self.measure:
            types = self.measure(self, op, values, attrs)
        else:  # in a loop, each step might give another size
            self.refuse(NeedsEagerRun())
        outputs = self._emit(op, values, attrs, types)
        if state.paused:
            outputs = tuple(map(self._detached_value, outputs))
        device = _device_of_results(inputs)
        return op.bare([TracedArray(self, value, device) for value in outputs])

    def _emit(
        self, op: AnyOp, inputs: tuple[Value, ...], attrs: Attrs, types: Sequence[ArrayType]
    ) -> tuple[Value, ...]:
        outputs = tuple(map(Value, types))
        self.nodes.append(Node(op, inputs, attrs, outputs, self.outermost.scope))
        self._local_values.update(zip(outputs, outputs, strict=True))
        if op is detach:
            self.detached.update(outputs)
        return outputs

    def _detached_value(self, value: Value) -> Value:
        if value in self.detached:
            return value
        return self._emit(detach, (value,), {}, [value.type])[0]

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

    def window(
        self, x: ndarray, key: tuple[Any, ...], place: int
    ) -> tuple[ndarray, tuple[Any, ...]]:
        return window_of(self, x, key, place)

    def assign(self, target: ndarray, value: ndarray) -> None:
        traced = self.stand_in(target)
        while (view := traced._view) is not None:
            traced, value = view.base, view.write(view.base, value)
        new = self.value_of(value)
        traced._value = self._detached_value(new) if state.paused else new
        traced._storage.version += 1

    def refuse(self, error: Exception) -> NoReturn:
        """Raise an error, and remember it, in case the traced code catches it."""
        self.outermost.refusal = type(error)(*error.args)  # without the frames
        raise error

    def refuse_read(self) -> NoReturn:
        error = TraceError(
            f"{user_line()} reads an array's values into Python while forward is being traced, so "
            "the graph would keep this call's values, or this call's branch, for ever. Write "
            "npx.cond(lambda x: test, lambda x: if_true, lambda x: if_false, [x]) for an `if` and "
            "npx.while_loop for a `while`, or make this a Block and hybridize only its children"
        )
        self.refuse(error)


def _device_of_results(inputs: Sequence[ndarray]) -> Device:
    devices, current = [x._storage.device for x in inputs], current_device()
    follows_first = devices and devices[0] is not UNCOMMITTED and current.memory == HOST
    return first_gpu(devices) or (devices[0] if follows_first else current)


def result_types(op: AnyOp, types: Sequence[ArrayType], attrs: Attrs) -> tuple[ArrayType, ...]:
    """Infer an operator's result types: by its type rule, or by tracing its decomposition."""
    if op.infer is not None:
        return op.result_types(types, attrs)
    scratch = Trace()
    scratch.for_types = True
    with scratch.plain():
        return tuple(array.type for array in op.results(op(*map(scratch.input, types), **attrs)))


def trace(function: Callable[..., Sequence[ndarray]], types: Iterable[ArrayType]) -> Graph:
    """Trace a function from arrays to a sequence of arrays."""
    tracer = Trace()
    with tracer.plain():
        return tracer.graph(function(*map(tracer.input, types)))
