"""Where an array lives."""

from __future__ import annotations

from contextvars import ContextVar

from minigluon.core.errors import UnsupportedError, check_choice


class Device:
    """A device such as `cpu(0)`. In a `with` statement it is the default for new arrays.

    All CPU devices are labels for the same memory and the same threads.
    """

    def __init__(self, device_type: str | Device, device_id: int = 0) -> None:
        if isinstance(device_type, Device):
            device_id, device_type = device_type.device_id, device_type.device_type
        check_choice("device_type", device_type, "cpu", "cpu_pinned", "cpu_shared", "gpu")
        self.device_type: str = device_type
        self.device_id: int = device_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and repr(self) == repr(other)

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
_defaults: ContextVar[tuple[Device, ...]] = ContextVar("devices", default=(CPU,))


def cpu(device_id: int = 0) -> Device:
    """Return a CPU device."""
    return Device("cpu", device_id)


def gpu(device_id: int = 0) -> Device:
    """Return a GPU device. minigluon runs on the CPU only, so placing an array there raises."""
    return Device("gpu", device_id)


def num_gpus() -> int:
    """Return the number of GPUs that minigluon can use: none."""
    return 0


def current_device() -> Device:
    """Return the default device of new arrays."""
    return _defaults.get()[-1]


def resolve_device(device: Device | None = None, ctx: Device | None = None) -> Device:
    """Return the device given as `device=` or the older `ctx=`, or else the default one."""
    chosen = device or ctx or current_device()
    if not isinstance(chosen, Device):
        raise TypeError(f"expected a device such as mx.cpu(), got {chosen!r}")
    if chosen.device_type == "gpu":
        raise UnsupportedError(f"cannot use {chosen}: minigluon runs on the CPU only; use mx.cpu()")
    return chosen
