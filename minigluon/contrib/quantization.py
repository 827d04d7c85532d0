"""INT8 conversion, under MXNet's name for it."""

from minigluon.quantization import *
