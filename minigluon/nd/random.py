"""Random `NDArray`s. With arrays as parameters, each element gets its own `shape` of samples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from minigluon.nd import samplers
from minigluon.nd.ndarray import FUNCTIONS, apply

_SAMPLERS = samplers.functions(apply, FUNCTIONS)
globals().update(_SAMPLERS)
__all__ = list(_SAMPLERS)

if TYPE_CHECKING:
    __getattr__: Callable[[str], Any]
