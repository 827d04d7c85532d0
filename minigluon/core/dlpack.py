"""The device field of a DLPack capsule.

NumPy makes and reads all capsules, and keeps their owners alive. It takes only the host's memory,
but never touches it, so a GPU's array passes through it under the host's name.
"""

from __future__ import annotations

import ctypes
from typing import Any

HOST, CUDA = 1, 2  # DLPack's device types

# Where the type and number of the device lie, in the struct behind each name of a capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_Device = ctypes.c_int32 * 2
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Capsule:
    """NumPy takes a capsule only from an object that makes one."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


def device_in(capsule: object) -> ctypes.Array[ctypes.c_int32]:
    """Return the type and number of a capsule's device. Writing to them changes the capsule."""
    for name, offset in _DEVICE_OFFSETS.items():
        if _is_named(capsule, name):
            return _Device.from_address(_pointer(capsule, name) + offset)
    raise ValueError(
        f"expected an array with __dlpack__, or an unused DLPack capsule; got {capsule!r}"
    )
