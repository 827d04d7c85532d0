"""Timing contenders in turns, each in a process of its own, so that all meet the same noise."""

from __future__ import annotations

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_TURN, _REST = 0.4, 0.25  # seconds; the rest lets the last contender's threads stop spinning


def serve(step: Callable[[], Any], **facts: Any) -> None:
    """The contender's side: time a turn of calls for each line of input, and report the facts."""
    for _ in range(3):
        step()
    for _ in sys.stdin:
        times, end = [], time.perf_counter() + _TURN
        while len(times) < 3 or time.perf_counter() < end:
            times.append(timed(step))
        print(json.dumps(facts | {"time": statistics.median(times), "peak": peak()}), flush=True)


def timed(step: Callable[[], Any]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def peak() -> float:
    """This process's most resident memory so far, in MB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


class Contender:
    """A command that ends in `serve`. It starts at its first turn."""

    def __init__(self, command: Sequence[Any], threads: int, **environment: str) -> None:
        counts = dict.fromkeys(("OMP_NUM_THREADS", "MINIGLUON_NUM_THREADS"), str(threads))
        self._command = [str(part) for part in command]
        self._environment = os.environ | counts | environment | {"ORT_DISABLE_TELEMETRY": "1"}
        self._process: subprocess.Popen[str] | None = None

    def turn(self) -> dict[str, float]:
        pipe = subprocess.PIPE
        self._process = process = self._process or subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, text=True, env=self._environment
        )
        time.sleep(_REST)
        print(file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        sys.exit(f"{' '.join(self._command)} failed")

    def close(self) -> None:
        if self._process:
            self._process.communicate()


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, dict[str, float]]:
    """What each reported in its fastest turn, since noise only ever adds."""
    try:
        turns = [{name: each.turn() for name, each in contenders.items()} for _ in range(rounds)]
    finally:
        for each in contenders.values():
            each.close()
    return {name: min((x[name] for x in turns), key=lambda x: x["time"]) for name in contenders}
