"""The `intgemm` operators: a dense layer in INT8, with one scale for a whole array."""

from __future__ import annotations

from minigluon.core.array import call, ndarray
from minigluon.npx.faces import biases

__all__ = [
    "intgemm_fully_connected",
    "intgemm_maxabsolute",
    "intgemm_prepare_data",
    "intgemm_prepare_weight",
    "intgemm_take_weight",
]

_PREFIX = "classic_contrib_intgemm_"


def intgemm_maxabsolute(data: ndarray) -> ndarray:
    """The largest magnitude, as an array of shape (1,)."""
    return call(f"{_PREFIX}maxabsolute", data)


def intgemm_prepare_data(data: ndarray, maxabs: ndarray) -> ndarray:
    """127 × data / maxabs, rounded to int8."""
    return call(f"{_PREFIX}prepare_data", data, maxabs)


def intgemm_prepare_weight(
    weight: ndarray, maxabs: ndarray | None = None, already_quantized: bool = False
) -> ndarray:
    """As `intgemm_prepare_data`, or a copy of an `already_quantized` weight."""
    inputs = [weight] if maxabs is None else [weight, maxabs]
    return call(f"{_PREFIX}prepare_weight", *inputs, already_quantized=already_quantized)


def intgemm_take_weight(weight: ndarray, indices: ndarray) -> ndarray:
    """The listed rows of a prepared weight."""
    return call(f"{_PREFIX}take_weight", weight, indices)


def intgemm_fully_connected(
    data: ndarray,
    weight: ndarray,
    scaling: ndarray | None = None,
    bias: ndarray | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
    out_type: str = "float32",
) -> ndarray:
    """scaling × data @ weightᵀ + bias, with the product in integers.

    Float data is quantized by its largest magnitude. An "int32" result takes no `scaling`.
    """
    inputs = [data, weight, *([] if scaling is None else [scaling]), *biases(bias, no_bias)]
    attrs = {"num_hidden": num_hidden, "no_bias": no_bias, "flatten": flatten, "out_type": out_type}
    return call(f"{_PREFIX}fully_connected", *inputs, **attrs)
