"""Graphs built by hand, as in MXNet 1.x: a face on the graphs that blocks are traced into.

The operators are those of `mx.nd`. Each also takes `name=`, and hints in `attr=`.
"""

from collections.abc import Callable
from typing import Any

from minigluon import aliases
from minigluon.sym import contrib, image, linalg, random
from minigluon.sym.building import FUNCTIONS as _FUNCTIONS
from minigluon.sym.building import Group as Group
from minigluon.sym.building import var as var
from minigluon.sym.symbol import Symbol as Symbol
from minigluon.sym.symbol import fromjson as fromjson
from minigluon.sym.symbol import load as load

globals().update(_FUNCTIONS)
Variable, load_json, pow = var, fromjson, _FUNCTIONS["power"]

__getattr__: Callable[[str], Any] = aliases.submodules_of(__name__)
