"""MXNet's `contrib` namespace."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.contrib import amp as amp, quantization as quantization

if TYPE_CHECKING:
    from minigluon import onnx as onnx  # which needs an extra
else:
    __getattr__ = aliases.submodules_of(__name__)
