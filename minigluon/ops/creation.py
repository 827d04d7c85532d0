"""Operators that make an array from attributes."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Spelling
from minigluon.core.types import ArrayType, Data, Shape, as_dtype, as_tuple
from minigluon.ops.checks import expect_at_least

ON_ANY_DEVICE = {"ctx": ANY_VALUE}


def declared_type(shape: Shape, dtype: str | None, **_: object) -> ArrayType:
    expect_at_least("shape", shape, 0)
    return ArrayType(as_tuple(shape), as_dtype(dtype))


def _full(shape: Shape, value: float, dtype: str) -> Data:
    with onp.errstate(over="ignore"):  # such as a mask's -1e9, which is infinite in float16
        return onp.full(shape, onp.array(value).astype(dtype))


full = Op(
    "full",
    attrs={"shape": REQUIRED, "value": REQUIRED, "dtype": "float32"},
    infer=declared_type,
    compute=_full,
    mxnet=[
        Spelling("_npi_zeros", {"value": 0}, ON_ANY_DEVICE),
        Spelling("_npi_ones", {"value": 1}, ON_ANY_DEVICE),
        Spelling("_full", {}, ON_ANY_DEVICE),
    ],
)

full_like = Op(
    "full_like",
    attrs={"fill_value": REQUIRED, "dtype": None},
    formula=lambda x, fill_value, dtype: full(
        shape=x.shape, value=fill_value, dtype=dtype or x.dtype.name
    ),
    mxnet=Spelling("_npi_full_like", {}, ON_ANY_DEVICE),
)


def scalar_like(value: float, like: ndarray) -> ndarray:
    """A number as an array of zero dimensions with the dtype of `like`."""
    return full(shape=(), value=value, dtype=like.dtype.name)


def _arange_type(start: float, stop: float, step: float, dtype: str) -> ArrayType:
    if step == 0:
        raise ArgumentError("step is 0")
    return ArrayType((max(0, math.ceil((stop - start) / step)),), as_dtype(dtype))


arange = Op(
    "arange",
    attrs={"start": 0, "stop": REQUIRED, "step": 1, "dtype": "float32"},
    infer=_arange_type,
    compute=lambda **attrs: attrs["start"] + attrs["step"] * onp.arange(_arange_type(**attrs).size),
    mxnet=Spelling("_npi_arange", {}, {**ON_ANY_DEVICE, "repeat": (1,), "infer_range": (0,)}),
)


def coordinates(shape: Shape, axis: int) -> ndarray:
    """0, 1, ... along a non-negative axis, to be broadcast against `shape`."""
    steps: ndarray = arange(stop=shape[axis], dtype="int64")
    return steps.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))


def _matrix(name: str, comparison: str) -> Op:
    """N × M, or a square, with ones where a column's number compares so with its row's plus k."""

    def formula(N: int, M: int | None, k: int, dtype: str) -> ndarray:
        shape = (N, N if M is None else M)
        expect_at_least("the size", shape, 0)
        return call(comparison, coordinates(shape, 1), coordinates(shape, 0) + k).astype(dtype)

    return Op(
        name,
        attrs={"N": REQUIRED, "M": None, "k": 0, "dtype": "float32"},
        formula=formula,
        mxnet=Spelling(f"_npi_{name}", {}, ON_ANY_DEVICE),
    )


tri = _matrix("tri", "less_equal")
eye = _matrix("eye", "equal")


def _linspace(start: ndarray, stop: ndarray, num: int, endpoint: bool) -> ndarray:
    expect_at_least("num", num, 0)
    span, steps = stop - start, max(num - endpoint, 1)
    index = coordinates((num, *span.shape), 0)
    return call("where", index == steps, stop, start + index * (span / steps))


linspace = Op("linspace", attrs={"num": REQUIRED, "endpoint": True}, formula=_linspace)
