"""MXNet's `contrib` namespace."""

from minigluon.contrib import amp, quantization
