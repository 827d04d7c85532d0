"""The arrays and operators of MXNet 1.x: a second face on the arrays of `mx.np`.

The operators are those of `table.py`. Each also takes `out=`, and a `name=` that has no effect.
"""

from collections.abc import Callable
from typing import Any

from minigluon import aliases
from minigluon.nd import contrib, image, linalg, random
from minigluon.nd.ndarray import FUNCTIONS as _FUNCTIONS
from minigluon.nd.ndarray import NDArray as NDArray
from minigluon.nd.ndarray import from_np
from minigluon.nd.random import normal, shuffle, uniform
from minigluon.nd.utils import *
from minigluon.npx import waitall

globals().update(_FUNCTIONS)
random_normal, random_uniform = normal, uniform

__getattr__: Callable[[str], Any] = aliases.submodules_of(__name__)
