"""Turning a float network into one that computes in INT8."""

from minigluon.quantization.api import quantize_net

__all__ = ["quantize_net"]
