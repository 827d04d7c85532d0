"""The back-end record: all that the rest of minigluon knows about a kind of device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

from minigluon.compiler.function import Compile, GraphFunction
from minigluon.core.array import ndarray
from minigluon.core.device import Device
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.registry import BACKENDS
from minigluon.core.state import state
from minigluon.core.types import ArrayType, Data, DType, Shape, memory_of, type_of
from minigluon.graph.tracer import COUNTER, Trace


@dataclass(frozen=True, eq=False)
class Backend:
    """Compiles graphs for some types of device. Creating the record registers it.

    Attributes:
        compile: `compile(graph, fixed, written)` gives an `Executable`.
        eager: For each operator with kernels, a test of whether an eager call on these arrays is
            large enough to compile. Smaller calls, and other operators, run their reference.
    """

    device_types: tuple[str, ...]
    compile: Compile
    eager: Mapping[AnyOp, Callable[[Sequence[Data]], bool]]

    def __post_init__(self) -> None:
        BACKENDS.update(dict.fromkeys(self.device_types, self))

    def run(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> list[ndarray]:
        """Run one operator as a compiled graph, and put it on the tape if that is recording."""
        types = tuple(map(type_of, map(memory_of, inputs)))
        modes = state.recording, state.training
        function = _operator_function(self, op, types, tuple(attrs.items()), *modes)
        return function([*inputs, COUNTER] if function.draws else [*inputs])


def backend_of(device: Device) -> Backend:
    """The back end that compiles for a device."""
    backend = BACKENDS[device.device_type]
    assert isinstance(backend, Backend)
    return backend


@functools.lru_cache(maxsize=1024)
def _operator_function(
    backend: Backend,
    op: AnyOp,
    types: tuple[tuple[Shape, DType], ...],
    attrs: tuple[tuple[str, object], ...],
    recording: bool,
    training: bool,
) -> GraphFunction:
    """Trace one call. All layers of these types share the graph, so no input counts as a weight."""
    trace = Trace()
    with trace.active(recording=recording, training=training):
        results = op.results(op(*map(trace.input, starmap(ArrayType, types)), **dict(attrs)))
    counter = len(types) if id(COUNTER) in trace.captured else None
    written = [] if counter is None else [counter]
    graph = trace.graph([*results, *[COUNTER] * len(written)])
    weights = [False] * len(graph.inputs)
    return GraphFunction(backend.compile, graph, weights, written, counter, name=op.name)
