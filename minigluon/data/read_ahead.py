"""Decoding a batch's images on other threads, while this one transforms the earlier ones.

Datasets still fetch every sample themselves. `imdecode` just finds the pixels of equal bytes ready.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from minigluon.core.state import modes
from minigluon.core.thread_count import thread_count
from minigluon.formats import images

_LARGE = 1 << 13  # bytes of a file; a smaller one is decoded in the time that a handover takes
_MOST_THREADS = 4


def decoded_ahead(
    encoded: Callable[[int], images.Encoded | None], indices: Sequence[int]
) -> Generator[int]:
    """Yield each index once its image is ready. Errors are left for the dataset to raise."""
    threads, first = min(thread_count(), _MOST_THREADS), None
    with suppress(Exception):
        first = encoded(indices[0]) if threads > 1 and len(indices) > 1 else None
    if first is None or len(first[0]) < _LARGE:
        yield from indices
        return

    def decode(index: int) -> images.Decoded | None:
        with suppress(Exception):
            return (found := encoded(index)) and (found, images.decode(*found))
        return None

    with ThreadPoolExecutor(threads - 1) as pool, modes(cores_are_busy=threads < _MOST_THREADS):
        jobs: deque[Future[images.Decoded | None]] = deque()
        indices = list(indices)
        for number, index in enumerate(indices):
            due = indices[number + len(jobs) : number + 3 * threads]
            jobs += [pool.submit(decode, each) for each in due]
            for later in reversed(range(len(jobs))):  # lend a hand, rather than wait
                if not jobs[0].done() and jobs[later].cancel():
                    jobs[later] = Future()
                    jobs[later].set_result(decode(indices[number + later]))
            with images.at_hand(jobs.popleft().result()):
                yield index
