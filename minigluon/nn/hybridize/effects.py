"""What a traced `forward` did to Python's state, and what follows from it for the graph.

A tally, which the code only adds to, gets a warning. After any other change the next call may go
another way, so the graph serves this call alone. If even that is more than it can do, because the
state now holds traced arrays or a loop's body changed it, the trace raises a `SideEffect`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.graph.python_state.places import Draws, Memo, Place, Stream
from minigluon.graph.python_state.search import PythonState
from minigluon.graph.source import warn
from minigluon.graph.tracer import SideEffect, Trace, TracedArray
from minigluon.nn.hybridize.escapes import NeedsNumbers, holds_traced, refuse_sizes
from minigluon.nn.hybridize.guards import Watched
from minigluon.nn.parameter import Constant, Parameter


class Change(NamedTuple):
    name: str
    owner: object
    values: list[object]  # that it has left behind
    kind: type[Place] = Place

    @classmethod
    def of(cls, place: Place) -> Change:
        return cls(place.name, place.owner, [*place.added()], type(place))

    @property
    def label(self) -> str:
        return self.name if self.owner is None else f"{type(self.owner).__name__}.{self.name}"

    def describe(self, python: PythonState) -> str:
        line = python.line_of(self.name)
        if issubclass(self.kind, Draws | Stream):
            return f"{line} draws from {self.label}; use np.random, or pass the values in"
        return f"{line} changes {self.label}; keep state that moves in an array"


class _Body(NamedTuple):
    python: PythonState
    blocks: dict[int, tuple[Watched, dict[int, object]]]  # with the arrays that they held


class Effects:
    """The effects of one trace. Once it is settled, `reason` says why its graph serves one call."""

    def __init__(self, root: Watched, trace: Trace) -> None:
        self.python, self._trace = PythonState([root]), trace
        self.reason = ""
        self._changes: list[Change] = []
        self._tallies: dict[str, tuple[str, Change]] = {}  # by label, with the line
        self._results: list[object] = []  # all that is not an array in them
        self._bodies: list[_Body] = []  # that are being traced
        self._has_bodies = False

    def enter(self, block: Watched) -> None:
        """Note that a block is about to run, or to have an attribute set."""
        self.python.extend([block])
        if self._bodies and id(block) not in self._bodies[-1].blocks:
            self._bodies[-1].python.extend([block])
            before = tree.flatten(block._user_attributes())[0]
            self._bodies[-1].blocks[id(block)] = block, {id(array): array for array in before}

    def note(self, block: Watched, name: str, was: object, now: object) -> None:
        """Compare an attribute that minigluon's own code may have set, or that is new."""
        is_known = name.startswith("_") or name in self.python.names.lines
        has_place = type(was) is type(now) and type(was) in (list, dict, *[int, float] * is_known)
        if was is now or has_place:
            return
        if _differ(was, now) or holds_traced([now], self._trace):
            self._changes.append(Change(name, block, [now]))

    @contextmanager
    def body(self, function: object) -> Iterator[None]:
        """Refuse a body that changes state: it is traced once, and runs any number of times."""
        self._has_bodies, body = True, _Body(PythonState([function], is_thorough=False), {})
        self._bodies.append(body)
        try:
            yield
        finally:
            self._bodies.pop()
        changes = [*self._without_tallies(body.python)]
        changes += [
            Change(name, block, [value])
            for block, before in body.blocks.values()
            for name, value in block._user_attributes().items()
            if any(type(x) is TracedArray and id(x) not in before for x in tree.flatten(value)[0])
        ]
        if changes:
            what = changes[0].describe(body.python).rpartition(";")[0]
            remedy = "return it, as an output or a state"
            self._trace.refuse(SideEffect(f"{what} in the body of a loop or branch; {remedy}"))

    def settle(self, results: tree.Structure, made: Sequence[Watched]) -> None:
        """Judge the changes, now that `forward` has returned, and has `made` these objects."""
        if (refusal := self._trace.refusal) is not None:
            raise SideEffect(f"forward catches this error: {refusal}") if refusal.args else refusal
        if ndarray in self.python.exact_types:
            raise SideEffect(f"{self.python.line_of('ndarray')} tests a type(); use isinstance")
        self._changes += self._without_tallies(self.python)
        for change in self._changes:
            if holds_traced(change.values, self._trace):
                raise SideEffect(
                    f"{self.python.line_of(change.name)} keeps an array in {change.label}; return "
                    "it, or assign it to an attribute of the block"
                )
        tree.flatten(results, self._results.append)
        for leaf in self._results:
            if holds_traced([leaf], self._trace):
                raise SideEffect(
                    f"forward leaves arrays in a {type(leaf).__name__}; use a tuple, a list, a "
                    "dict or a dataclass"
                )
        self.reason = self._changes[0].describe(self.python) if self._changes else ""
        if any(isinstance(x, Parameter) and not isinstance(x, Constant) for x in made):
            self.reason = self.reason or "forward makes parameters; make them in __init__"
        self.python.extend_to_memos()
        if self.reason and self._has_bodies and not self._trace.for_export:
            raise SideEffect(self.reason)

    def _without_tallies(self, python: PythonState) -> Iterator[Change]:
        for change in map(Change.of, python.changes()):
            is_tally = all(each.names.is_tally(change.name) for each in (python, self.python))
            if holds_traced(change.values, self._trace) or not (is_tally or change.kind is Memo):
                yield change
            elif is_tally:
                self._tallies[change.label] = python.line_of(change.name), change

    def refuse_sizes(self, watched: list[Watched]) -> None:
        """Raise if a symbolic size is left in a result, an attribute or any other state."""
        if self.python.exact_types & {int, float}:  # which a symbolic size is not
            raise NeedsNumbers
        attributes = [value for each in watched for value in each._user_attributes().values()]
        changes = *self._changes, *(change for _, change in self._tallies.values())
        refuse_sizes([*attributes, *self._results, *(x.values for x in changes)])

    def keep(self) -> None:
        """Let the changes stand: tell the user of tallies, and other graphs of attributes."""
        for change in self._changes:
            if isinstance(change.owner, Watched):
                change.owner._touch(change.name)
        for label, (line, _) in self._tallies.items():
            warn(
                f"forward changed {label}, at {line}. In a hybridized block that happens only "
                "while tracing; keep state that moves in an array"
            )

    def undo(self) -> None:
        for place in self.python.changes():
            if not isinstance(place, Memo) or holds_traced(place.added(), self._trace):
                place.undo()


def _differ(first: object, second: object) -> bool:
    """Compare arrays by identity, numbers and strings by value, and other objects by type."""

    def key(leaf: object) -> object:
        return repr(leaf) if isinstance(leaf, int | float | str) else type(leaf)

    (old, old_rest), (new, new_rest) = tree.flatten(first, key), tree.flatten(second, key)
    return old_rest != new_rest or any(map(operator.is_not, old, new))
