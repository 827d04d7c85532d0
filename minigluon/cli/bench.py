"""Time a model on random inputs."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable

import numpy as onp

from minigluon import debug
from minigluon.backends.cpu.kernels.target import current_target
from minigluon.backends.cpu.runtime.thread_pool import pool
from minigluon.cli import inputs, model_files, options
from minigluon.cli.terminal import say, show_table

_SECONDS, _FEWEST_RUNS = 3.0, 5
_WARM_UP_SECONDS = 0.2
_PROFILE_ROWS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_arguments(parser)
    inputs.add_arguments(parser)
    options.add_count(parser, "--runs", f"default: as fit in {_SECONDS:g} seconds")
    options.add_count(parser, "--threads", "default: see info")
    parser.add_argument("--profile", action="store_true", help="also list the slowest kernels")


def _milliseconds(call: Callable[[], object], runs: int, seconds: float = 0) -> list[float]:
    """The time of each call. There are at least `runs`, and they take at least `seconds`."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < runs:
        call()
        times.append((time.perf_counter() - start) * 1000)
    return times


def run(arguments: argparse.Namespace) -> None:
    if arguments.threads:
        os.environ["MINIGLUON_NUM_THREADS"] = str(arguments.threads)
    opened = model_files.open_model(arguments)
    batch = inputs.Inputs(opened, arguments).random()
    block, arrays = opened.block(), inputs.as_arrays(batch)

    def call() -> object:
        return block(*arrays)

    [first] = _milliseconds(call, 1)
    _milliseconds(call, 1, _WARM_UP_SECONDS)
    times = _milliseconds(call, arguments.runs or _FEWEST_RUNS, 0 if arguments.runs else _SECONDS)
    fast, median, slow = onp.percentile(times, [10, 50, 90])
    say(f"input       {inputs.describe(batch)}")
    say(f"kernels     {current_target().name}, threads: {pool().threads}")
    say(f"first call  {first:,.0f} ms, with compiling")
    say(
        f"median      {median:,.3f} ms of {len(times):,} calls; 80% took {fast:,.3f} to {slow:,.3f}"
    )
    if arrays and arrays[0].ndim:
        say(f"throughput  {len(arrays[0]) * 1000 / median:,.1f} rows a second")
    if arguments.profile:
        with debug.profile() as profile:
            call()
        table = profile.table()
        show_table(table.header, table.rows[:_PROFILE_ROWS])
