"""The CUDA back end. Importing it registers its driver; the rest is loaded when a GPU is used."""

# ruff: noqa: PLC0415

from __future__ import annotations

from minigluon.core.device import Device
from minigluon.core.errors import UnsupportedError
from minigluon.core.locks import setting_up
from minigluon.core.registry import DRIVERS, GPUS


class _Driver:
    def count(self) -> int:
        from minigluon.backends.cuda import nvidia

        try:
            return nvidia.Card.count()
        except UnsupportedError:
            return 0

    def open(self, device: Device) -> None:
        from minigluon.backends.cuda import nvidia

        with setting_up:
            if device.memory in GPUS:
                return
            try:
                if not 0 <= device.device_id < (count := nvidia.Card.count()):
                    raise UnsupportedError(f"the number of GPUs here is {count}")
            except UnsupportedError as error:
                raise UnsupportedError(
                    f"cannot use {device}: {error}. mx.cpu() works; to run an MXNet script as "
                    "it is, give `python -m minigluon.compat` the flag --cpu-as-gpu"
                ) from None
            from minigluon.backends.cuda.backend import register

            register(device, nvidia.Card(device.device_id))


DRIVERS["gpu"] = _Driver()
