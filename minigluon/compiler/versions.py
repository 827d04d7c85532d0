"""The versions of a compiled graph, each for one layout of its inputs and a range of sizes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.input_strides import InputStrides, has_strides
from minigluon.compiler.pipeline import optimize
from minigluon.compiler.variants import Sizes
from minigluon.compiler.view import View
from minigluon.core.locks import setting_up
from minigluon.core.size_functions import size_function
from minigluon.core.sizes import ShapeEnv
from minigluon.core.types import ArrayType, Data, Shape
from minigluon.graph.ir import Graph
from minigluon.graph.specialization import at_samples, resampled

_MOST_VERSIONS = 16
_MOST_RECENT = 32  # bindings
# Cycles in a row at the same sizes, by when an exact version would have paid for its compilation.
# Counting cycles and not seconds keeps results the same from run to run.
_WORK_TO_SPECIALIZE = 1 << 37
_strides_of = operator.attrgetter("strides")


class Binding(Protocol):
    """A program at some sizes."""

    def run(self, first: Sequence[Data], last: Any) -> list[Data] | None:
        """Run on the variable inputs, and what `with_last` made of the prepared ones.

        Return the outputs, or None if the call has to be repeated by direct methods.
        """


class Program(Protocol):
    """A back end's form of a graph of kernels.

    Attributes:
        layout: All that it needs to run that may follow symbolic sizes.
        work: Its cycles, if it would be faster without symbolic sizes, and otherwise 0.
    """

    layout: Any
    work: int

    def with_last(self, last: Sequence[Data]) -> Any:
        """Note where the prepared inputs lie. The caller keeps them alive."""

    def bind(self, layout: Any) -> Binding:
        """Get ready to run at the sizes for which `layout` was evaluated."""


# From a graph of kernels, its inputs' views, and the numbers of those that it writes.
Build: TypeAlias = Callable[[Graph, Sequence[View], Sequence[int]], Program]


@dataclass(eq=False)
class Version:
    """A program, and the graph that prepares its weights.

    Passes and lowering leave guards of their own. `evaluate` checks them, given a call's sizes and
    the values of the `strides`' symbols.
    """

    preparation: Graph
    program: Program
    strides: InputStrides
    evaluate: Callable[..., _Evaluated | None]
    only_for: Sizes | None  # the sizes of an exact version, whose program has no symbols

    def bind(self, sizes: Sizes, inputs: Sequence[Data]) -> Bound | None:
        """Bind the program to a call, or return None if it does not serve it."""
        if self.only_for is None:
            found = self.evaluate(*sizes, *self.strides.values(inputs))
        else:
            found = self.evaluate() if sizes == self.only_for else None
        if found is None or not has_strides(inputs, found.strides):
            return None
        return Bound(self, found.types, self.program.bind(found.layout), found.work)


class _Evaluated(NamedTuple):
    types: list[ArrayType]
    strides: list[Shape]
    layout: Any
    work: int


class Bound(NamedTuple):
    version: Version
    types: list[ArrayType]  # of the inputs that are not fixed
    binding: Binding
    work: int


class Versions:
    """Finds or compiles the version for each call. See `optimize` for the arguments."""

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[bool],
        written: Sequence[int],
        device: Capabilities,
        direct: bool,
        build: Build,
    ) -> None:
        self._graph, self._build = graph, build
        self._optimize = functools.partial(optimize, fixed=fixed, device=device, direct=direct)
        self.variable = [not is_fixed for is_fixed in fixed]
        self._written = [sum(self.variable[:index]) for index in written]
        self.compiled: list[Version] = []  # the latest first
        self._recent: dict[tuple[Sizes, tuple[Shape, ...]], Bound] = {}
        self._streak: tuple[Sizes, int] = (), 0  # the latest sizes, and the work done at them
        self._at_samples: tuple[Graph, Graph] | None = None

    @property
    def optimized(self) -> tuple[Graph, Graph]:
        with setting_up:
            self._at_samples = self._at_samples or self._optimize(at_samples(self._graph))
            return self._at_samples

    def bound(self, sizes: Sizes, inputs: Sequence[Data]) -> Bound:
        """Return a program bound to these sizes, and to the strides of the variable inputs."""
        key = sizes, tuple(map(_strides_of, inputs))
        if (bound := self._recent.get(key)) is None:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            served = filter(None, (version.bind(sizes, inputs) for version in self.compiled))
            bound = self._recent[key] = next(served, None) or self._add(sizes, inputs, exact=False)
        if sizes:
            done = bound.work + (self._streak[1] if sizes == self._streak[0] else 0)
            self._streak = sizes, done
            if bound.work and done > _WORK_TO_SPECIALIZE:
                bound = self._recent[key] = self._add(sizes, inputs, exact=True)
        return bound

    def recent(self, sizes: Sizes, inputs: Sequence[Data]) -> Bound | None:
        return self._recent.get((sizes, tuple(map(_strides_of, inputs))))

    def _add(self, sizes: Sizes, inputs: Sequence[Data], exact: bool) -> Bound:
        with setting_up:
            version = self._compile(sizes, inputs, exact)
            if len(self.compiled) >= _MOST_VERSIONS:
                self._recent.clear()
            self.compiled = [version, *self.compiled[: _MOST_VERSIONS - 1]]
        bound = version.bind(sizes, inputs)
        assert bound is not None
        return bound

    def _compile(self, sizes: Sizes, inputs: Sequence[Data], exact: bool) -> Version:
        env, graph = resampled(self._graph, sizes)
        if exact:
            env, graph = ShapeEnv(), at_samples(graph)
        types = [value.type for value in itertools.compress(graph.inputs, self.variable)]
        with env:
            strides = InputStrides(env, types, inputs, [each.strides for each in self.compiled])
            preparation, main = self._optimize(graph) if sizes else self.optimized
            views = [*map(View.strided, types, strides.expected)]
            views += [View.allocate(value.type) for value in preparation.outputs]
            program = self._build(main, views, self._written)
        evaluated = _Evaluated(types, strides.expected, program.layout, program.work)
        evaluate = size_function(env, evaluated)
        return Version(preparation, program, strides, evaluate, sizes if exact else None)
