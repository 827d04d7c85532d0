"""What all kernels share: how they are called, and how they walk strided arrays.

A kernel is `void kernel(int64 *arguments, void **buffers, int64 begin, int64 end, void *scratch)`.
It does tasks `begin` to `end`, which are independent of each other. `arguments` holds a buffer's
number and an offset for each array, then the call's `sizes`, then the symbolic sizes in the
kernel's description. `scratch` is memory of the calling thread's own.
Kernels check no bounds but those of index arrays: their views must come from verified types.
"""

from __future__ import annotations

import functools
import math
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
from minigluon.core.expressions import Expr, symbol
from minigluon.core.sizes import map_sizes, same, size_of
from minigluon.core.types import FLOAT32, INT16, INT64, UINT8, ArrayType

OPEN = 0  # the size of an axis that is divided among tasks, or that the kernel never needs
SCRATCH_BYTES = 1 << 21
CACHE_LINE = 64

# What kernels tell their caller. The first byte is the repeat flag, which has the call repeated by
# a more careful method. The second flags a bad index; the other words describe it.
STATUS = View.allocate(ArrayType((4,), INT64))
REPEAT_FLAG = View(STATUS.buffer, 0, (), (), UINT8)


class Kernel(Protocol):
    """A kernel's description, all of which is in its `repr`. Equal ones share their code."""

    def generate(self) -> Builder | str: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments."""

    kernel: Kernel
    views: Sequence[View]
    sizes: Sequence[int]
    tasks: int
    work: int  # roughly in CPU cycles; decides how many threads are worth their wake-up
    is_elementwise: bool = False


@functools.cache
def _argument(number: int) -> Expr:
    """The symbol for one of a kernel's symbolic sizes. Its sample only has to be large."""
    return symbol(f"size{number}", 1 << 20, -math.inf)


def lifted(kernel: Kernel) -> tuple[Kernel, list[int]]:
    """Lift the symbolic sizes out of a description, so that it is the same in every graph.

    Each becomes an `Expr` for an argument. Return the description, and the arguments.
    """
    numbers: dict[Expr, int] = {}
    general = map_sizes(lambda size: _argument(numbers.setdefault(size.expr, len(numbers))), kernel)
    return general, [*map(size_of, numbers)]


def open_kernel(
    kernel: Kernel, arrays: int, sizes: int
) -> tuple[Builder, Iterable[Reg], list[Reg], list[Reg]]:
    """Start a kernel. Returns its builder, its loop over tasks, its addresses and its sizes."""
    code = Builder("kernel", ADDRESS, ADDRESS, INDEX, INDEX, ADDRESS)
    arguments, buffers, begin, end, _ = code.parameters
    found: list[Expr] = []
    map_sizes(found.append, kernel, Expr)
    with code.at_entry():
        for number, argument in enumerate(dict.fromkeys(found), 2 * arrays + sizes):
            code.symbols[argument.atom] = arguments.word(number)  # type: ignore[index]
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


def report_bad_index(status: Reg, index: Reg, axis: int, size: Reg) -> None:
    status.plus(1).store(status.code.constant(Type(UINT8), 1))
    for number, word in enumerate((index, status.code.index(axis), size), 1):
        status.plus(8 * number).store(word)


@dataclass(frozen=True)
class RefusalKernel:
    """Its arrays are a boolean and `REPEAT_FLAG`, which it sets unless the boolean is true."""

    def generate(self) -> Builder:
        code, _, (holds, flag), _ = open_kernel(self, 2, 0)
        with code.when(holds.load(Type(UINT8)).equals(0)):
            flag.store(code.constant(Type(UINT8), 1))
        return code


class FiniteCheck:
    """Detects NaN and infinity among many vectors: times zero, they give NaN."""

    def __init__(self, code: Builder) -> None:
        self._zeros = Variable(code.constant(Type(FLOAT32, 16), 0))

    def add(self, vector: Reg) -> None:
        for first in range(0, vector.lanes, 16):
            part = vector.shuffle([min(first + lane, vector.lanes - 1) for lane in range(16)])
            self._zeros.set(part.multiply_add(0, self._zeros.get()))

    def fail_if(self, condition: Reg) -> None:
        self._zeros.set(condition.select(math.nan, self._zeros.get()))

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
        if same(axis.size, 1):
            continue
        if result and same(
            result[-1].strides, tuple(axis.size * stride for stride in axis.strides)
        ):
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
    """Yield the start and lanes of whole strips, then of the tail, which is masked if it varies."""
    if not isinstance(size, int):
        yield from strips_between(code.index(0), code.index(size), width)
        return
    whole, rest = divmod(size, width)
    for strip in code.repeat(whole):
        yield strip * width, width
    if rest:
        yield whole * width, rest


def strips_between(start: Reg, stop: Reg, *widths: int) -> Iterator[tuple[Number, int]]:
    """Yield strips of each width in turn for as long as they fit, then a masked one of the last."""
    code = start.code
    for width in widths:
        middle = start + (stop - start) // width * width
        for position in code.loop(start, middle, width):
            yield position, width
        start = middle
    with code.when(start < stop), code.masked(stop - start):
        yield start, widths[-1]
