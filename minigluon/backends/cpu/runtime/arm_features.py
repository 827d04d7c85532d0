"""The optional instructions of an Arm CPU, from the operating system. LLVM does not list them."""

from __future__ import annotations

import ctypes
import platform
from typing import Any

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# By LLVM's name: a bit of Linux's auxiliary vector, a sysctl of macOS, and a number for Windows.
_FEATURES = {
    "dotprod": ((_AT_HWCAP, 20), b"hw.optional.arm.FEAT_DotProd", 43),
    "bf16": ((_AT_HWCAP2, 14), b"hw.optional.arm.FEAT_BF16", 68),
}


def _has(bit: tuple[int, int], sysctl: bytes, number: int) -> bool:
    system = platform.system()
    if system == "Windows":
        return bool(ctypes.CDLL("kernel32").IsProcessorFeaturePresent(number))
    libc: Any = ctypes.CDLL(None)
    if system == "Darwin":
        value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        libc.sysctlbyname(sysctl, ctypes.pointer(value), ctypes.pointer(size), None, None)
        return bool(value.value)
    return system == "Linux" and bool(libc.getauxval(ctypes.c_ulong(bit[0])) >> bit[1] & 1)


def arm_features() -> list[str]:
    """List the features that the kernels can use, and this CPU has."""
    return ["neon", *(name for name, where in _FEATURES.items() if _has(*where))]
