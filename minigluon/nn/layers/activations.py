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

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "SiLU", "Swish"]

_QUARTER = initializer.Constant(0.25)


class Activation(HybridBlock):
    """One of "relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid" and "mish"."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        check_choice("activation", activation, *ACTIVATIONS)
        self._act_type = activation

    def forward(self, x: ndarray) -> ndarray:
        return npx.activation(x, self._act_type)

    def _describe(self) -> str:
        return self._act_type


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
    """x Φ(x), where Φ is the standard normal distribution function."""

    def forward(self, x: ndarray) -> ndarray:
        return npx.leaky_relu(x, act_type="gelu")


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
        return x * npx.sigmoid(x)
