"""Entering an opened card in the tables that `core` reads."""

from __future__ import annotations

import functools

from minigluon.backends.cuda.eager import CudaGpu, worth_compiling
from minigluon.backends.cuda.executable import CudaExecutable, Preparer
from minigluon.backends.cuda.nvidia import Card
from minigluon.backends.cuda.runtime.context import Context
from minigluon.compiler.backend import Backend
from minigluon.core.device import Device
from minigluon.core.registry import GPUS


def register(device: Device, card: Card) -> None:
    context = Context(device, card)
    compile = functools.partial(CudaExecutable, context, Preparer(context))
    Backend(device.memory, compile, worth_compiling(), context.allocator.release)
    GPUS[device.memory] = CudaGpu(context)
