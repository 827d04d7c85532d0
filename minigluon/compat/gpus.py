"""Running programs that ask for GPUs on the CPU."""

from __future__ import annotations

import functools
import warnings

from minigluon.core.device import HOST, Device
from minigluon.core.registry import DRIVERS


class _StandIn:
    """The driver of GPUs that are only labels for the CPU."""

    def count(self) -> int:
        return 1

    def open(self, device: Device) -> None:
        """There is nothing to open."""


@functools.cache
def _say_so() -> None:
    warnings.warn("mx.gpu() runs on the CPU, because of --cpu-as-gpu", stacklevel=1)


def _memory(device: Device) -> str:
    if device.device_type == "gpu":
        _say_so()
    return HOST


def run_on_cpu() -> None:
    """From now on, every `gpu(i)` is a label for the CPU, and `num_gpus()` is 1."""
    DRIVERS["gpu"] = _StandIn()
    memory = functools.cached_property(_memory)
    memory.__set_name__(Device, "memory")
    Device.memory = memory  # type: ignore[assignment, method-assign]
