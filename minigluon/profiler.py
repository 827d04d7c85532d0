"""MXNet's profiler, on `debug.profile`.

It times the nodes of compiled graphs in the thread that started it: hybridized blocks, large eager
operators and the trainer's step. Tasks, counters and markers of your own join them in the trace.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from minigluon.core.errors import UnsupportedError, check_choice
from minigluon.core.files import PathLike
from minigluon.core.state import state as thread_state
from minigluon.debug.profiler import Profile, TraceEvent, save_trace
from minigluon.debug.table import Table

# fmt: off
__all__ = [
    "Counter", "Domain", "Event", "Frame", "Marker", "Task", "dump", "dump_profile", "dumps",
    "pause", "profiler_set_config", "profiler_set_state", "resume", "scope", "set_config",
    "set_state",
]
# fmt: on

_COLUMNS = {"count": "Count", "total": "Total", "min": "Min", "max": "Max", "avg": "Avg"}
_UNUSED = """aggregate_stats continuous_dump dump_period gpu_memory_profile_filename_prefix
    profile_all profile_api profile_imperative profile_memory profile_symbolic"""


@dataclass
class _Session:
    filename: PathLike = "profile.json"
    is_running: bool = False
    nodes: Profile = field(default_factory=Profile)
    own: list[TraceEvent] = field(default_factory=list)
    counted_from: float = 0  # where the statistics begin, in microseconds

    def events(self) -> list[TraceEvent]:
        return self.nodes.events() + self.own

    def note(self, phase: str, domain: Any, name: str, start: float, **more: Any) -> None:
        if self.is_running:
            self.own.append({"name": name, "cat": str(domain), "ph": phase, "ts": start, **more})


_session = _Session()


def _now() -> float:
    return time.perf_counter() * 1e6


def _require_worker(profile_process: str) -> None:
    if profile_process != "worker":
        raise UnsupportedError(f"profile_process is {profile_process!r}; there are no servers")


def set_config(
    filename: PathLike = "profile.json", profile_process: str = "worker", **options: Any
) -> None:
    """Name the file of `dump`.

    The other options, such as `profile_all`, `aggregate_stats` and `continuous_dump`, have no
    effect: the same is always measured, and only `dump` writes.
    """
    _require_worker(profile_process)
    for name in options:
        check_choice("an option", name, *_UNUSED.split())
    _session.filename = filename


def profiler_set_config(mode: str = "symbolic", filename: PathLike = "profile.json") -> None:
    """The older form of `set_config`. `mode` has no effect."""
    set_config(filename)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Start measuring, with "run", or "stop"."""
    _require_worker(profile_process)
    check_choice("state", state, "run", "stop")
    _session.is_running = state == "run"
    thread_state.timings = _session.nodes.timings if _session.is_running else None


profiler_set_state = set_state


def pause(profile_process: str = "worker") -> None:
    """Stop measuring until `resume`."""
    set_state("stop", profile_process)


def resume(profile_process: str = "worker") -> None:
    """Go on measuring."""
    set_state("run", profile_process)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write all that was measured, for Perfetto or chrome://tracing. If `finished`, stop too."""
    _require_worker(profile_process)
    save_trace(_session.filename, _session.events())
    if finished:
        set_state("stop")


dump_profile = dump


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """The calls and milliseconds of each operator and task, as a "table" or as "json".

    `sort_by` is "total", "avg", "min", "max" or "count". After `reset`, counting begins anew.
    """
    check_choice("format", format, "table", "json")
    check_choice("sort_by", sort_by, *_COLUMNS)
    times: dict[tuple[str, str], list[float]] = {}
    for group, events in (("operator", _session.nodes.events()), (None, _session.own)):
        for event in events:
            if "dur" in event and event["ts"] >= _session.counted_from:
                times.setdefault((group or event["cat"], event["name"]), []).append(
                    event["dur"] / 1e3
                )
    rows = {
        key: dict(
            zip(
                _COLUMNS.values(),
                (len(ms), sum(ms), min(ms), max(ms), sum(ms) / len(ms)),
                strict=True,
            )
        )
        for key, ms in times.items()
    }
    order = sorted(rows, key=lambda key: rows[key][_COLUMNS[sort_by]], reverse=not ascending)
    if reset:
        _session.counted_from = _now()
    if format == "table":
        cells = [(*key, *(f"{value:.4g}" for value in rows[key].values())) for key in order]
        return repr(Table(("domain", "name", "calls", "total ms", "min", "max", "mean"), cells))
    groups: dict[str, dict[str, Any]] = {}
    for group, name in order:
        groups.setdefault(group, {})[name] = rows[group, name]
    return json.dumps({"Time": groups, "Memory": {}, "Unit": {"Time": "ms", "Memory": "kB"}})


class Domain:
    """A name under which tasks, frames, counters and markers are grouped."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def new_task(self, name: str) -> Task:
        """A `Task` in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        """A `Frame` in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: float | None = None) -> Counter:
        """A `Counter` in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        """A `Marker` in this domain."""
        return Marker(self, name)


class _InDomain:
    def __init__(self, domain: Domain, name: str) -> None:
        self.domain, self.name = domain, name

    def __str__(self) -> str:
        return self.name


class Task(_InDomain):
    """A stretch of time, from `start` to `stop`."""

    _start: float | None = None

    def start(self) -> None:
        """Begin it."""
        self._start = _now()

    def stop(self) -> None:
        """End it, if it has begun."""
        if self._start is not None:
            _session.note("X", self.domain, self.name, self._start, dur=_now() - self._start)
        self._start = None


class Frame(Task):
    """A `Task` that repeats, such as a training step."""


class Event(Task):
    """A `Task` without a domain of its own."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_InDomain):
    """A number that the trace follows. `+=` and `-=` change it too."""

    def __init__(self, domain: Domain, name: str, value: float | None = None) -> None:
        super().__init__(domain, name)
        self.set_value(value or 0)

    def set_value(self, value: float) -> None:
        """Replace the number."""
        self.value = value
        _session.note("C", self.domain, self.name, _now(), args={self.name: float(value)})

    def increment(self, delta: float) -> None:
        """Add to the number."""
        self.set_value(self.value + delta)

    def decrement(self, delta: float) -> None:
        """Subtract from the number."""
        self.increment(-delta)

    def __iadd__(self, delta: float) -> Counter:
        self.increment(delta)
        return self

    def __isub__(self, delta: float) -> Counter:
        self.decrement(delta)
        return self


class Marker(_InDomain):
    """An instant."""

    def mark(self, scope: str = "process") -> None:
        """Put it in the trace, across the "global" view, the "process" or the "thread"."""
        check_choice("scope", scope, "global", "process", "thread", "task", "marker")
        _session.note("i", self.domain, self.name, _now(), s=scope[0] if scope[0] in "gp" else "t")


_scopes: ContextVar[str] = ContextVar("profiler_scope", default="")


@contextmanager
def scope(name: str = "<unk>:", append_mode: bool = True) -> Iterator[None]:
    """Time a `with` statement. With `append_mode`, its name follows those of the outer scopes."""
    token = _scopes.set(_scopes.get() * append_mode + name.removesuffix(":") + ":")
    task = Task(Domain("scope"), _scopes.get())
    task.start()
    try:
        yield
    finally:
        task.stop()
        _scopes.reset(token)
