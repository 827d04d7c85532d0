"""The back-end record: all that the rest of minigluon knows about a kind of device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.compiler.function import Compile, GraphFunction
from minigluon.compiler.passes.promotion import SCALAR_FORMS
from minigluon.compiler.replay_trace import trace_replay
from minigluon.compiler.variants import Pattern, Sizes, Variants
from minigluon.core import tape
from minigluon.core.array import ndarray, wrap
from minigluon.core.device import Device, resolve_device
from minigluon.core.op import AnyOp, Attrs, Trait
from minigluon.core.registry import BACKENDS
from minigluon.core.replay import Function, Replay
from minigluon.core.state import modes, state
from minigluon.core.types import ArrayType, Data, DType, Shape, memory_of, type_of
from minigluon.graph.ir import Graph
from minigluon.graph.tracer import COUNTER, Trace
from minigluon.ops.elementwise import power, quiet
from minigluon.ops.linear import matmul

_THIN = 8  # rows or columns of a matrix
_NARROW = 4  # elements in a last axis, such as coordinates or colours
_LARGE = 1 << 17  # elements


@dataclass(frozen=True, eq=False)
class Backend:
    """Compiles graphs for the devices of one memory. Creating the record registers it.

    Attributes:
        memory: See `Device.memory`.
        compile: `compile(graph, fixed, written)` gives an `Executable`.
        eager: For each operator with kernels, a test of whether an eager call on these arrays is
            large enough to compile. Smaller calls, and other operators, run their reference. An
            answer of False holds for all calls of these types and attributes, None for this one.
        empty_cache: Frees the memory that is being kept for reuse.
    """

    memory: str
    compile: Compile
    eager: Mapping[AnyOp, Callable[[Sequence[Data], Attrs], bool | None]]
    empty_cache: Callable[[], None]

    def __post_init__(self) -> None:
        BACKENDS[self.memory] = self

    def replay(self, function: Function, inputs: Sequence[Data]) -> Replay | None:
        """Trace a function into NumPy's calls, unless one of its operators would be compiled."""
        return trace_replay(function, inputs, self.eager)

    def run(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> list[ndarray]:
        """Run one operator as a compiled graph, and put it on the tape if that is recording."""
        if state.recording and op.is_affine and Trait.POINTWISE in op.traits:
            # Its rules pass on what a compiled VJP would copy.
            with modes(recording=False):
                results = self.run(op, inputs, attrs)
            tape.record_operator(op, attrs, inputs, results)
            return results
        if takes_number_as_input(op, inputs[0].dtype):
            (op, place), inputs = SCALAR_FORMS[op], list(inputs)
            inputs.insert(place, wrap(quiet(onp.array)(attrs["scalar"], inputs[0].dtype)))
            attrs = {}
        types = tuple(map(type_of, map(memory_of, inputs)))
        mode = state.recording, state.training
        function, sizes = _operator_function(self, op, types, tuple(attrs.items()), *mode)
        return function([*inputs, COUNTER] if function.draws else [*inputs], sizes)


def takes_number_as_input(op: AnyOp, dtype: DType) -> bool:
    """A number beside floats becomes an input, so that another value needs no other graph."""
    return op in SCALAR_FORMS and SCALAR_FORMS[op][0] is not power and dtype.kind == "f"


def has_negative_zero(attrs: Attrs) -> bool:
    """To a cache of graphs, -0.0 would be the same as 0.0."""
    return any(type(x) is float and not x and math.copysign(1, x) < 0 for x in attrs.values())


def backend_of(device: Device) -> Backend:
    """The back end that compiles for a device."""
    backend = BACKENDS[resolve_device(device).memory]
    assert isinstance(backend, Backend)
    return backend


def _narrow_axes(op: AnyOp, shapes: Sequence[Shape]) -> list[int]:
    """Tell apart the shapes for which a plan that suits long axes would be far too slow."""
    if op is matmul:
        return [size <= _THIN for shape in shapes for size in shape[-2:]]
    return [x[-1] for x in shapes if math.prod(x) >= _LARGE and x[-1] <= _NARROW]


@functools.lru_cache(maxsize=1024)
def _operator_variants(*key: object) -> Variants[GraphFunction]:
    """Return the graphs of all calls that have this key."""
    return Variants()


@functools.lru_cache(maxsize=1024)
def _operator_function(
    backend: Backend,
    op: AnyOp,
    types: tuple[tuple[Shape, DType], ...],
    items: tuple[tuple[str, Any], ...],
    recording: bool,
    training: bool,
) -> tuple[GraphFunction, Sizes]:
    """Find or trace the graph for one call, and the values of its symbols.

    Layers with the same channels and weights' shapes share their graphs. So no input counts as a
    weight, and their kernels are specialized to the channels alone.
    """
    attrs = dict(items)
    shapes, dtypes = zip(*types, strict=True)
    channels = [shape[1:2] for shape in shapes] if "kernel" in attrs else []
    weight = shapes[1:2] if op.weights else ()
    if (
        type(attrs.get("shape")) is tuple
    ):  # of a gradient's result, which varies like the inputs' shapes
        shapes += (attrs.pop("shape"),)
    key = backend, op, dtypes, tuple(map(len, shapes)), *attrs.items(), recording, training
    variants = _operator_variants(*key, *channels, *weight, *_narrow_axes(op, shapes))

    def run(pattern: Pattern) -> tuple[Graph, bool]:
        trace, shapes = Trace(), pattern.shapes
        with trace.active(recording=recording, training=training):
            inputs = map(trace.input, map(ArrayType, shapes, dtypes))
            more = dict(zip(["shape"], shapes[len(dtypes) :], strict=False))
            results = op.results(op(*inputs, **attrs, **more))
        draws = id(COUNTER) in trace.captured
        return trace.graph([*results, *[COUNTER] * draws]), draws

    while (found := variants.find(shapes)) is None:
        pattern, (graph, draws) = variants.trace(shapes, run)
        written, counter = ([len(dtypes)], len(dtypes)) if draws else ([], None)
        graph, weights = pattern.simplified(graph), [False] * len(graph.inputs)
        variants.add(
            pattern, GraphFunction(backend.compile, graph, weights, written, counter, op.name)
        )
    return found
