"""MXNet's `gluon.contrib` namespace."""

from minigluon import aliases

__getattr__ = aliases.submodules_of(__name__)
