"""What the kernel generators need to know about a CPU."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace
from typing import Any

from minigluon.backends.cpu.kernels.builder import Reg, Type
from minigluon.core.errors import check_choice
from minigluon.core.sizes import is_static
from minigluon.core.types import BFLOAT16_BITS, FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8, DType

WORD = 4  # bytes in a lane of an accumulator, unless it holds float64


def group_of(dtype: DType) -> int:
    """How many numbers of a dtype share a lane of a dot product."""
    return max(1, WORD // dtype.itemsize)


@dataclass(frozen=True)
class Dot:
    """A multiply-add in which each lane holds one float, or a group of smaller numbers.

    Integer sums are exact. Without an instruction for four bytes, they are widened to int16.
    x86 can also add pairs of products in int16 first, which is faster. That is exact only for
    weights in small pairs; see `ops/quantized.py`.
    """

    data: DType
    weight: DType
    intrinsic: str = ""  # LLVM's name for the instruction; without one it is emulated
    element: str = "i32"  # what LLVM calls the elements of the instruction's factors
    after_pairs: Dot | None = None  # what adds up the int16 that the instruction gives

    @property
    def group(self) -> int:
        return group_of(self.data)

    @property
    def sums(self) -> DType:
        return (
            self.data if self.data.kind == "f" else FLOAT32 if self.data == BFLOAT16_BITS else INT32
        )

    def emit(self, data: Reg, weights: Reg, sums: Reg) -> Reg:
        """`sums` plus each lane's dot product. All three are vectors of the sums' dtype."""
        if self.data.kind == "f":
            return data.multiply_add(weights, sums)
        if not self.intrinsic:
            return self._emulate(data, weights, sums)
        lanes = sums.lanes * (1 if self.element == "i32" else self.group)
        factors = [x.reinterpreted(Type(self.data, lanes, self.element)) for x in (data, weights)]
        if self.after_pairs:
            pairs = sums.code.call(self.intrinsic, Type(INT16, 2 * sums.lanes), *factors)
            return self.after_pairs.emit(pairs, pairs.like(1), sums)
        if self.data != INT16:
            return sums.code.call(self.intrinsic, sums.type, sums, *factors)
        return sums.add_in_place(sums.code.call(self.intrinsic, sums.type, *factors))

    def _emulate(self, data: Reg, weights: Reg, sums: Reg) -> Reg:
        if self.data == BFLOAT16_BITS:  # a bfloat16 is the upper half of a float32
            words = data.bits_as(INT32), weights.bits_as(INT32)
            for a, b in ([x & -0x10000 for x in words], [x << 16 for x in words]):
                sums = a.bits_as(FLOAT32).multiply_add(b.bits_as(FLOAT32), sums)
            return sums
        products = data.bits_as(self.data).to(INT32) * weights.bits_as(self.weight).to(INT32)
        members = (range(first, products.lanes, self.group) for first in range(self.group))
        return sums + functools.reduce(Reg.__add__, map(products.shuffle, members))


_FLOATS = Dot(FLOAT32, FLOAT32), Dot(FLOAT64, FLOAT64)


@dataclass(frozen=True)
class Target:
    """A vector unit, and the tile of accumulators that fits in its registers without spilling."""

    name: str
    lanes: int  # of 32 bits in a vector
    tile_rows: int
    tile_vectors: int
    dot: Dot  # for INT8
    features: tuple[str, ...] = ()
    bfloat16: Dot | None = None
    pairwise: Dot | None = None  # for INT8 weights in small pairs

    def dot_for(self, data: DType) -> Dot:
        (dot,) = (x for x in (*_FLOATS, self.dot, self.bfloat16) if x and x.data == data)
        return dot

    def for_dtype(self, dtype: DType) -> Target:
        """The target as a GEMM of this dtype sees it: float64 halves the lanes."""
        if dtype == UINT8 and self.pairwise:  # which needs one more register
            rows = self.tile_rows - (self.lanes < 16)
            return replace(self, dot=self.pairwise, tile_rows=rows, pairwise=None)
        return replace(self, lanes=self.lanes // 2) if dtype == FLOAT64 else self

    def panel_width(self, columns: int) -> int:
        """The columns of a tile."""
        if not is_static(columns):
            return self.lanes * self.tile_vectors
        return self.lanes * min(self.tile_vectors, max(1, -(-columns // self.lanes)))

    def most_rows(self, width: int) -> int:
        """The rows of a tile. Each needs an address register, of which x86 can spare eight."""
        return min(8, self.tile_rows * self.tile_vectors * self.lanes // width)

    def emulated(self) -> Target:
        """The same geometry in code that any CPU can run."""
        dots = {name: x for name, x in vars(self).items() if isinstance(x, Dot)}
        plain: dict[str, Any] = {name: replace(x, intrinsic="") for name, x in dots.items()}
        return replace(self, features=(), **plain)


_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl", "avx512dq")
_VNNI_512 = Dot(UINT8, INT8, "llvm.x86.avx512.vpdpbusd.512")
_WORDS_512 = Dot(INT16, INT16, "llvm.x86.avx512.pmaddw.d.512", "i16")
_WORDS_256 = Dot(INT16, INT16, "llvm.x86.avx2.pmadd.wd", "i16")
_PAIRS_512 = Dot(UINT8, INT8, "llvm.x86.avx512.pmaddubs.w.512", "i8", _WORDS_512)
_PAIRS_256 = Dot(UINT8, INT8, "llvm.x86.avx2.pmadd.ub.sw", "i8", _WORDS_256)
_SDOT = Dot(INT8, INT8, "llvm.aarch64.neon.sdot.v4i32.v16i8", "i8")
_bfloat16 = functools.partial(Dot, BFLOAT16_BITS, BFLOAT16_BITS, element="bfloat")

# fmt: off
TARGETS = {target.name: target for target in (  # the best first
    Target("avx512-bf16", 16, 6, 4, _VNNI_512, (*_AVX512, "avx512vnni", "avx512bf16"), _bfloat16("llvm.x86.avx512bf16.dpbf16ps.512")),
    Target("avx512-vnni", 16, 6, 4, _VNNI_512, (*_AVX512, "avx512vnni")),
    Target("avx512",      16, 6, 4, _WORDS_512, _AVX512, pairwise=_PAIRS_512),
    Target("avx2-vnni",    8, 6, 2, Dot(UINT8, INT8, "llvm.x86.avx512.vpdpbusd.256"), (*_AVX2, "avxvnni")),
    Target("avx2",         8, 6, 2, _WORDS_256, _AVX2, pairwise=_PAIRS_256),
    Target("neon-bf16",    4, 5, 4, _SDOT, ("neon", "dotprod", "bf16"), _bfloat16("llvm.aarch64.neon.bfdot.v4f32.v8bf16")),
    Target("neon-dot",     4, 5, 4, _SDOT, ("neon", "dotprod")),
    Target("neon",         4, 5, 4, Dot(INT16, INT16), ("neon",)),
    Target("portable",     4, 4, 2, Dot(INT16, INT16)),
)}
# fmt: on


@functools.cache
def _for_this_cpu(name: str) -> Target:
    from minigluon.backends.cpu.runtime.jit import host_features  # noqa: PLC0415 (loads LLVM)

    runnable = [target for target in TARGETS.values() if host_features() >= set(target.features)]
    if not name:
        return runnable[0]
    check_choice("MINIGLUON_TARGET", name, *TARGETS)
    return TARGETS[name] if TARGETS[name] in runnable else TARGETS[name].emulated()


def current_target() -> Target:
    """The best target for this CPU, or the one that MINIGLUON_TARGET names, emulated if need be."""
    return _for_this_cpu(os.environ.get("MINIGLUON_TARGET", ""))
