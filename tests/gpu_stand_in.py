"""A stand-in for `nvidia.Card` that runs kernels on the host, and refuses what a card would.

Each allocation ends at a guard page. Its address is one that the host cannot read, and it starts
out as NaN. A misaligned access raises, and so does an allocation or a wait during a capture.
"""

import bisect
import ctypes
import functools
import re
import threading

import ml_dtypes
import numpy as onp

from minigluon.backends.cpu.runtime import jit
from minigluon.backends.cuda.nvidia import THREADS, Plan
from minigluon.core.errors import OutOfMemoryError
from minigluon.ops import convolution

from guard_pages import guarded

FAR = 1 << 55  # added to every address
ACCESS = re.compile(r"^.*\b(?:load|store|atomicrmw) .*?ptr (%\w+).*, align (?!1$)(\d+)$", re.M)
WORKSPACE = 100


class Refused(AssertionError):
    """A card would fail here, or do something undefined."""


def on_host(source):
    """Write `kernel(words, faults, blocks, shared)`, which takes odd blocks' threads backwards."""
    code, parameters = source.code, source.code.builder.parameters[4:]
    thread = ACCESS.sub(r"call void @check(ptr \1, i64 \2, ptr %faults)\n\g<0>", str(code.builder))
    thread = re.sub(r"(\b(?:load|store) .*align) \d+", r"\1 1", thread)  # or the host would fault
    loads = (
        f"%at{n} = getelementptr i64, ptr %words, i64 {n}\n{x.name} = load {x.type}, ptr %at{n}"
        for n, x in enumerate(parameters)
    )
    thread = thread.replace("define void @thread(", "define internal void @thread(ptr %faults, ")
    return f"""{thread}
        define internal void @check(ptr %at, i64 %alignment, ptr %faults) alwaysinline {{
          %address = ptrtoint ptr %at to i64
          %rest = urem i64 %address, %alignment
          %before = load i64, ptr %faults
          %after = or i64 %before, %rest
          store i64 %after, ptr %faults
          ret void
        }}
        define void @kernel(ptr %words, ptr %faults, i64 %blocks, ptr %shared) {{
        start:
          {chr(10).join(loads)}
          %turns = mul i64 %blocks, {code.phases * THREADS}
          br label %again
        again:
          %turn = phi i64 [0, %start], [%next, %again]
          %round = udiv i64 %turn, {THREADS}
          %block = udiv i64 %round, {code.phases}
          %phase = urem i64 %round, {code.phases}
          %odd = and i64 %block, 1
          %flip = mul i64 %odd, {THREADS - 1}
          %place = urem i64 %turn, {THREADS}
          %lane = xor i64 %place, %flip
          call void @thread(ptr %faults, i64 %phase, i64 %block, i64 %lane, ptr %shared,
                            {source.parameters})
          %next = add i64 %turn, 1
          %more = icmp ult i64 %next, %turns
          br i1 %more, label %again, label %done
        done:
          ret void
        }}"""


def in_context(method):
    @functools.wraps(method)
    def checked(self, *arguments):
        if self._owner != threading.get_ident():
            raise Refused(f"{method.__name__} is outside `with card`")
        return method(self, *arguments)

    return checked


def outside_capture(method):
    @functools.wraps(method)
    def checked(self, *arguments):
        if self._captured is not None:
            raise Refused(f"{method.__name__} during a capture")
        return method(self, *arguments)

    return in_context(checked)


class StandIn:
    """`capacity` is in bytes. `log` names what was enqueued; `sources` are the new kernels."""

    @staticmethod
    def count():
        return 2

    def __init__(self, number):
        self.name, self.capacity, self.log, self.sources = "a stand-in", 1 << 33, [], []
        self._blocks, self._starts, self._used = {}, [], 0
        self._lock, self._owners, self._owner, self._captured = threading.RLock(), [], None, None

    def __enter__(self):
        self._lock.acquire()
        self._owners.append(self._owner)
        self._owner = threading.get_ident()

    def __exit__(self, *error):
        self._owner = self._owners.pop()
        self._lock.release()

    def _real(self, address, size):
        """The host's address of a range, which must lie in one of this card's allocations."""
        start = self._starts[bisect.bisect(self._starts, address) - 1]
        if not start <= address <= address + size <= start + self._blocks[start][1]:
            raise Refused(f"{size} bytes at {address:#x} are in no allocation")
        return address - FAR

    def _array(self, address, shape, strides, dtype):
        if address % dtype.itemsize:
            raise Refused("a misaligned array")
        strides = [stride * dtype.itemsize for stride in strides]
        size = dtype.itemsize + sum((n - 1) * x for n, x in zip(shape, strides, strict=True))
        memory = (ctypes.c_char * size).from_address(self._real(address, size))
        return onp.ndarray(shape, dtype, memory, 0, strides)

    @in_context
    def _enqueue(self, name, run):
        if self._captured is None:
            self.log.append(name)
            run()
        else:
            self._captured.append(run)

    @outside_capture
    def allocate(self, size):
        if self._used + size > self.capacity:
            raise OutOfMemoryError("the stand-in is full")
        memory, real = guarded(size, at_end=True)
        ctypes.memset(real, 0xFF, size)
        self._blocks[real + FAR], self._used = (memory, size), self._used + size
        bisect.insort(self._starts, real + FAR)
        return real + FAR

    @outside_capture
    def free(self, address):
        self._used -= self._blocks.pop(address)[1]
        del self._starts[bisect.bisect_left(self._starts, address)]

    @outside_capture
    def upload(self, address, values):
        assert values.flags.c_contiguous
        self.log.append("upload")
        ctypes.memmove(self._real(address, values.nbytes), values.ctypes.data, values.nbytes)

    @outside_capture
    def download(self, address, into):
        self.log.append("download")
        ctypes.memmove(into.ctypes.data, self._real(address, into.nbytes), into.nbytes)

    @outside_capture
    def wait(self):
        self.log.append("wait")

    def copy(self, destination, source, size):
        if abs(destination - source) < size:
            raise Refused("a copy between ranges that overlap")
        ends = self._real(destination, size), self._real(source, size)
        self._enqueue("copy", lambda: ctypes.memmove(*ends, size))

    def fill(self, address, word, count):
        words = self._array(address, [count], [1], onp.dtype("uint32"))
        self._enqueue("fill", lambda: words.fill(word))

    @outside_capture
    def load(self, source):
        self.sources.append(source)
        function = jit.Function(lambda: on_host(source), "kernel")
        types = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
        shared = guarded(max(source.code.shared, 1), at_end=True)
        return source, function, ctypes.CFUNCTYPE(None, *types)(function.address), shared

    def launch(self, function, blocks, addresses, numbers):
        source, _, call, (_, shared) = function
        kinds = [x.type.element for x in source.code.builder.parameters[4:]]
        if kinds != ["ptr"] * len(addresses) + ["i64"] * len(numbers) or not 0 < blocks < 2**31:
            raise Refused(f"a launch of {blocks} blocks does not fit its kernel")

        def run():
            words = onp.array([*(self._real(x, 0) for x in addresses), *numbers], "int64")
            faults = ctypes.c_int64()
            ctypes.memset(shared, 0xFF, source.code.shared)
            call(words.ctypes.data, ctypes.byref(faults), blocks, shared)
            if faults.value:
                raise Refused("a misaligned access")

        return lambda: self._enqueue("kernel", run)

    @outside_capture
    def capture(self, work):
        self._captured = captured = []
        try:
            for each in work:
                each()
        finally:
            self._captured = None
        return lambda kept=work: self._enqueue("graph", lambda: [run() for run in captured])

    @outside_capture
    def matmul(self, spec, addresses):
        sums = onp.promote_types(spec.dtype, "float32")
        shapes = (spec.rows, spec.depth), (spec.depth, spec.columns), (spec.rows, spec.columns)
        kind = onp.dtype(ml_dtypes.bfloat16) if spec.dtype == "uint16" else spec.dtype

        def matrices(address, shape, matrix, dtype):
            if matrix.leading < shape[not matrix.is_column_major]:
                raise Refused(f"{matrix} is too tight for {shape}")
            steps = (matrix.leading, 1)[:: -1 if matrix.is_column_major else 1]
            return self._array(address, (spec.batch, *shape), (matrix.batch_stride, *steps), dtype)

        def run():
            a, b, y = map(matrices, addresses, shapes, spec.matrices, (kind, kind, sums))
            with onp.errstate(all="ignore"):
                y[...] = a.astype(sums) @ b.astype(sums)

        assert not spec.matrices[2].is_column_major
        name = f"matmul of {'tf32' if spec.tf32 else kind}"
        return lambda: self._enqueue(name, run)

    @outside_capture
    def plan(self, spec, alignment):
        assert len(spec.stride) in (2, 3) and spec.dtype in ("float16", "float32")
        return Plan((spec, alignment), WORKSPACE)

    @outside_capture
    def convolution(self, plan, addresses, workspace):
        spec, alignment = plan.descriptor
        if any(address % alignment for address in addresses):
            raise Refused("an array is less aligned than its plan says")

        def tensor(address, shape):
            last = (shape[0], *shape[2:], shape[1])
            strides = [int(onp.prod(last[n + 1 :])) for n in range(len(last))]
            return onp.moveaxis(self._array(address, last, strides, spec.dtype), -1, 1)

        def run():
            self._real(workspace, WORKSPACE)
            arrays = dict(zip("xwy", map(tensor, addresses, spec.shapes), strict=True))
            x, w, y = (array.astype("float32") for array in arrays.values())
            attrs = {"kernel": w.shape[2:], "num_group": x.shape[1] // w.shape[1]}
            attrs |= {"stride": spec.stride, "pad": spec.pad, "dilate": spec.dilate}
            with onp.errstate(all="ignore"):
                arrays[spec.result][...] = {
                    "y": lambda: convolution.convolve(x, w, **attrs),
                    "x": lambda: convolution._data_gradient(y, w, x.shape, **attrs),
                    "w": lambda: convolution._weight_gradient(y, x, **attrs),
                }[spec.result]()

        return lambda: self._enqueue("convolution", run)
