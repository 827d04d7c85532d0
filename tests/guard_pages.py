"""Running kernels with each buffer against a page that ends the process if it is touched."""

import ctypes
import mmap
import sys
from unittest import mock

from minigluon.compiler.memory import scratch
from minigluon.compiler.table import Table
from minigluon.kernels.kernel import CACHE_LINE, SCRATCH_BYTES


def guarded(size, at_end):
    """Zeros that end, or start, at a guard page, and their address."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + inner):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0)
    return memory, start + (inner - size) * at_end


def stays_in_bounds(calls):
    """No address depends on a value but a row's number, so zeros will do for all arrays."""
    buffers = list(dict.fromkeys(view.buffer for call in calls for view in call.views))
    table = Table(calls, lambda view: (buffers.index(view.buffer), view.offset))
    for at_end in (False, True) if sys.platform != "win32" else ():
        own = guarded(CACHE_LINE + SCRATCH_BYTES, at_end)
        blocks = [guarded(buffer.size, at_end) for buffer in buffers]
        with mock.patch.object(scratch, "address", own[1]):
            table((ctypes.c_int64 * len(blocks))(*(address for _, address in blocks)))
    return True
