"""Devices. This module is also `mx.context`, with the older names."""

from minigluon.core.device import Device, cpu, current_device, gpu, num_gpus

__all__ = [
    "Context",
    "Device",
    "cpu",
    "cpu_pinned",
    "current_context",
    "current_device",
    "gpu",
    "num_gpus",
]

Context, current_context = Device, current_device


def cpu_pinned(device_id: int = 0) -> Device:
    """Another label for the CPU."""
    return Device("cpu_pinned", device_id)
