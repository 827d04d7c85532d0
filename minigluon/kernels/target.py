"""What the kernel generators need to know about a CPU."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace

from minigluon.core.errors import check_choice
from minigluon.core.types import INT8, INT16, INT32, UINT8, DType
from minigluon.kernels.code import Reg


@dataclass(frozen=True)
class Dot:
    """An exact multiply-add of small integers, of which each 32-bit lane holds a group.

    Without VNNI, the integers are widened to int16: the instruction for 8-bit pairs saturates.
    """

    data: DType
    weight: DType
    intrinsic: str = ""  # LLVM's name for the instruction; without one it is spelled out

    @property
    def group(self) -> int:
        return 4 // self.data.itemsize

    @property
    def accumulates(self) -> bool:
        """Whether the addition is part of the instruction."""
        return bool(self.intrinsic) and self.group == 4

    def emit(self, data: Reg, weights: Reg, sums: Reg) -> Reg:
        """`sums` plus each lane's dot product. All three are vectors of int32."""
        if self.accumulates:
            return sums.code.call(self.intrinsic, sums.type, sums, data, weights)
        data, weights = data.bits_as(self.data), weights.bits_as(self.weight)
        if self.intrinsic:
            dots = sums.code.call(self.intrinsic, sums.type, data, weights)
        else:
            products = data.to(INT32) * weights.to(INT32)
            members = (range(first, products.lanes, self.group) for first in range(self.group))
            dots = functools.reduce(Reg.__add__, map(products.shuffle, members))
        result: Reg = sums + dots
        return result


@dataclass(frozen=True)
class Target:
    """A vector unit, and the tile of sums that fits in its registers without spilling."""

    name: str
    lanes: int  # of 32 bits in a vector
    tile_rows: int
    tile_vectors: int
    dot: Dot
    features: tuple[str, ...] = ()
    bfloat16: Dot | None = None

    def panel_width(self, columns: int) -> int:
        """The columns of a tile."""
        return self.lanes * min(self.tile_vectors, max(1, -(-columns // self.lanes)))

    def most_rows(self, width: int) -> int:
        """The rows of a tile. Each needs an address register, of which x86 can spare eight."""
        return min(8, self.tile_rows * self.tile_vectors * self.lanes // width)

    def emulated(self) -> Target:
        """The same geometry in code that any CPU can run."""
        return replace(self, dot=replace(self.dot, intrinsic=""), features=())


_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl", "avx512dq")

# fmt: off
TARGETS = {target.name: target for target in (  # the best first
    Target("avx512-vnni", 16, 6, 4, Dot(UINT8, INT8,  "llvm.x86.avx512.vpdpbusd.512"), (*_AVX512, "avx512vnni")),
    Target("avx512",      16, 6, 4, Dot(INT16, INT16, "llvm.x86.avx512.pmaddw.d.512"), _AVX512),
    Target("avx2-vnni",    8, 6, 2, Dot(UINT8, INT8,  "llvm.x86.avx512.vpdpbusd.256"), (*_AVX2, "avxvnni")),
    Target("avx2",         8, 6, 2, Dot(INT16, INT16, "llvm.x86.avx2.pmadd.wd"),       _AVX2),
    Target("portable",     4, 4, 2, Dot(INT16, INT16)),
)}
# fmt: on


@functools.cache
def _for_this_cpu(name: str) -> Target:
    from minigluon.kernels.jit import host_features  # noqa: PLC0415 (loads LLVM)

    runnable = [target for target in TARGETS.values() if host_features() >= set(target.features)]
    if not name:
        return runnable[0]
    check_choice("MINIGLUON_TARGET", name, *TARGETS)
    return TARGETS[name] if TARGETS[name] in runnable else TARGETS[name].emulated()


def current_target() -> Target:
    """The best target for this CPU, or the one that MINIGLUON_TARGET names, emulated if need be."""
    return _for_this_cpu(os.environ.get("MINIGLUON_TARGET", ""))
