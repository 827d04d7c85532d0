"""Where an array lives."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from functools import cached_property

from minigluon.core.errors import check_choice
from minigluon.core.registry import BACKENDS, DRIVERS, GPUS

HOST = "cpu"  # the memory of all CPU devices


class Device:
    """A device such as `cpu(0)` or `gpu(0)`. Inside `with`, it is the default for new arrays.

    All CPU devices are labels for the same memory and the same threads.
    """

    def __init__(self, device_type: str | Device, device_id: int = 0) -> None:
        if isinstance(device_type, Device):
            device_id, device_type = device_type.device_id, device_type.device_type
        check_choice("device_type", device_type, "cpu", "cpu_pinned", "cpu_shared", "gpu")
        self.device_type: str = device_type
        self.device_id: int = device_id

    @cached_property
    def memory(self) -> str:
        """The name of the memory that its arrays lie in. Those in one memory can be combined."""
        return repr(self) if self.device_type == "gpu" else HOST

    def empty_cache(self) -> None:
        """Give back the memory that is only being kept for reuse."""
        if backend := BACKENDS.get(self.memory):
            backend.empty_cache()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return False
        return self.device_id == other.device_id and self.device_type == other.device_type

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Device:
        _defaults.set((*_defaults.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _defaults.set(_defaults.get()[:-1])


CPU = Device("cpu")
# The device of an array that a function makes for itself, as from a list among its arguments. It
# equals `CPU`, but such an array moves to the GPU of the other operands.
UNCOMMITTED = Device("cpu")
_defaults: ContextVar[tuple[Device, ...]] = ContextVar("devices", default=(CPU,))


def cpu(device_id: int = 0) -> Device:
    """Return a CPU device."""
    return Device("cpu", device_id)


def gpu(device_id: int = 0) -> Device:
    """Return an NVIDIA GPU. Placing an array there raises if it cannot be used, and says why."""
    return Device("gpu", device_id)


def num_gpus() -> int:
    """Return the number of GPUs that minigluon can use: 0 without the `cuda` extra or a driver."""
    return DRIVERS["gpu"].count()


def current_device() -> Device:
    """Return the default device of new arrays."""
    return _defaults.get()[-1]


def operand_device() -> Device:
    """Return the device for an array that a function makes to combine it with its arguments."""
    device = current_device()
    return UNCOMMITTED if device is CPU else device


def first_gpu(devices: Iterable[Device]) -> Device | None:
    """Return the first of some devices that is a GPU, or else the first of all, if any."""
    return min(devices, key=lambda device: device.memory == HOST, default=None)


def resolve_device(device: Device | None = None, ctx: Device | None = None) -> Device:
    """Return the device given as `device=` or the older `ctx=`, or else the default one."""
    chosen = device or ctx or current_device()
    if not isinstance(chosen, Device):
        raise TypeError(f"expected a device such as mx.cpu(), got {chosen!r}")
    if chosen.memory != HOST and chosen.memory not in GPUS:
        DRIVERS[chosen.device_type].open(chosen)
    return chosen
