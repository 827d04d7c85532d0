"""The arrays and operators of MXNet 1.x: a second face on the arrays of `mx.np`.

The operators are those of `table.py`. Each also takes `out=`, and a `name=` that has no effect.
"""

from collections.abc import Callable
from typing import Any

from minigluon import aliases
from minigluon.core.introspection import offering as _offering
from minigluon.nd import (
    contrib as contrib,
    image as image,
    linalg as linalg,
    random as random,
    sparse as sparse,
    updates as _updates,
)
from minigluon.nd.ndarray import FUNCTIONS as _FUNCTIONS, NDArray as NDArray, from_np as from_np
from minigluon.nd.random import normal as normal, shuffle as shuffle, uniform as uniform
from minigluon.nd.utils import *
from minigluon.npx import waitall as waitall

globals().update(_FUNCTIONS | _updates.FUNCTIONS | globals())
random_normal, random_uniform = normal, uniform

__getattr__: Callable[[str], Any] = aliases.gathering(__name__, "gen_op op")

__dir__ = _offering(__name__, "contrib image linalg random sparse")
