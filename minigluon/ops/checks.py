"""Checks that type rules share. Each says what it got and what it expected."""

from __future__ import annotations

from typing import Any

from minigluon.core.errors import ArgumentError, DTypeError, ShapeError
from minigluon.core.types import ArrayType, DType, Shape


def expect_shape(name: str, array: ArrayType, shape: Shape) -> None:
    if array.shape != shape:
        raise ShapeError(f"{name} has shape {array.shape}; expected {shape}")


def expect_dtype(name: str, array: ArrayType, *dtypes: DType) -> None:
    if array.dtype not in dtypes:
        raise DTypeError(f"{name} is {array.dtype}; expected {' or '.join(map(str, dtypes))}")


def expect_float(name: str, array: ArrayType) -> ArrayType:
    if array.dtype.kind != "f":
        raise DTypeError(f"{name} is {array.dtype}; expected a float dtype such as float32")
    return array


def expect_dtype_of_weights(data: ArrayType, weight: ArrayType) -> None:
    if expect_float("the weight", weight).dtype != data.dtype:
        raise DTypeError(
            f"the input is {data.dtype}; expected {weight.dtype}, like the weight. "
            f"Convert the input with astype('{weight.dtype}'), or the block with cast()"
        )


def expect_bias(bias: tuple[ArrayType, ...], no_bias: bool, size: int, dtype: DType) -> None:
    if len(bias) != (not no_bias):
        raise ArgumentError(f"no_bias is {bool(no_bias)}, but got {len(bias)} bias arrays")
    for array in bias:
        expect_shape("the bias", array, (size,))
        expect_dtype("the bias", array, dtype)


def expect_at_least(name: str, value: Any, lowest: int) -> None:
    """`value` is an integer, or a tuple of them, no smaller than `lowest`."""
    for item in value if isinstance(value, tuple) else (value,):
        if not isinstance(item, int) or item < lowest:
            raise ArgumentError(f"{name} is {value!r}; expected integers of at least {lowest}")


def expect_probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{name} is {value}; expected a number from 0 to 1")
    return value
