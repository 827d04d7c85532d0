"""Activation functions, softmax and special functions."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, call, deliver, ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.npx.faces import into, optional_input, takes_out
from minigluon.ops import special as ops

__all__ = [
    "activation",
    "digamma",
    "erf",
    "erfinv",
    "gamma",
    "gammaln",
    "leaky_relu",
    "log_softmax",
    "masked_log_softmax",
    "masked_softmax",
    "relu",
    "round_ste",
    "sigmoid",
    "sign_ste",
    "smooth_l1",
    "softmax",
    "softsign",
]


ACTIVATIONS = (
    *("relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"),
    *("gelu", "gelu_tanh", "silu", "relu6", "hardswish"),
)


@takes_out
def activation(
    data: ndarray, act_type: str = "relu", *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """An activation function, by its name.

    MXNet's are relu, sigmoid, tanh, softrelu, softsign, log_sigmoid and mish. The others are gelu,
    gelu_tanh, silu, relu6 and hardswish.
    """
    check_choice("act_type", act_type, *ACTIVATIONS)
    return into(out, call(act_type, data))


@takes_out
def relu(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """max(x, 0). NaN stays NaN."""
    return into(out, call("relu", data))


@takes_out
def sigmoid(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """1 / (1 + exp(-x))"""
    return into(out, call("sigmoid", data))


@takes_out
def softsign(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """x / (1 + |x|)"""
    return into(out, call("softsign", data))


@takes_out
def erf(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """Gauss's error function."""
    return into(out, call("erf", data))


@takes_out
def leaky_relu(
    data: ndarray,
    gamma: ndarray | None = None,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """A relative of ReLU: "leaky" or "elu" with `slope`, "prelu" with `gamma`, "selu" or "gelu".

    "rrelu" draws each element's slope between the bounds in training, and otherwise takes their
    mean.
    """
    check_choice("act_type", act_type, "leaky", "elu", "prelu", "rrelu", "selu", "gelu")
    if (gamma is not None) != (act_type == "prelu"):
        raise ArgumentError("act_type='prelu' needs gamma, and no other takes it")
    if gamma is not None:
        return into(out, call("prelu", data, gamma))
    if act_type == "rrelu":
        return into(
            out, call("rrelu", data, lower_bound=float(lower_bound), upper_bound=float(upper_bound))
        )
    if act_type in ("leaky", "elu"):
        return into(
            out, call("leaky_relu" if act_type == "leaky" else "elu", data, slope=float(slope))
        )
    return into(out, call(act_type, data))


@takes_out
def smooth_l1(
    data: ndarray, scalar: float = 1.0, *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """(σx)² / 2 where |x| < 1 / σ², otherwise |x| - 1 / (2σ²), with `scalar` as σ."""
    return into(out, call("smooth_l1", data, scalar=float(scalar)))


@takes_out
def sign_ste(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """The sign, with the gradient passed straight through."""
    return into(out, call("sign_ste", data))


@takes_out
def round_ste(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """The nearest integer, a half away from zero, with the gradient passed straight through."""
    return into(out, call("round_ste", data))


def _temperature(temperature: Any) -> Any:
    if temperature is not None and temperature == 0:
        raise ArgumentError("temperature is 0, and the scores are divided by it")
    return 1.0 if temperature is None else temperature + 0.0


def _softmax(
    name: str, data: ndarray, axis: int, temperature: Any, dtype: Any, *lengths: ndarray
) -> ndarray:
    data = data if dtype is None else data.astype(dtype, copy=False)
    divisor = _temperature(temperature)
    if lengths:
        return call(f"{name}_of_prefixes", data, *lengths, axis=axis, temperature=divisor)
    return call(name, data if temperature is None else data / divisor, axis=axis)


def softmax(
    data: ndarray,
    length: ndarray | None = None,
    axis: int = -1,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> ndarray:
    """exp(x / temperature), scaled to sum to one along an axis.

    With `use_length`, only the first `length` elements of each row count, and the rest give 0.
    `length` has the shape of `data` without `axis`.
    """
    lengths = optional_input("length", length, "use_length", use_length)
    return _softmax("softmax", data, axis, temperature, dtype, *lengths)


def log_softmax(
    data: ndarray,
    axis: int = -1,
    length: ndarray | None = None,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> ndarray:
    """The logarithm of `softmax`, without its underflow."""
    lengths = optional_input("length", length, "use_length", use_length)
    return _softmax("log_softmax", data, axis, temperature, dtype, *lengths)


def masked_softmax(
    data: ndarray, mask: ndarray, axis: int = -1, temperature: float = 1.0, normalize: bool = True
) -> ndarray:
    """`softmax` over the elements where `mask`, which may broadcast, is true. The others give 0.

    `normalize` has no effect: the largest score is always subtracted, which only avoids overflow.
    """
    return call("masked_softmax", data, mask, axis=axis, temperature=_temperature(temperature))


def masked_log_softmax(
    data: ndarray, mask: ndarray, axis: int = -1, temperature: float = 1.0, normalize: bool = True
) -> ndarray:
    """The logarithm of `masked_softmax`, so -inf outside the mask. `normalize` has no effect."""
    return call("masked_log_softmax", data, mask, axis=axis, temperature=_temperature(temperature))


# Special functions of each element. They need SciPy, which the extra `special` installs.


def gamma(data: Any, out: ndarray | None = None) -> ndarray:
    """Γ(x), which is (x - 1)! at the positive integers."""
    return deliver(ops.gamma(as_array(data)), out)


def gammaln(data: Any, out: ndarray | None = None) -> ndarray:
    """log |Γ(x)|, which stays finite long after Γ overflows."""
    return deliver(ops.gammaln(as_array(data)), out)


def digamma(data: Any, out: ndarray | None = None) -> ndarray:
    """ψ(x), the derivative of `gammaln`."""
    return deliver(ops.digamma(as_array(data)), out)


def erfinv(data: Any, out: ndarray | None = None) -> ndarray:
    """The inverse of `erf`: infinite at ±1, and NaN beyond."""
    return deliver(ops.erfinv(as_array(data)), out)
