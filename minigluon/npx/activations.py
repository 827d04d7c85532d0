"""Activation functions and softmax."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, UnsupportedError, check_choice

__all__ = [
    "activation",
    "erf",
    "leaky_relu",
    "log_softmax",
    "relu",
    "sigmoid",
    "softmax",
    "softsign",
]

ACTIVATIONS = ("relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish")


def activation(data: ndarray, act_type: str = "relu") -> ndarray:
    """One of relu, sigmoid, tanh, softrelu, softsign, log_sigmoid and mish."""
    check_choice("act_type", act_type, *ACTIVATIONS)
    return call(act_type, data)


def relu(data: ndarray) -> ndarray:
    """max(x, 0). NaN stays NaN."""
    return call("relu", data)


def sigmoid(data: ndarray) -> ndarray:
    """1 / (1 + exp(-x))"""
    return call("sigmoid", data)


def softsign(data: ndarray) -> ndarray:
    """x / (1 + |x|)"""
    return call("softsign", data)


def erf(data: ndarray) -> ndarray:
    """Gauss's error function."""
    return call("erf", data)


def leaky_relu(
    data: ndarray, gamma: ndarray | None = None, act_type: str = "leaky", slope: float = 0.25
) -> ndarray:
    """A relative of ReLU: "leaky" or "elu" with `slope`, "prelu" with `gamma`, "selu" or "gelu"."""
    check_choice("act_type", act_type, "leaky", "elu", "prelu", "selu", "gelu")
    if (gamma is not None) != (act_type == "prelu"):
        raise ArgumentError("act_type='prelu' needs gamma, and no other takes it")
    if gamma is not None:
        return call("prelu", data, gamma)
    if act_type in ("leaky", "elu"):
        return call("leaky_relu" if act_type == "leaky" else "elu", data, slope=slope)
    return call(act_type, data)


def _softmax(
    name: str, data: ndarray, axis: int, temperature: float | None, dtype: Any, masked: bool
) -> ndarray:
    if masked:
        raise UnsupportedError(f"{name} takes no lengths; set the masked scores to -inf instead")
    data = data if dtype is None else data.astype(dtype, copy=False)
    return call(name, data if temperature is None else data / temperature, axis=axis)


def softmax(
    data: ndarray,
    length: ndarray | None = None,
    axis: int = -1,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> ndarray:
    """exp(x / temperature), scaled to sum to one along an axis."""
    return _softmax("softmax", data, axis, temperature, dtype, use_length or length is not None)


def log_softmax(
    data: ndarray,
    axis: int = -1,
    length: ndarray | None = None,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> ndarray:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax("log_softmax", data, axis, temperature, dtype, use_length or length is not None)
