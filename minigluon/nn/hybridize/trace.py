"""Tracing a block's `forward`, with the parameters and attributes that it reads and writes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as onp

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.device import HOST, UNCOMMITTED, Device, current_device
from minigluon.core.dispatch import is_movable
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import unwrapped
from minigluon.core.state import CALLERS_MODE, Precision, state
from minigluon.core.types import ArrayType
from minigluon.graph.control_flow.body import replay
from minigluon.graph.control_flow.rnn import rnn
from minigluon.graph.ir import Graph
from minigluon.graph.passes import Step, run_steps
from minigluon.graph.python_state.places import ABSENT
from minigluon.graph.tracer import COUNTER, NeedsEagerRun, SideEffect, Trace, TracedArray
from minigluon.nn.block import Block
from minigluon.nn.hybridize.effects import Effects
from minigluon.nn.hybridize.guards import Watched
from minigluon.nn.hybridize.side_effects import Containers, InPlace
from minigluon.ops.creation import full

_MUTABLE = (onp.ndarray, set, deque, bytearray, SimpleNamespace)


class Signature(NamedTuple):
    """All that a trace can depend on in a call."""

    structure: tree.Structure  # of (args, kwargs), with the values of what is not an array
    types: tuple[ArrayType, ...]
    devices: tuple[Device, ...]
    training: bool = False
    recording: bool = False
    amp: Precision | None = None
    signs: tuple[float, ...] = ()  # of the floats in `structure`, where -0.0 equals 0.0
    repeats: tuple[int, ...] = ()  # if an array is given twice: where each is first given


def passes_due(block: Block, signature: Signature) -> list[Step]:
    """Return the block's `optimize_for` passes that apply to the graph of such a call."""
    is_inference = not (signature.training or signature.recording)
    steps = [step for step in getattr(block, "_pass_steps", ()) if not step.named.descriptive]
    return [step for step in steps if is_inference or not step.named.inference_only]


class _Before(NamedTuple):
    """An attribute as it was before the trace."""

    value: object
    containers: Containers


@dataclass
class Traced:
    """A block's graph, and how to call it.

    The graph's inputs are the arguments, then `captured`. Its outputs are the arrays of
    (result, the values of `stored`, the edits to list and dict arguments), a boolean for each
    of the `notices`, then the new values of the inputs numbered in `written`.
    """

    graph: Graph
    structure: tree.Structure
    captured: list[ndarray]
    stored: list[tuple[ReferenceType[Block], str]]  # attributes in which `forward` left arrays
    written: list[int]
    notices: list[str]
    sources: list[int]  # where the structure's arrays are, among the arguments and the outputs
    edits_arguments: bool
    moved: dict[int, Device]  # the outputs that `forward` put on another of the CPU's devices

    def attributes(self) -> list[tuple[Any, str]]:
        """Return `stored`, with the blocks themselves."""
        return [(reference(), name) for reference, name in self.stored]

    def replayed(self, trace: Trace, types: Sequence[ArrayType], recording: bool) -> Traced:
        """Replay an exportable trace on arguments of these types, to get a graph that compiles."""
        types = [*types, *(array.type for array in self.captured)]
        with trace.active(training=False, recording=recording):
            inputs = [*map(trace.input, types, (value.name for value in self.graph.inputs))]
            outputs = replay(self.graph, inputs)
        if not trace.captured:
            return replace(self, graph=trace.graph(outputs))
        return replace(  # it draws
            self,
            graph=trace.graph([*outputs, COUNTER]),
            captured=[*self.captured, COUNTER],
            written=[*self.written, len(inputs)],
        )


class BlockTrace(Trace):
    """The trace of one call of a block.

    An `exportable` one leaves out hooks and the arrays that `forward` stores, unless it is
    `live`: then its graph is to run in place of the block.
    """

    def __init__(self, root: Block, *, exportable: bool = False, live: bool = False) -> None:
        super().__init__(exportable=exportable)
        self.root, self.for_export = root, exportable and not live
        self._paths = {id(block): path[:-1] for path, block in reversed(list(root._walk_blocks()))}
        # Everything that the graph depends on, with its attributes as they were before the trace.
        self._watched: dict[int, tuple[Watched, dict[str, _Before]]] = {}
        self.effects = Effects(root, self)
        self._notices: dict[str, ndarray] = {}  # whether to give each warning
        # Attributes whose own lists or dicts `forward` put arrays into.
        self.edited: list[tuple[Watched, str]] = []
        # Those of the graph's arguments, captured arrays and results, one for each memory.
        self.devices: dict[str, Device] = {}
        self.temporary: list[Watched] = []  # the blocks and parameters that `forward` made
        self.watch(root)

    @property
    def watched(self) -> list[Watched]:
        return [each for each, _ in self._watched.values()]

    def watch(self, watched: Watched) -> None:
        if id(watched) not in self._watched:
            before = {
                name: _Before(value, Containers(value))
                for name, value in watched._user_attributes().items()
            }
            self._watched[id(watched)] = watched, before
            if isinstance(watched, Block):
                for part in (*watched._children.values(), *watched._reg_params.values()):
                    self.watch(part)

    def notice(self, found: ndarray, message: str) -> None:
        if self.for_export:
            return
        if message not in self._notices and state.trace is self:
            self._notices[message] = found.any()
            return
        if message not in self._notices:
            with self.plain():  # outside the body, which then writes to it
                self._notices[message] = full(shape=(), value=False, dtype="bool")
        self._notices[message] |= found.any()

    def note_write(self, watched: Watched) -> None:
        if id(watched) in self._watched:
            self.effects.enter(watched)
        elif not vars(watched):
            self.temporary.append(watched)

    @contextmanager
    def calling(self, block: Block) -> Iterator[None]:
        self.watch(block)
        self.effects.enter(block)
        self._refuse_hooks([block])
        with self.within(self._paths.get(id(block), self.scope)):
            yield

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        # A live graph is replayed in predict mode, so what follows the mode is decomposed now.
        follows_mode = op.statistics or (op is rnn and attrs["p"])
        if follows_mode and op.infer is None and state.training and not self.for_export:
            assert op.formula is not None
            return op.formula(*inputs, **attrs)
        return super().apply(op, inputs, attrs)

    def tracing_body(self, function: object) -> AbstractContextManager[None]:
        return self.effects.body(function)

    def hooked(self, candidates: Sequence[Watched]) -> list[Block]:
        """Return the candidates that are blocks inside the root and have hooks."""
        inner = (x for x in candidates if isinstance(x, Block) and x is not self.root)
        seen = None, self.root._op_hook  # the root's own sees the whole graph
        return [
            x for x in inner if x._forward_hooks or x._forward_pre_hooks or x._op_hook not in seen
        ]

    def _refuse_hooks(self, candidates: Sequence[Watched]) -> None:
        if not self.for_export and self.hooked(candidates):
            self.refuse(NeedsEagerRun())  # hooks must see real arrays

    def run(self, signature: Signature) -> Traced:
        self._refuse_hooks(self.watched)
        self.effects.python.extend([signature.structure])  # for the classes of the arguments
        for block in self.effects.python.blocks:
            self.watch(block)
        count = len(signature.types)
        names = ["data"] if count == 1 else [f"data{index}" for index in range(count)]
        inputs = list(map(self.input, signature.types, names, signature.devices))
        repeats = () if self.for_export else signature.repeats
        args, kwargs = tree.unflatten(signature.structure, [inputs[n] for n in repeats] or inputs)
        containers = Containers((args, kwargs), records=True)
        try:
            training = CALLERS_MODE if self.for_export else signature.training
            with self.active(training=training, recording=signature.recording, amp=signature.amp):
                result = self.root._settle_and_forward(args, kwargs)
                if state.training != training or state.recording != signature.recording:
                    raise SideEffect("forward changes autograd's mode; use a `with` statement")
        finally:
            stored = self._take_stored()
        effects = ((), {}) if self.for_export else (tuple(stored.values()), containers.edits())
        arrays, structure = tree.flatten((result, *effects), unwrapped, records=True)
        self.effects.settle(structure, self.temporary)
        if not self.for_export:
            structure = tree.with_copies(structure, self._is_made_anew)
        with self.plain():
            for array in arrays:  # a parameter may be returned as it is
                self.stand_in(array)
        inputs += [stand_in for _, stand_in in self.captured.values()]
        captured = [array for array, _ in self.captured.values()]
        held = [x.device for x in captured if not _is_uploaded(x)]
        devices = *signature.devices, *held, *(x.device for x in arrays)
        self.devices = {device.memory: device for device in devices}
        written = [index for index, array in enumerate(inputs) if array._storage.version]
        graph = self.graph(
            [*arrays, *self._notices.values(), *(inputs[index] for index in written)]
        )
        for value, name in zip(graph.inputs[count:], self._names(captured, names), strict=True):
            value.name = name
        if self.exportable:
            graph = run_steps(graph, passes_due(self.root, signature))
        places = [(ReferenceType(block), name) for block, name in stored]
        sources = _sources(inputs[:count], arrays, len(tree.flatten(result, records=True)[0]))
        notices, usual = [*self._notices], (*signature.devices, current_device())[0]
        on_host = ((n, x.device) for n, x in enumerate(arrays) if x.device.memory == usual.memory)
        moved = {n: device for n, device in on_host if device not in (usual, UNCOMMITTED)}
        return Traced(
            graph, structure, captured, places, written, notices, sources, bool(effects[1]), moved
        )

    def _is_made_anew(self, leaf: object) -> bool:
        """Whether each eager call would give another such object, which its caller may change."""
        return isinstance(leaf, _MUTABLE) and not self.effects.python.has_seen(leaf)

    def undo(self) -> None:
        """Put Python's state back as it was, so that `forward` can run again."""
        self.effects.undo()
        for each, before in self._watched.values():
            for name in each._user_attributes().keys() - before.keys():
                del vars(each)[name]
            for name, (value, containers) in before.items():
                containers.restore()
                vars(each)[name] = value

    def close(self) -> None:
        """Let go of the block and its arrays, which would wait for the cycle collector."""
        del self.root, self.effects
        self._watched, self.captured, self.edited, self.measure = {}, {}, [], None
        self.temporary = []

    def _names(self, captured: Sequence[ndarray], taken: Sequence[str]) -> Iterator[str]:
        """Distinct names for these arrays; a parameter's is its path."""
        params = self.root.collect_params()
        paths = {id(x): name for name, param in reversed(params.items()) for x in param._arrays}
        used = {*taken, *params}
        for index, array in enumerate(captured):
            name = paths.get(id(array))
            if name is None or name in taken:
                name = name or ("counter" if array is COUNTER else f"constant{index}")
                while name in used:
                    name += "_"
                used.add(name)
            yield name

    def _take_stored(self) -> dict[tuple[Block, str], object]:
        """Collect the attributes that now hold traced arrays, and restore their old values."""
        stored = {}
        for block, before in self._watched.values():
            for name, value in block._user_attributes().items():
                was = before.get(name)
                new = InPlace(was.containers.edits()) if was and was.value is value else value
                arrays, structure = tree.flatten(new)
                if isinstance(block, Block) and any(isinstance(x, TracedArray) for x in arrays):
                    stored[block, name] = tree.unflatten(structure, arrays)
                else:
                    self.effects.note(block, name, was.value if was else ABSENT, value)
        self.edited = [place for place, new in stored.items() if isinstance(new, InPlace)]
        for block, name in stored:  # only now, because blocks may share a list
            if was := self._watched[id(block)][1].get(name):
                was.containers.restore()
                vars(block)[name] = was.value
            else:
                del vars(block)[name]
        return stored


def _sources(arguments: Sequence[ndarray], outputs: Sequence[ndarray], results: int) -> list[int]:
    """Give an array that leaves twice as one, and one that is stored as the caller's own."""
    given = {id(array): n for n, array in enumerate(arguments)}
    first: dict[int, int] = {}
    found = [first.setdefault(id(array), n) for n, array in enumerate(outputs, len(arguments))]
    return found[:results] + [given.get(id(x), first[id(x)]) for x in outputs[results:]]


def _is_uploaded(captured: ndarray) -> bool:
    """Whether a graph on a GPU can take this array from the host."""
    is_constant = captured.device.memory == HOST and not captured._is_on_tape()
    return captured is COUNTER or (is_constant and is_movable(captured))
