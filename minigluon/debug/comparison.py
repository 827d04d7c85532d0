"""Comparing a block's compiled graph with its eager run."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as onp

from minigluon.compiler.backend import backend_of
from minigluon.compiler.function import GraphFunction
from minigluon.compiler.variants import Sizes
from minigluon.core import random, tree
from minigluon.core.array import ndarray
from minigluon.core.state import modes
from minigluon.core.types import Data
from minigluon.debug.graphs import traced
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.specialization import at_samples, specialized
from minigluon.graph.tracer import COUNTER, as_counter
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.hybridize.cache import CachedGraph, signature_of
from minigluon.nn.hybridize.side_effects import Containers


def reference() -> AbstractContextManager[None]:
    """A scope in which this thread runs no generated code, only the NumPy reference.

    `MINIGLUON_REFERENCE=1` does the same for a whole process.
    """
    return modes(reference=True)


@dataclass(repr=False)
class Verdict:
    """True if nothing was found. Otherwise `problem` says what, and `node` perhaps where."""

    problem: str = ""
    node: Node | None = None

    def __bool__(self) -> bool:
        return not self.problem

    def __repr__(self) -> str:
        if self.node is None:
            return self.problem or "eager and compiled results agree, and no NaN appears"
        return f"{self.node.label} in block '{self.node.scope}': {self.problem}"


def check(block: Block, /, *args: object, tolerance: float = 1e-4, **kwargs: object) -> Verdict:
    """Run a call eagerly in NumPy and compiled, and find the first node where something is wrong.

    `tolerance` is relative to the largest value. Parameters, arguments, the arrays that `forward`
    keeps in attributes and the random stream are left as they were.
    """
    fresh, arguments = traced(block, args, kwargs)
    graph = at_samples(fresh.traced.graph)
    if isinstance(block, HybridBlock):
        stale = _find_stale(block._graph_cache.peek(signature_of(args, kwargs)[1]), graph)
        if not stale:
            return stale
    arrays = [*arguments, *fresh.traced.captured]
    inputs = [as_counter(random.Stream().advance(0)) if x is COUNTER else x for x in arrays]
    made = list(graph.producers())
    with modes(reference=True, recording=False, training=False, stream=random.Stream()):
        found = interpret(graph.pruned(made), inputs)
    values = {
        value: x._read() for value, x in zip([*graph.inputs, *made], [*inputs, *found], strict=True)
    }

    for node in graph.nodes:
        if any(_has_nan(values[value]) for value in node.outputs):
            came_in = [v.name for v in node.inputs if _has_nan(values[v])]
            return Verdict(
                f"NaN comes in with '{came_in[0]}'" if came_in else "NaN appears here", node
            )

    backend = backend_of(fresh.device)

    def miscompiled(outputs: Sequence[Value]) -> str:
        weights = [index >= len(arguments) for index in range(len(inputs))]
        with modes(reference=False):
            results = backend.compile(graph.pruned(outputs), weights)(inputs)
        return _difference(
            [*map(onp.asarray, results)], [values[value] for value in outputs], tolerance
        )

    if isinstance(fresh.function, GraphFunction) and (problem := miscompiled(graph.outputs)):
        first = bisect.bisect_left(
            graph.nodes, True, key=lambda node: bool(miscompiled(node.outputs))
        )
        node = graph.nodes[min(first, len(graph.nodes) - 1)]
        return Verdict(f"compiled code {miscompiled(node.outputs) or problem}", node)

    written = [arrays[index] for index in fresh.traced.written]
    with _unhybridized(block, written), _restoring(fresh.traced.attributes(), (args, kwargs)):
        result = block._settle_and_forward(args, kwargs)
        eager = [x.asnumpy() for x in tree.flatten(result, records=True)[0]]
    problem = _difference(
        [values[value] for value in graph.outputs[: len(eager)]], eager, tolerance
    )
    return Verdict(problem and f"the graph {problem}; does forward compute anything in Python?")


def _find_stale(cached: tuple[CachedGraph, Sizes] | None, graph: Graph) -> Verdict:
    is_whole = cached is not None and isinstance(cached[0].function, GraphFunction)
    old = specialized(cached[0].traced.graph, cached[1]) if cached and is_whole else graph
    for before, now in itertools.zip_longest(old.nodes, graph.nodes):
        if before is None or now is None or _fingerprint(before) != _fingerprint(now):
            return Verdict(
                "forward now gives another graph than the cached one; it reads something that "
                "tracing cannot see, such as a file. Make that an attribute of the block",
                now or before,
            )
    return Verdict()


def _fingerprint(node: Node) -> tuple[str, ...]:
    return node.op.name, *map(str, node.attrs.values())


@contextmanager
def _unhybridized(block: Block, written: Sequence[ndarray]) -> Iterator[None]:
    hybridized = [each for _, each in block._walk_blocks() if vars(each).get("_active")]
    before = [array.asnumpy() for array in written]
    try:
        for each in hybridized:
            vars(each)["_active"] = False
        with modes(reference=True, stream=random.Stream()):
            yield
    finally:
        for each in hybridized:
            vars(each)["_active"] = True
        for array, values in zip(written, before, strict=True):
            array.detach()[...] = values


@contextmanager
def _restoring(attributes: Sequence[tuple[Block, str]], arguments: object) -> Iterator[None]:
    """Put these attributes back afterwards, and what the lists and dicts of the arguments held."""
    before = {(block, name): vars(block)[name] for block, name in attributes if name in vars(block)}
    containers = Containers(before), Containers(arguments, records=True)
    try:
        yield
    finally:
        for each in containers:
            each.restore()
        for block, name in attributes:
            vars(block).pop(name, None)
        for (block, name), value in before.items():
            vars(block)[name] = value


def _has_nan(data: Data) -> bool:
    return data.dtype.kind == "f" and bool(onp.isnan(data).any())


def _difference(got: Sequence[Data], expected: Sequence[Data], tolerance: float) -> str:
    for a, b in zip(got, expected, strict=True):
        if a.shape != b.shape:
            return f"gives shape {a.shape}, and eager NumPy {b.shape}"
        largest = float(onp.abs(b[onp.isfinite(b)].astype(float)).max(initial=0))
        wrong = ~onp.isclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True)
        if wrong.any():
            return f"gives {a[wrong][0]} where eager NumPy gives {b[wrong][0]}"
    return ""
