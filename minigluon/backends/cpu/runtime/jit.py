"""The JIT: compiles LLVM IR and links it into this process, through a cache on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from minigluon.backends.cpu import kernels
from minigluon.backends.cpu.kernels.kernel import Kernel
from minigluon.backends.cpu.runtime import kernel_cache
from minigluon.backends.cpu.runtime.arm_features import arm_features
from minigluon.core import random
from minigluon.core.locks import setting_up
from minigluon.core.thread_count import thread_count

_LIBRARIES_PER_LINKER = 128
_library_numbers = itertools.count()
_loaded: weakref.WeakValueDictionary[Kernel, Function] = weakref.WeakValueDictionary()
_started: dict[str, Future[bytes]] = {}  # by key


@functools.cache
def _host() -> tuple[str, str, str]:
    """This machine's triple, CPU and features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system
        features = ""
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        features = ",".join(filter(None, [features, *(f"+{name}" for name in arm_features())]))
    if "windows" in triple:  # LLVM cannot be relied on to load Windows' own object format
        triple += "-elf"
    return triple, llvm.get_host_cpu_name(), features


def host_cpu() -> str:
    return _host()[1]


def host_features() -> set[str]:
    return {feature[1:] for feature in _host()[2].split(",") if feature.startswith("+")}


def _uses_jitlink(triple: str) -> bool:
    """Whether to use JITLink, which keeps a function's code and constants side by side.

    The older linker may put them more than 2 GB apart, around a large array.
    """
    return "windows" not in triple


def _new_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    reloc, model = ("pic", "small") if _uses_jitlink(triple) else ("static", "large")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


_machine = functools.cache(_new_machine)


def host_machine() -> llvm.TargetMachine:
    return _machine(*_host())


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """The current linker. Each remembers even unloaded libraries, and is freed with its last."""
    host_machine()
    return llvm.create_lljit_compiler(use_jit_link=_uses_jitlink(_host()[0]))


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    """A pass manager that frees its passes. In llvmlite's, one base hides the other's method."""

    def _dispose(self) -> None:
        free: Any = getattr(super(llvm.ffi.ObjectRef, self), "_dispose", super()._dispose)
        free()


def optimized(ir: str, machine: llvm.TargetMachine, inline: bool = False) -> llvm.ModuleRef:
    """Parse and optimize the IR. Being vectorized and unrolled, it needs three cheap passes."""
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = _Passes()
    if inline:
        passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def assembly(ir: str, triple: str, cpu: str) -> str:
    """The assembly listing for any CPU that LLVM knows, such as ("x86_64--linux", "znver4")."""
    with setting_up:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = _machine(triple, cpu, "")
        return str(machine.emit_assembly(optimized(ir, machine)))


def _machine_code(ir: str, machine: llvm.TargetMachine) -> bytes:
    """Compile IR to an object file. Threads may do so at once, each with a machine of its own.

    `emit_object` would hold llvmlite's one lock, which a module in its own context does not need.
    """
    library, module = llvm.ffi.lib, optimized(ir, machine)
    emit = library.LLVMPY_TargetMachineEmitToMemory
    with llvm.ffi.OutputString() as error:
        if not (buffer := getattr(emit, "_cfn", emit)(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        size = library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def _for_host(key: str) -> str:
    return repr((key, _host(), llvm.llvm_version_info))


def _object_code(write_ir: Callable[[], str], key: str) -> bytes:
    code = kernel_cache.load(_for_host(key))
    if code is None:
        job = _started.get(key)
        code = job.result() if job else _machine_code(write_ir(), host_machine())
        kernel_cache.store(_for_host(key), code)
    return code


class Function:
    """A compiled function, which is unloaded when this object is freed.

    A `key` must determine the IR. If the cache has it, no IR is generated.
    """

    def __init__(self, write_ir: Callable[[], str], name: str, key: str = "") -> None:
        with setting_up:  # the host's machine and the linker are not safe for threads
            code = _object_code(write_ir, key or write_ir())
            builder = llvm.JITLibraryBuilder().add_object_img(code)
            builder.add_current_process().export_symbol(name)
            generation, number = divmod(next(_library_numbers), _LIBRARIES_PER_LINKER)
            self._library = builder.link(_linker(generation), f"minigluon{number}")
            self.address: int = self._library[name]


def _key_of(kernel: Kernel) -> str:
    is_ours = type(kernel).__module__.startswith(f"{kernels.__name__}.") and _generators()
    return repr((_generators(), kernel)) if is_ours else ""


@functools.lru_cache(maxsize=1024)
def compiled(kernel: Kernel) -> Function:
    function = Function(lambda: str(kernel.generate()), "kernel", _key_of(kernel))
    _loaded[kernel] = function
    return function


@contextmanager
def compiling(wanted: Iterable[Kernel]) -> Iterator[None]:
    """Start on the kernels that no cache has, on all cores, for `compiled` to collect."""
    keys = {kernel: _key_of(kernel) for kernel in dict.fromkeys(wanted) if kernel not in _loaded}
    new = [kernel for kernel, key in keys.items() if key and not kernel_cache.has(_for_host(key))]
    if len(new) < 2 or thread_count() < 2:
        yield
        return
    with setting_up:
        workers = ThreadPoolExecutor(thread_count())
        try:
            for kernel in new:
                job = str(kernel.generate()), _new_machine(*_host())
                _started[keys[kernel]] = workers.submit(_machine_code, *job)
            yield
        finally:
            _started.clear()
            workers.shutdown(cancel_futures=True)


@functools.cache
def _generators() -> str:
    """A digest of the kernel generators' source, or "" if that is not on the disk."""
    files = [*sorted(Path(kernels.__file__).parent.rglob("*.py")), Path(random.__file__)]
    with suppress(OSError):
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return ""
