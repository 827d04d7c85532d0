"""Running kernels with each buffer against a page that ends the process if it is touched."""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, SCRATCH_BYTES, Call
from minigluon.backends.cpu.runtime.allocator import scratch
from minigluon.backends.cpu.runtime.control import ZERO
from minigluon.backends.cpu.runtime.program import Program
from minigluon.backends.cpu.runtime.table import Table


def guarded(size, at_end):
    """Zeros that end, or start, at a guard page, and their address."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + inner):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0)
    return memory, start + (inner - size) * at_end


def run_guarded(steps, sources):
    """Each buffer lies alone, arena slots too. It holds zeros unless `sources` has its address."""
    buffers = dict.fromkeys(view.buffer for step in steps for view in step.views)
    numbers = {buffer: number for number, buffer in enumerate(buffers)}
    # Without work, no call goes to other threads, whose scratch memory is not guarded.
    steps = [replace(step, work=0) if isinstance(step, Call) else step for step in steps]
    table = Table(steps, lambda view: (numbers[view.buffer], view.offset))
    for at_end in (False, True) if sys.platform != "win32" else ():
        own = guarded(CACHE_LINE + SCRATCH_BYTES, at_end)
        blocks = {buffer: guarded(buffer.size, at_end) for buffer in buffers}
        for buffer in blocks.keys() & sources:
            ctypes.memmove(blocks[buffer][1], sources[buffer], buffer.size)
        addresses = [0 if buffer is ZERO else address for buffer, (_, address) in blocks.items()]
        with mock.patch.object(scratch, "address", own[1]):
            table((ctypes.c_int64 * len(blocks))(*addresses))


@contextmanager
def guard_pages():
    """Programs built in here first run between guard pages, on copies of their real inputs."""
    init, run, inputs_of = Program.__init__, Program.run, {}

    def building(self, graph, inputs, *others, **options):
        init(self, graph, inputs, *others, **options)
        inputs_of[self] = inputs

    def running(self, first, bound):
        if (views := inputs_of.get(self)) is not None:
            given = [x.ctypes.data - view.offset for x, view in zip(first, views, strict=False)]
            addresses = [*given, *bound[len(given) : len(views)]]
            buffers = [view.buffer for view in views]
            run_guarded(self.steps, dict(zip(buffers, addresses, strict=True)))
        return run(self, first, bound)

    with mock.patch.multiple(Program, __init__=building, run=running):
        yield
