"""Activation layers."""

from __future__ import annotations

from typing import Any

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.errors import check_choice
from minigluon.nn import initializer
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.parameter import Parameter
from minigluon.npx.activations import ACTIVATIONS
from minigluon.ops.eager_fusion import may_fuse

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "Hardswish",
    "LeakyReLU",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Swish",
]

_QUARTER = initializer.Constant(0.25)


class Activation(HybridBlock):
    """A function that `npx.activation` knows by name, such as "relu", "tanh", "gelu" or "silu"."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        check_choice("activation", activation, *ACTIVATIONS)
        self._act_type = activation

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, self._act_type)

    def _describe(self) -> str:
        return self._act_type


_OWN_FORWARD = Activation.forward


def fusable_name(block: Any) -> str | None:
    """Return an `Activation`'s function, if nothing could tell that the block was not called."""
    if type(block) is not Activation or not may_fuse():
        return None
    is_watched = block._forward_hooks or block._forward_pre_hooks or block._op_hook
    is_patched = getattr(block.forward, "__func__", None) is not _OWN_FORWARD
    return None if is_watched or is_patched else block._act_type


class ReLU(HybridBlock):
    """max(x, 0)"""

    def forward(self, x: ndarray) -> ndarray:
        return npx.relu(x)


class ReLU6(HybridBlock):
    """min(max(x, 0), 6)"""

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, "relu6")


class Hardswish(HybridBlock):
    """x ReLU6(x + 3) / 6"""

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, "hardswish")


class LeakyReLU(HybridBlock):
    """x if x > 0, otherwise alpha × x."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: ndarray) -> ndarray:
        return npx.leaky_relu(x, slope=self._alpha)

    def _describe(self) -> str:
        return str(self._alpha)


class PReLU(HybridBlock):
    """`LeakyReLU` with a learned alpha, 0.25 at first: one for all channels, or one for each."""

    def __init__(self, alpha_initializer: Any = _QUARTER, in_channels: int = 1) -> None:
        super().__init__()
        self.alpha = Parameter("alpha", shape=(in_channels,), init=alpha_initializer)

    def forward(self, x: ndarray) -> ndarray:
        return npx.leaky_relu(x, self.alpha.data(), act_type="prelu")


class ELU(HybridBlock):
    """x if x > 0, otherwise alpha (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: ndarray) -> ndarray:
        return npx.leaky_relu(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """`ELU` scaled so that it keeps mean 0 and variance 1."""

    def forward(self, x: ndarray) -> ndarray:
        return npx.leaky_relu(x, act_type="selu")


class GELU(HybridBlock):
    """x Φ(x), where Φ is the standard normal distribution function.

    With `approximation="tanh"`, as in GPT-2, Φ(x) is (1 + tanh(√(2 / π) (x + 0.044715 x³))) / 2.
    """

    def __init__(self, approximation: str = "erf") -> None:
        super().__init__()
        check_choice("approximation", approximation, "erf", "tanh")
        self._act_type = "gelu" if approximation == "erf" else "gelu_tanh"

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, self._act_type)


class Swish(HybridBlock):
    """x sigmoid(beta × x)"""

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self._beta = beta

    def forward(self, x: ndarray) -> ndarray:
        return x * npx.sigmoid(self._beta * x)


class SiLU(HybridBlock):
    """x sigmoid(x)"""

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, "silu")
