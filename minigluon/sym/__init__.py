"""Graphs built by hand, as in MXNet 1.x: a face on the graphs that blocks are traced into.

The operators are those of `mx.nd`. Each also takes `name=`, and hints in `attr=`.
"""

from collections.abc import Callable
from typing import Any

from minigluon import aliases
from minigluon.core.introspection import offering as _offering
from minigluon.sym import contrib as contrib, image as image, linalg as linalg, random as random
from minigluon.sym.constructors import FUNCTIONS as _FUNCTIONS, Group as Group, var as var
from minigluon.sym.symbol import Symbol as Symbol, fromjson as fromjson, load as load

globals().update(_FUNCTIONS)
Variable, load_json, pow = var, fromjson, _FUNCTIONS["power"]
normal, uniform = vars(random)["normal"], vars(random)["uniform"]

__getattr__: Callable[[str], Any] = aliases.submodules_of(__name__)

__dir__ = _offering(__name__, "contrib image linalg random")
