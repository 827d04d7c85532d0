"""The profiler: time and memory for each node of the compiled graphs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from minigluon.compiler.timing import Timing
from minigluon.core.files import PathLike, replacing
from minigluon.core.state import modes
from minigluon.debug.table import Table
from minigluon.graph.ir import Node

TraceEvent: TypeAlias = dict[str, Any]


@dataclass(repr=False)
class Profile:
    """The steps that ran. A loop's or branch's time includes that of its body's nodes."""

    timings: list[Timing] = field(default_factory=list)

    def table(self) -> Table:
        """A row for each node, the slowest first, with its total time and its results' size."""
        by_node: dict[Node, list[Timing]] = {}
        for timing in self.timings:
            by_node.setdefault(timing.node, []).append(timing)
        seconds = {node: sum(t.end - t.start for t in own) for node, own in by_node.items()}
        rows = [
            (
                f"{seconds[node] * 1e3:9.3f}",
                len(by_node[node]),
                f"{_bytes_of(node) / 1e3:10.1f}",
                "kernel" if by_node[node][0].is_native else "NumPy",
                node.label,
                node.output.type,
                node.scope,
            )
            for node in sorted(seconds, key=seconds.__getitem__, reverse=True)
        ]
        return Table(
            ("       ms", "calls", "        kB", "runs as", "operator", "result", "block"), rows
        )

    def events(self) -> list[TraceEvent]:
        """Each step in the format of Chrome's traces, with times in microseconds."""
        return [
            {
                "name": node.label,
                "cat": node.scope,
                "ph": "X",
                "ts": start * 1e6,
                "dur": (end - start) * 1e6,
                "args": {
                    "block": node.scope,
                    "result": str(node.output.type),
                    "bytes": _bytes_of(node),
                },
            }
            for node, start, end, _ in self.timings
        ]

    def save(self, filename: PathLike) -> None:
        """Write a trace for Perfetto or chrome://tracing."""
        save_trace(filename, self.events())

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def save_trace(filename: PathLike, events: list[TraceEvent]) -> None:
    """Write events as those of one thread, with the first at time 0."""
    origin = min((event["ts"] for event in events), default=0)
    shifted = [event | {"pid": 0, "tid": 0, "ts": event["ts"] - origin} for event in events]
    with replacing(filename) as file:
        file.write(json.dumps({"traceEvents": shifted}).encode())


def _bytes_of(node: Node) -> int:
    return sum(value.type.size * value.type.dtype.itemsize for value in node.outputs)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every compiled node that this thread runs in the `with` statement, backward too.

    Nodes then run one native call each, which adds a few microseconds to every one.
    """
    result = Profile()
    with modes(timings=result.timings):
        yield result
