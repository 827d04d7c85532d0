"""MXNet's `contrib` namespace."""

from minigluon.contrib import quantization
