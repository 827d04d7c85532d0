"""What all GPU kernels share: how they are launched, and how a thread finds its elements.

A kernel is `void thread(int64 phase, int64 block, int64 lane, void *shared, addresses...,
numbers...)`. All threads of a block finish one phase before any starts the next, so a host can run
them one after another. Every length is one of the numbers, and so is every stride but 0 and that of
a dense axis. Kernels check no bounds: their views must come from verified types.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from minigluon.backends.cpu.kernels.builder import ADDRESS, INDEX, Builder, Number, Reg, Type
from minigluon.backends.cpu.kernels.kernel import Axis, merged
from minigluon.compiler.view import View
from minigluon.core.sizes import is_static, same
from minigluon.core.types import BOOL, UINT8, DType

LANES = 4  # the elements that a thread takes at once, where they are aligned
WIDEST_ACCESS = 16  # bytes

# For each loop, outermost first, each array's stride; None if that is one of the numbers.
Loops: TypeAlias = tuple[tuple[int | None, ...], ...]


class Code(NamedTuple):
    """A generated kernel, its number of phases, and the bytes that a block's threads share."""

    builder: Builder
    phases: int = 1
    shared: int = 0


class Kernel(Protocol):
    """A kernel's description. Equal ones share their code."""

    def generate(self) -> Code: ...

    def __hash__(self) -> int: ...


class Variant(NamedTuple):
    kernel: Kernel
    blocks: int


class Launch(NamedTuple):
    """A kernel with its numbers.

    The `wide` variant takes `LANES` elements at once. It serves if `misfit` is 0, and each address
    is a multiple of its alignment.
    """

    plain: Variant
    numbers: tuple[int, ...]
    wide: Variant | None = None
    misfit: int = 0
    alignments: tuple[int, ...] = ()

    def variant(self, addresses: Sequence[int]) -> Variant:
        if self.wide is None or self.misfit or any(map(int.__mod__, addresses, self.alignments)):
            return self.plain
        return self.wide


def axes_of(views: Sequence[View], order: Sequence[int]) -> list[Axis]:
    """Make the fewest loops over some axes of views that have one shape. There is at least one."""
    axes = (Axis(views[0].shape[n], tuple(view.strides[n] for view in views)) for n in order)
    return merged(axes) or [Axis(1, (0,) * len(views))]


def describe(axes: Sequence[Axis], dtypes: Sequence[DType]) -> tuple[Loops, list[int]]:
    """Split axes into what a kernel's code depends on, and the numbers that `Walk` reads."""
    loops, numbers = [], []
    for axis in axes:
        pairs = zip(axis.strides, dtypes, strict=True)
        own = [x if same(x, 0) or same(x, dtype.itemsize) else None for x, dtype in pairs]
        loops.append(tuple(own))
        numbers += [axis.size, *(x for x, y in zip(axis.strides, own, strict=True) if y is None)]
    return tuple(loops), numbers


def count_numbers(loops: Loops) -> int:
    return sum(1 + loop.count(None) for loop in loops)


def elements(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def widened(
    launch: Launch, wide: Variant, vector: Axis, others: Sequence[Axis], dtypes: Sequence[DType]
) -> Launch:
    """Add the variant whose lanes lie along `vector`, unless it can never serve."""
    alignments = tuple(
        min(LANES * dtype.itemsize, WIDEST_ACCESS) if same(stride, dtype.itemsize) else 1
        for stride, dtype in zip(vector.strides, dtypes, strict=True)
    )
    rests = [vector.size % LANES]
    rests += [x % n for axis in others for x, n in zip(axis.strides, alignments, strict=True)]
    if any(is_static(rest) and rest for rest in rests):
        return launch
    return launch._replace(wide=wide, misfit=sum(rests), alignments=alignments)


class Thread:
    """A kernel under construction, with its parameters."""

    def __init__(self, arrays: int, numbers: int) -> None:
        kinds = INDEX, INDEX, INDEX, ADDRESS, *[ADDRESS] * arrays, *[INDEX] * numbers
        self.code = Builder("thread", *kinds)
        self.phase, self.block, self.lane, self.shared, *rest = self.code.parameters
        self.addresses, self.numbers = rest[:arrays], iter(rest[arrays:])


class Walk:
    """Loops, with the lengths and strides that it takes from a kernel's numbers."""

    def __init__(self, loops: Loops, numbers: Iterator[Reg]) -> None:
        self._axes: list[tuple[Reg, list[Number]]] = [
            (next(numbers), [next(numbers) if stride is None else stride for stride in loop])
            for loop in loops
        ]
        self.steps = self._axes[-1][1]  # from one lane to the next
        self.size: Reg = math.prod([size for size, _ in self._axes[1:]], start=self._axes[0][0])

    def locate(self, addresses: Sequence[Reg], position: Reg) -> list[Reg]:
        """Return the addresses at a row-major position."""
        result = list(addresses)
        for number, (size, strides) in reversed([*enumerate(self._axes)]):
            position, index = divmod(position, size) if number else (position, position)
            for array, stride in enumerate(strides):
                if not _is(stride, 0):
                    result[array] = result[array].plus(index * stride)
        return result


def _is(number: Number, value: int) -> bool:
    return isinstance(number, int) and number == value


def _alignment(kind: Type) -> str:
    """A false claim is a fault on a GPU, and `align 1` would be a load for each byte."""
    return f"align {min(kind.lanes * kind.dtype.itemsize, WIDEST_ACCESS)}"


def load(at: Reg, dtype: DType, lanes: int = 1, step: Number = 0) -> Reg:
    """Load a vector whose lanes lie `step` apart."""
    if dtype == BOOL:  # a byte in memory, a bit in a register
        return load(at, UINT8, lanes, step).to(BOOL)
    kind = Type(dtype, lanes)
    if lanes == 1 or _is(step, dtype.itemsize):
        return at.code.emit(kind, f"load {kind}, {at}, {_alignment(kind)}")
    if _is(step, 0):
        return load(at, dtype).shuffle([0] * lanes)
    parts = [load(at.plus(lane * step), dtype) for lane in range(lanes)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [first.interleave(second, range(2 * first.lanes)) for first, second in pairs]
    return parts[0]


def store(at: Reg, vector: Reg, step: Number = 0) -> None:
    vector = vector.to(UINT8) if vector.dtype == BOOL else vector
    if vector.lanes == 1 or _is(step, vector.dtype.itemsize):
        at.code.do(f"store {vector}, {at}, {_alignment(vector.type)}")
        return
    for lane in range(vector.lanes):
        store(at.plus(lane * step), vector.shuffle([lane]))
