"""MXNet's `contrib` namespace."""

from minigluon import aliases
from minigluon.contrib import amp, quantization

__getattr__ = aliases.submodules_of(__name__)  # onnx, which needs an extra
