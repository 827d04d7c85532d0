"""The thread pool: Python threads that run the scheduler's native code."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import c_int64, c_void_p

from minigluon.backends.cpu.runtime import scheduler
from minigluon.backends.cpu.runtime.allocator import Words, scratch
from minigluon.backends.cpu.runtime.jit import Function
from minigluon.core.thread_count import thread_count

_Position = c_int64 * 1


@functools.cache
def _native() -> tuple[Callable[..., None], Callable[..., None], list[Function]]:
    functions = [
        Function(code.__str__, code.name) for code in (scheduler.leader(), scheduler.worker())
    ]
    lead = ctypes.CFUNCTYPE(
        None, c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_void_p
    )
    serve = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_void_p)
    return lead(functions[0].address), serve(functions[1].address), functions


def run_alone(table: int, buffers: Words) -> None:
    """Run all rows of a table that has no fallback, on this thread."""
    _native()[0](table, _Position(), 1 << 62, buffers, None, 1, scratch.address)


def _yield_function() -> c_void_p:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, c_void_p)
    return ctypes.cast(ctypes.CDLL(None).sched_yield, c_void_p)


class Pool:
    """Runs tables of kernel calls with the GIL released."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        # Threads that start at once may each load the code, and only one copy stays cached.
        self._lead, self._serve, self._loaded = _native()
        self._board = (c_int64 * (scheduler.QUEUES + threads * scheduler.LINE))()
        self._board[scheduler.THREADS] = threads
        self._board[scheduler.YIELD] = _yield_function().value or 0
        self._in_use = threading.Lock()
        self._wakeups = [threading.Semaphore(1) for _ in range(threads)]
        self._workers = [
            threading.Thread(
                target=self._worker_loop, args=(me,), name=f"minigluon-{me}", daemon=True
            )
            for me in range(1, threads)
        ]
        for worker in self._workers:
            worker.start()

    def _worker_loop(self, me: int) -> None:
        while self._wakeups[me].acquire() and not self._board[scheduler.STOP]:
            self._serve(self._board, me, scratch.address)

    def run(self, table: int, row: int, fuel: int, buffers: Words, *, shared: bool) -> int:
        """Run the table at this address from `row` on, and return the next row; see `leader`.

        The caller works alone if the pool is busy or the work is too small to share.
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
                self._wakeups[me].release()

    def close(self) -> None:
        """Stop the workers. Later calls run on the caller's thread."""
        self._board[scheduler.STOP] = 1
        for wakeup in self._wakeups:
            wakeup.release()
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
    """Stop the workers, which must leave the native code before it is unloaded."""
    if os.getpid() in _pools:
        _pools[os.getpid()].close()
