"""Compiling a kernel to PTX with LLVM, through the cache on disk. The driver does the rest."""

from __future__ import annotations

import functools

import llvmlite.binding as llvm

from minigluon.backends.cpu.runtime import kernel_cache
from minigluon.backends.cpu.runtime.jit import optimized
from minigluon.backends.cuda.kernels.kernel import WIDEST_ACCESS, Kernel
from minigluon.backends.cuda.nvidia import THREADS
from minigluon.core.locks import setting_up

# PTX for the oldest card that CUDA 13 supports runs on every later one. Version 8.1 lets a kernel
# have 4,095 parameters, and not just 512.
_TARGET = "nvptx64-nvidia-cuda", "sm_75", "+ptx81"


@functools.cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TARGET[0]).create_target_machine(*_TARGET[1:], opt=2)


class KernelSource:
    """A kernel's `code`, in which `thread` is called with `parameters` after its first four."""

    def __init__(self, kernel: Kernel) -> None:
        self.code = kernel.generate()
        self.parameters = ", ".join(map(str, self.code.builder.parameters[4:]))

    def _module(self) -> str:
        shared = "ptr addrspacecast (ptr addrspace(3) @pool to ptr)"
        calls = (
            f"call void @thread(i64 {phase}, i64 %block, i64 %lane, {shared}, {self.parameters})"
            for phase in range(self.code.phases)
        )
        phases = "\ncall void @llvm.nvvm.barrier0()\n".join(calls)
        thread = str(self.code.builder).replace("define void", "define internal void")
        return f"""{thread.replace(") nounwind", ") alwaysinline nounwind")}
            @pool = internal addrspace(3) global [{max(self.code.shared, 1)} x i8] undef,
                align {WIDEST_ACCESS}
            declare void @llvm.nvvm.barrier0()
            declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
            declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
            define ptx_kernel void @kernel({self.parameters}) {{
              %x = call range(i32 0, {THREADS}) i32 @llvm.nvvm.read.ptx.sreg.tid.x()
              %y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
              %lane = zext i32 %x to i64
              %block = zext i32 %y to i64
              {phases}
              ret void
            }}"""

    def ptx(self) -> str:
        module = self._module()
        key = repr((module, _TARGET, llvm.llvm_version_info))
        if (stored := kernel_cache.load(key)) is None:
            with setting_up:  # LLVM's context is not safe for threads
                stored = (
                    _machine().emit_assembly(optimized(module, _machine(), inline=True)).encode()
                )
            kernel_cache.store(key, stored)
        return stored.decode()
