"""Tracing a block's `forward`, with all that it reaches besides its arguments."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.device import Device
from minigluon.core.state import CALLERS_MODE
from minigluon.core.types import ArrayType
from minigluon.graph.ir import Graph
from minigluon.graph.sizes import pinned
from minigluon.graph.tracer import COUNTER, Trace, TracedArray
from minigluon.nn.block import Block
from minigluon.nn.watching import Watched


class Signature(NamedTuple):
    """All that a trace can depend on in a call."""

    structure: tree.Structure  # of (args, kwargs), with the values of what is not an array
    types: tuple[ArrayType, ...]
    devices: tuple[Device, ...]
    training: bool = False
    recording: bool = False


class HasHooks(Exception):
    """A block inside has hooks. They must see real arrays, so the caller has to run eagerly."""


@dataclass
class Traced:
    """The graph's inputs are the arguments, then `captured`. Its outputs are the arrays of
    (result, the values of `stored`), then the new values of the inputs numbered in `written`.
    """

    graph: Graph
    structure: tree.Structure
    captured: list[ndarray]
    stored: list[tuple[Block, str]]  # attributes in which `forward` left arrays
    written: list[int]


class BlockTrace(Trace):
    """A portable one is for export, which has no use for hooks and stored arrays, unless `live`."""

    def __init__(self, root: Block, *, portable: bool = False, live: bool = False) -> None:
        super().__init__(portable=portable)
        self.root, self.for_export = root, portable and not live
        self._paths = {id(block): path[:-1] for path, block in reversed(list(root._walk_blocks()))}
        # Everything that the graph depends on, with its attributes as they were before the trace.
        self._watched: dict[int, tuple[Watched, dict[str, Any]]] = {}
        self.watch(root)

    @property
    def watched(self) -> list[Watched]:
        return [each for each, _ in self._watched.values()]

    def watch(self, watched: Watched) -> None:
        if id(watched) not in self._watched:
            before = {
                name: tree.flatten(value) for name, value in watched._user_attributes().items()
            }
            self._watched[id(watched)] = watched, before
            if isinstance(watched, Block):
                for part in (*watched._children.values(), *watched._reg_params.values()):
                    self.watch(part)

    @contextmanager
    def calling(self, block: Block) -> Iterator[None]:
        self.watch(block)
        self._refuse_hooks([block])
        with self.within(self._paths.get(id(block), self.scope)):
            yield

    def _refuse_hooks(self, candidates: Sequence[Watched]) -> None:
        for block in candidates:
            inner = isinstance(block, Block) and block is not self.root and not self.for_export
            if inner and (block._forward_hooks or block._forward_pre_hooks):  # type: ignore[attr-defined]
                raise HasHooks

    def run(self, signature: Signature) -> Traced:
        self._refuse_hooks(self.watched)
        count = len(signature.types)
        names = ["data"] if count == 1 else [f"data{index}" for index in range(count)]
        inputs = list(map(self.input, signature.types, names, signature.devices))
        args, kwargs = tree.unflatten(signature.structure, inputs)
        try:
            training = CALLERS_MODE if self.for_export else signature.training
            with self.active(training=training, recording=signature.recording):
                result = self.root._settle_and_forward(args, kwargs)
        finally:
            stored = self._take_stored()
        stored = {} if self.for_export else stored
        arrays, structure = tree.flatten((result, tuple(stored.values())), pinned)
        inputs += [stand_in for _, stand_in in self.captured.values()]
        written = [index for index, array in enumerate(inputs) if array._storage.version]
        graph = self.graph([*arrays, *(inputs[index] for index in written)])

        captured = [array for array, _ in self.captured.values()]
        paths = {
            id(array): name
            for name, param in reversed(self.root.collect_params().items())
            for array in param._arrays
        }
        for index, (value, array) in enumerate(zip(graph.inputs[count:], captured, strict=True)):
            value.name = "counter" if array is COUNTER else paths.get(id(array), f"constant{index}")
        return Traced(graph, structure, captured, list(stored), written)

    def _take_stored(self) -> dict[tuple[Block, str], Any]:
        """The attributes that now hold traced arrays, which are put back as they were."""
        stored = {}
        for block, before in self._watched.values():
            for name, value in block._user_attributes().items():
                arrays = tree.flatten(value)[0]
                if isinstance(block, Block) and any(isinstance(x, TracedArray) for x in arrays):
                    stored[block, name] = value
                    if name in before:
                        vars(block)[name] = tree.unflatten(*before[name][::-1])
                    else:
                        del vars(block)[name]
                elif (
                    not self.for_export and name in before and _counts(name, before[name][1], value)
                ):
                    warnings.warn(
                        f"forward changed {type(block).__name__}.{name}. In a hybridized block "
                        "that happens only while tracing; keep state that moves in an array",
                        stacklevel=2,
                    )
        return stored


def _counts(name: str, before: tree.Structure, now: Any) -> bool:
    """Whether a public number has moved, as a step counter does."""
    was = tree.unflatten(before, itertools.repeat(None))
    numbers = type(was) in (int, float) and type(now) in (int, float)
    return numbers and was != now and not name.startswith("_")
