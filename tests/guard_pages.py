"""Running kernels with each buffer against a page that ends the process if it is touched."""

import ctypes
import mmap
import os
import sys
from collections import namedtuple
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, SCRATCH_BYTES, Call
from minigluon.backends.cpu.runtime.allocator import scratch
from minigluon.backends.cpu.runtime.program import Binding, Layout, Program
from minigluon.backends.cpu.runtime.table import FilledTable, Table
from minigluon.compiler.control import ZERO


def guarded(size, at_end):
    """Zeros that end, or start, at a guard page, and their address."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + inner):
        span = ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE)
        if os.name == "nt":  # where 1 is PAGE_NOACCESS
            assert ctypes.windll.kernel32.VirtualProtect(*span, 1, ctypes.byref(ctypes.c_ulong()))
        else:
            assert not ctypes.CDLL(None).mprotect(*span, 0)
    return memory, start + (inner - size) * at_end


# A program's layout, and that of a second table for its steps, in which each buffer lies alone.
Guarded = namedtuple("Guarded", [*Layout._fields, "own_table", "sizes"])


def run_guarded(table, sizes, sources):
    """Buffers hold zeros unless `sources` has their address. Arena slots are buffers too."""
    for at_end in (False, True) if sys.platform != "win32" else ():
        own = guarded(CACHE_LINE + SCRATCH_BYTES, at_end)
        blocks = {buffer: guarded(size, at_end) for buffer, size in sizes.items()}
        for buffer in blocks.keys() & sources:
            ctypes.memmove(blocks[buffer][1], sources[buffer], sizes[buffer])
        addresses = [0 if buffer is ZERO else address for buffer, (_, address) in blocks.items()]
        with mock.patch.object(scratch, "address", own[1]):
            table((ctypes.c_int64 * len(blocks))(*addresses))


@contextmanager
def guard_pages():
    """Programs built in here first run between guard pages, on copies of their real inputs."""
    init, run = Program.__init__, Binding.run

    def building(self, *arguments, **options):
        init(self, *arguments, **options)
        sizes = {view.buffer: view.buffer.size for step in self.steps for view in step.views}
        numbers = {buffer: number for number, buffer in enumerate(sizes)}
        # Without work, no call goes to other threads, whose scratch memory is not guarded.
        steps = [replace(step, work=0) if isinstance(step, Call) else step for step in self.steps]
        table = self.own_table = Table(steps, lambda view: (numbers[view.buffer], view.offset))
        self.layout = Guarded(*self.layout, table.contents, sizes)

    def running(self, first, last):
        program, layout = self.program, self.layout
        if isinstance(layout, Guarded):
            pairs = zip([*self.created, *first], layout.input_offsets, strict=False)
            given = [x.ctypes.data - offset for x, offset in pairs]
            addresses = [*given, *last[len(given) : len(program.inputs)]]
            sources = dict(zip([view.buffer for view in program.inputs], addresses, strict=True))
            table = FilledTable(program.own_table, layout.own_table)
            run_guarded(table, layout.sizes, sources)
        return run(self, first, last)

    with (
        mock.patch.object(Program, "__init__", building),
        mock.patch.object(Binding, "run", running),
    ):
        yield
