"""ResNet-18's 3×3 layers as a share of the multiply-add peak, measured in turns in the same run.

Each layer is timed as a user calls it: hybridized, at batch 1, from NCHW input, with its Python
overhead and the copy into a padded buffer. The peak is that of a loop of independent multiply-adds
on the same threads; Winograd's method does fewer than are counted, and so can pass it.
Times are the best of many, since noise only ever adds.
"""

import argparse
import ctypes
import functools
import os
import platform
import time
from dataclasses import dataclass

import minigluon as mx
from minigluon.backends.cpu.kernels.builder import Type, Variable
from minigluon.backends.cpu.kernels.kernel import Call, open_kernel
from minigluon.backends.cpu.kernels.target import Target, current_target
from minigluon.backends.cpu.runtime import jit
from minigluon.backends.cpu.runtime.table import FilledTable, Table
from minigluon.compiler.view import View
from minigluon.core.thread_count import thread_count
from minigluon.core.types import FLOAT32, ArrayType

# input channels, output channels, input side, stride, and how often ResNet-18 has the layer
LAYERS = [
    (64, 64, 56, 1, 4),
    (64, 128, 56, 2, 1),
    (128, 128, 28, 1, 3),
    (128, 256, 28, 2, 1),
    (256, 256, 14, 1, 3),
    (256, 512, 14, 2, 1),
    (512, 512, 7, 1, 3),
]


@dataclass(frozen=True)
class PeakKernel:
    """Multiply-adds on as many registers as a tile has, with no loads or stores between."""

    target: Target
    steps: int = 20_000

    @property
    def chains(self):
        return self.target.tile_rows * self.target.tile_vectors

    def generate(self):
        code, tasks, (memory,), _ = open_kernel(self, arrays=1, sizes=0)
        vector = Type(FLOAT32, self.target.lanes)
        for _ in tasks:
            factor = memory.load(vector)
            sums = [Variable(memory.plus(4 * i).load(vector)) for i in range(self.chains)]
            for _ in code.loop(0, self.steps):
                for total in sums:
                    total.set(factor.multiply_add(factor, total.get()))
            for index, total in enumerate(sums):
                memory.plus(4 * index).store(total.get())
        return code


def peak_workload():
    """A function to time, and its floating-point operations."""
    kernel, tasks = PeakKernel(current_target()), 16 * thread_count()
    memory = mx.np.zeros(256).asnumpy()
    call = Call(kernel, [View.allocate(ArrayType(memory.shape, FLOAT32))], (), tasks, work=10**9)
    rows = Table([call], lambda view: (0, 0))
    table = FilledTable(rows, rows.contents)
    buffers = ctypes.pointer(memory.ctypes.data_as(ctypes.c_void_p))  # keeps `memory` alive
    return lambda: table(buffers), 2 * tasks * kernel.steps * kernel.chains * kernel.target.lanes


def layer_workload(inputs, outputs, side, stride, batch):
    layer = mx.nn.Conv2D(outputs, 3, stride, 1, use_bias=False, in_channels=inputs)
    layer.initialize()
    layer.hybridize()
    x = mx.np.random.uniform(size=(batch, inputs, side, side))
    return functools.partial(layer, x), 2 * 9 * inputs * layer(x).size


def best_time(function, repeats=20):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    os.environ["MINIGLUON_NUM_THREADS"] = str(arguments.threads)

    workloads = [peak_workload(), *(layer_workload(*row[:4], arguments.batch) for row in LAYERS)]
    rounds = [[best_time(run) for run, _ in workloads] for _ in range(arguments.rounds)]
    peak_time, *times = map(min, zip(*rounds, strict=True))
    peak, *counts = (count / 1e9 for _, count in workloads)
    peak /= peak_time

    print(f"{platform.machine()} {jit.host_cpu()}, target {current_target().name}, ", end="")
    print(f"threads {arguments.threads}, batch {arguments.batch}: peak {peak:.1f} GFLOP/s")
    print(f"{'layer':<28}{'ms':>8}{'GFLOP/s':>10}{'of peak':>10}")
    rows = [
        (f"{i} -> {o}, {side}x{side}, stride {stride}", count, seconds)
        for (i, o, side, stride, _), count, seconds in zip(LAYERS, counts, times, strict=True)
    ]
    totals = [sum(x * row[4] for x, row in zip(xs, LAYERS, strict=True)) for xs in (counts, times)]
    for name, count, seconds in [*rows, ("all 16 layers", *totals)]:
        speed = count / seconds
        print(f"{name:<28}{seconds * 1e3:>8.2f}{speed:>10.1f}{speed / peak:>10.0%}")


if __name__ == "__main__":
    main()
