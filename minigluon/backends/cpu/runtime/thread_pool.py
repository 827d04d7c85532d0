"""The thread pool: Python threads that spend their lives in the scheduler's native code."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
import threading
from ctypes import c_int64, c_void_p
from typing import Any

from minigluon.backends.cpu.runtime import scheduler
from minigluon.backends.cpu.runtime.allocator import scratch
from minigluon.backends.cpu.runtime.jit import Function
from minigluon.backends.cpu.runtime.thread_count import thread_count

_Position = c_int64 * 1


@functools.cache
def _native() -> tuple[Any, Any, list[Function]]:
    functions = [
        Function(code.__str__, code.name) for code in (scheduler.leader(), scheduler.worker())
    ]
    lead = ctypes.CFUNCTYPE(
        None, c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_void_p
    )
    serve = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_void_p)
    return lead(functions[0].address), serve(functions[1].address), functions


def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


class Pool:
    """Runs tables of kernel calls with the GIL released."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        # Threads that start at once may each load the code, and only one copy stays cached.
        self._lead, self._serve, self._loaded = _native()
        self._board = (c_int64 * (scheduler.QUEUES + threads * scheduler.LINE))()
        self._board[scheduler.THREADS] = threads
        self._board[scheduler.YIELD] = ctypes.cast(_yield_function(), c_void_p).value or 0
        self._in_use = threading.Lock()
        self._alarms = [threading.Semaphore(1) for _ in range(threads)]
        self._workers = [
            threading.Thread(target=self._live, args=(me,), name=f"minigluon-{me}", daemon=True)
            for me in range(1, threads)
        ]
        for worker in self._workers:
            worker.start()

    def _live(self, me: int) -> None:
        while self._alarms[me].acquire() and not self._board[scheduler.STOP]:
            self._serve(self._board, me, scratch.address)

    def run(self, table: Any, row: int, fuel: int, buffers: Any, *, shared: bool) -> int:
        """Run from a row on, as `scheduler.leader` says, and give the row that is next.

        A caller who finds the pool in use, or whose work is not worth sharing, works alone.
        """
        position = _Position(row)
        if not (shared and self._in_use.acquire(blocking=False)):
            self._lead(table, position, fuel, buffers, None, 1, scratch.address)
        else:
            try:
                if self._board[scheduler.SLEEPERS]:
                    self._wake()
                self._lead(
                    table, position, fuel, buffers, self._board, self.threads, scratch.address
                )
            finally:
                self._in_use.release()
        return int(position[0])

    def _wake(self) -> None:
        self._board[scheduler.SLEEPERS] = 0
        for me in range(1, self.threads):
            flag = scheduler.QUEUES + me * scheduler.LINE + scheduler.ASLEEP
            if self._board[flag]:
                self._board[flag] = 0
                self._alarms[me].release()

    def close(self) -> None:
        """Let the workers end. Later calls run on the caller's thread."""
        self._board[scheduler.STOP] = 1
        for alarm in self._alarms:
            alarm.release()
        for worker in self._workers:
            worker.join()


_pools: dict[int, Pool] = {}  # by process, since a forked child has none of its parent's threads


def pool() -> Pool:
    """This process's pool, started on first use."""
    process = os.getpid()
    if process not in _pools:
        started = Pool(thread_count())
        if _pools.setdefault(process, started) is not started:
            started.close()
    return _pools[process]


@atexit.register
def _close() -> None:
    """Workers must leave the native code before it is unloaded."""
    if os.getpid() in _pools:
        _pools[os.getpid()].close()
