"""Timing a program's steps, for the profiler."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from minigluon.compiler.control_flow import Path
from minigluon.graph.ir import Node


class Timing(NamedTuple):
    node: Node
    start: float
    end: float
    is_native: bool


def run_timed(
    advance: Callable[[int], int],
    paths: Sequence[Path],
    fallbacks: Container[int],
    timings: list[Timing],
) -> None:
    """Run row by row, timing each node for as long as it is on the rows' paths.

    `advance` finishes one row, and returns the number of the next.
    """
    row, running = 0, list[Timing]()
    while True:
        path, now = paths[row] if row < len(paths) else (), time.perf_counter()
        while [timing.node for timing in running] != list(path[: len(running)]):
            timings.append(running.pop()._replace(end=now))
        if not path:
            return
        running += [Timing(node, now, now, True) for node in path[len(running) :]]
        if row in fallbacks:
            running = [timing._replace(is_native=False) for timing in running]
        row = advance(row)
