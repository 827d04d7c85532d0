"""MXNet's `gluon.contrib.data` namespace."""

from minigluon import aliases
from minigluon.data.sampler import IntervalSampler as IntervalSampler
from minigluon.gluon.contrib.data import vision as vision

__getattr__ = aliases.gathering(__name__, "sampler")
