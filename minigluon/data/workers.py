"""`map` on other threads or processes: in order, ahead of the consumer, and without hanging.

Each worker is a thread that takes tasks from one queue. It runs them itself, or hands them to a
process of its own and waits for the reply. So the consumer only ever waits on a queue, with a time
limit, and a process that dies is noticed at once, because its socket closes.
"""

from __future__ import annotations

import functools
import importlib
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import struct
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

import cloudpickle

from minigluon.core.device import CPU
from minigluon.core.errors import ArgumentError, MXNetError
from minigluon.core.state import modes

Work: TypeAlias = Callable[[Any], Any]
Outcome: TypeAlias = "queue.SimpleQueue[tuple[Any, BaseException | None]]"
Tasks: TypeAlias = "queue.SimpleQueue[tuple[Any, Outcome] | None]"

_LENGTH = struct.Struct("Q")
_parents_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class WorkerError(MXNetError):
    """A worker died, or failed in a way that cannot be raised again as it was."""


class WorkerTimeout(WorkerError, TimeoutError):
    """A worker took too long."""


def ordered_map(
    work: Work, tasks: Iterable[Any], *, workers: int, ahead: int, timeout: float, threads: bool
) -> Iterator[Any]:
    """`work(task)` for each task. The workers end with the iterator, however it ends."""
    waiting: Tasks = queue.SimpleQueue()
    pending: deque[Outcome] = deque()
    with ExitStack() as cleanup:
        runners = [work] * workers if threads else _start_processes(work, workers, cleanup)
        cleanup.callback(_dismiss, waiting, workers)
        for runner in runners:  # after all the forks: a child inherits locks, but no threads
            threading.Thread(target=_attend, args=(runner, waiting), daemon=True).start()
        for task in tasks:
            pending.append(queue.SimpleQueue())
            waiting.put((task, pending[-1]))
            if len(pending) > ahead:
                yield _result(pending.popleft(), timeout)
        while pending:
            yield _result(pending.popleft(), timeout)


def _attend(work: Work, waiting: Tasks) -> None:
    for task, outcome in iter(waiting.get, None):
        try:
            outcome.put((work(task), None))
        except BaseException as error:
            outcome.put((None, error))


def _dismiss(waiting: Tasks, workers: int) -> None:
    while not waiting.empty():
        with suppress(queue.Empty):
            waiting.get_nowait()
    for _ in range(workers):
        waiting.put(None)


def _result(outcome: Outcome, timeout: float) -> Any:
    try:
        value, error = outcome.get(timeout=timeout)
    except queue.Empty:
        raise WorkerTimeout(
            f"a worker gave no batch within {timeout} s. Raise the DataLoader's `timeout` if a "
            "batch takes that long, or set num_workers=0 to see where it is stuck"
        ) from None
    if error is not None:
        raise error
    return value


# The parent's side of a process


class _Pickled:
    """Work for a process that is not forked. Lambdas and a notebook's classes go by value."""

    def __init__(self, work: Work) -> None:
        self._uses_mxnet = "mxnet" in sys.modules
        try:
            self._content = _dumps(work)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ArgumentError(
                f"worker processes here get the dataset and batchify_fn by pickle, which failed "
                f"({error}); open files and the like on first use, or set thread_pool=True"
            ) from error

    @functools.cached_property
    def _work(self) -> Any:
        if self._uses_mxnet:  # whose version decides what operators mean
            importlib.import_module("mxnet")
        return pickle.loads(self._content)

    def __call__(self, task: Any) -> Any:
        return self._work(task)


def _dumps(value: object) -> bytes:
    with suppress(pickle.PicklingError, TypeError):  # a function's globals may hold a lock, say
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _start_method() -> str:
    """Linux forks unless the program has chosen otherwise: MXNet's scripts count on that.

    Python's default is no sign of a choice, since making a lock sets it, as tqdm does.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    if method is None or method == multiprocessing.get_all_start_methods()[0]:
        return "fork" if sys.platform == "linux" else "spawn"
    return method


def _start_processes(work: Work, count: int, cleanup: ExitStack) -> list[Work]:
    method = _start_method()
    context, sent = (
        multiprocessing.get_context(method),
        work if method == "fork" else _Pickled(work),
    )
    return [_start_process(context, sent, cleanup) for _ in range(count)]


def _start_process(context: Any, work: Work, cleanup: ExitStack) -> Work:
    """A function that has `work` done by a new process, which lives until `cleanup` closes."""
    channel, childs_end = socket.socketpair()
    _parents_ends.add(cleanup.enter_context(channel))
    process = context.Process(target=_serve, args=(work, childs_end), daemon=True)
    with childs_end:
        process.start()
    cleanup.callback(_stop, process, os.getpid())
    unwanted = threading.Event()
    cleanup.callback(unwanted.set)

    def delegate(task: Any) -> Any:
        try:
            _send(channel, pickle.dumps(task))
            reply = _receive(channel)
        except (OSError, EOFError):
            if unwanted.is_set():  # `_stop` is joining it, and would miss the exit if we took it
                return None
            process.join(5)
            raise WorkerError(_obituary(process.pid, process.exitcode)) from None
        value, error, trace = pickle.loads(reply)
        if error is not None:
            raise error from WorkerError(f"in worker process {process.pid}:\n{trace}")
        return value

    return delegate


def _stop(process: Any, parent: int) -> None:
    if os.getpid() == parent:  # a forked process may collect its copy of an iterator
        process.kill()
        process.join()


def _obituary(pid: int, code: int | None) -> str:
    how = f"was ended by signal {-code}" if code and code < 0 else f"exited with code {code}"
    hint = "; it may have run out of memory" if code == -9 else ""
    return f"worker process {pid} {how} before it had finished its batch{hint}"


def _close_parents_ends() -> None:
    """Once the parent alone holds its ends, the workers notice when it is gone."""
    for channel in list(_parents_ends):
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parents_ends)


# The child's side


def _serve(work: Work, channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["MINIGLUON_NUM_THREADS"] = "1"  # the other cores have workers of their own
    with suppress(OSError, EOFError), modes(recording=False, training=False), CPU:
        while True:
            _send(channel, _reply(work, pickle.loads(_receive(channel))))


def _reply(work: Work, task: Any) -> bytes:
    dumps = _dumps if isinstance(work, _Pickled) else functools.partial(pickle.dumps, protocol=5)
    try:
        return dumps((work(task), None, None))
    except Exception as error:
        trace = traceback.format_exc()
        with suppress(Exception):  # not every exception survives the journey
            reply = dumps((None, error, trace))
            pickle.loads(reply)
            return reply
        return pickle.dumps((None, WorkerError(f"{type(error).__name__}: {error}"), trace))


# Messages. `multiprocessing.Pipe` reads a large one in small pieces and queues for the GIL after
# each, which starves a worker while the consumer is busy.


def _send(channel: socket.socket, message: bytes) -> None:
    channel.settimeout(None)  # whatever default the program has set
    channel.sendall(_LENGTH.pack(len(message)))
    channel.sendall(message)


def _receive(channel: socket.socket) -> bytearray:
    channel.settimeout(None)
    return _read(channel, *_LENGTH.unpack(_read(channel, _LENGTH.size)))


def _read(channel: socket.socket, size: int) -> bytearray:
    message = bytearray(size)
    rest = memoryview(message)
    while rest:
        count = channel.recv_into(rest, 0, socket.MSG_WAITALL)
        if not count:
            raise EOFError
        rest = rest[count:]
    return message
