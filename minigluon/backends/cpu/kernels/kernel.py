"""What all kernels share: how they are called, and how they walk strided arrays.

A kernel is `void kernel(int64 *arguments, void **buffers, int64 begin, int64 end, void *scratch)`.
It does tasks `begin` to `end`, which are independent of each other. `arguments` holds a buffer's
number and an offset for each array, then the sizes that are left open so that other batch sizes
reuse the code. `scratch` is memory of the calling thread's own.
Kernels check no bounds: their views must come from verified types.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from minigluon.backends.cpu.kernels.builder import (
    ADDRESS,
    INDEX,
    Builder,
    Number,
    Reg,
    Type,
    Variable,
)
from minigluon.compiler.view import View
from minigluon.core.types import FLOAT32, INT16, UINT8, ArrayType

OPEN = 0  # the size of an axis that the kernel learns when it runs
SCRATCH_BYTES = 1 << 21
CACHE_LINE = 64

# The non-finite flag: a byte that Winograd kernels set so that the direct fallback runs.
NON_FINITE = View.allocate(ArrayType((), UINT8))


class Kernel(Protocol):
    """A kernel's description, all of which is in its `repr`. Equal ones share their code."""

    def generate(self) -> Builder: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments."""

    kernel: Kernel
    views: Sequence[View]
    sizes: Sequence[int]
    tasks: int
    work: int  # roughly in CPU cycles; decides how many threads are worth their wake-up


def open_kernel(arrays: int, sizes: int) -> tuple[Builder, Iterable[Reg], list[Reg], list[Reg]]:
    """Start a kernel. Returns its builder, its loop over tasks, its addresses and its sizes."""
    code = Builder("kernel", ADDRESS, ADDRESS, INDEX, INDEX, ADDRESS)
    arguments, buffers, begin, end, _ = code.parameters
    addresses = [
        buffers.plus(arguments.word(2 * index) * 8)
        .load(ADDRESS)
        .plus(arguments.word(2 * index + 1))
        for index in range(arrays)
    ]
    numbers = [arguments.word(2 * arrays + index) for index in range(sizes)]
    return code, code.loop(begin, end), addresses, numbers


def scratch_of(code: Builder) -> Reg:
    return code.parameters[-1].plus(CACHE_LINE)


def memo_of(code: Builder) -> Reg:
    """The address of a tag for what scratch holds. It is 0 when a thread starts on a call."""
    return code.parameters[-1]


class FiniteCheck:
    """Detects NaN and infinity among many vectors: times zero, they give NaN."""

    def __init__(self, code: Builder) -> None:
        self._zeros = Variable(code.constant(Type(FLOAT32, 16), 0))

    def add(self, vector: Reg) -> None:
        for first in range(0, vector.lanes, 16):
            part = vector.shuffle([min(first + lane, vector.lanes - 1) for lane in range(16)])
            self._zeros.set(part.multiply_add(0, self._zeros.get()))

    def report(self, flag: Reg) -> None:
        flags = self._zeros.get().differs(0).reinterpreted(Type(INT16))
        with flag.code.when(flags.differs(0)):
            flag.store(flag.code.constant(Type(UINT8), 1))


class Axis(NamedTuple):
    """One loop: its length, and the bytes that a step moves in each array."""

    size: int
    strides: tuple[int, ...]

    def advance(self, addresses: Sequence[Reg], steps: Number) -> list[Reg]:
        pairs = zip(addresses, self.strides, strict=True)
        return [address.plus(steps * stride) if stride else address for address, stride in pairs]

    def opened(self) -> Axis:
        return Axis(OPEN, self.strides)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Coalesce axes into the fewest loops that visit the same elements in the same order."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            result[-1] = Axis(result[-1].size * axis.size, axis.strides)
        else:
            result.append(axis)
    return result


def flattened(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Axes for `locate`, which needs no size for the outermost."""
    return (axes[0].opened(), *axes[1:]) if axes else ()


def locate(addresses: Sequence[Reg], position: Reg, axes: Sequence[Axis]) -> list[Reg]:
    """The addresses at a row-major position among `axes`."""
    result = list(addresses)
    for axis in reversed(axes):
        position, steps = divmod(position, axis.size) if axis.size != OPEN else (position, position)
        result = axis.advance(result, steps)
    return result


def share(part: Reg, parts: Number, total: Number) -> tuple[Reg, Reg]:
    """The range of `part` when `total` is split into nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts


def strips(code: Builder, size: int, width: int) -> Iterator[tuple[Number, int]]:
    """Yield the start and lanes of whole strips, then of the tail, so that none needs a mask."""
    whole, rest = divmod(size, width)
    for strip in code.repeat(whole):
        yield strip * width, width
    if rest:
        yield whole * width, rest
