"""What samplers are made of: their parameters, their shape, and noise to shift and scale.

A sample that is a smooth function of its parameters and of such noise has a gradient.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as onp

from minigluon.core.array import as_array, as_attribute, binary, call, ndarray
from minigluon.core.device import Device, first_gpu, operand_device, resolve_device
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import AnyOp
from minigluon.core.sizes import hint
from minigluon.core.state import state
from minigluon.core.types import BOOL, DType, Shape, as_tuple, floating, promote
from minigluon.ops import distributions, random


def one_of(**forms: Any) -> dict[str, Any]:
    """The only one of several forms of a parameter that is not None, under its name."""
    given = {name: value for name, value in forms.items() if value is not None}
    if len(given) != 1:
        raise ArgumentError(
            f"give exactly one of {', '.join(forms)}; got {' and '.join(given) or 'none'}"
        )
    return given


def are_floats(values: Iterable[Any]) -> bool:
    """Whether these are plain arrays of one float dtype."""
    dtypes = {x._data.dtype if type(x) is ndarray else BOOL for x in values}
    return len(dtypes) == 1 and dtypes.pop().kind == "f"


def as_floats(*values: Any, at_least: DType = BOOL) -> list[ndarray]:
    """Float arrays of one dtype. Numbers take that of the arrays, or float32 if there are none."""
    if are_floats(values) and at_least in (BOOL, values[0].dtype):
        return [*values]
    plain = [x.item() if isinstance(x, onp.generic) else x for x in values]
    given = [x if isinstance(x, int | float) else as_array(x) for x in plain]
    dtype = floating(promote(at_least, *(x.dtype for x in given if isinstance(x, ndarray))))
    with operand_device():
        return [
            x.astype(dtype, copy=False)
            if isinstance(x, ndarray)
            else call("full", shape=(), value=x, dtype=dtype.name)
            for x in given
        ]


def as_counts(value: Any) -> ndarray:
    """A number of trials as an array. float32 would round a large one."""
    return as_floats(value, at_least=onp.dtype("float64"))[0]


def device_for(device: Device | None, *parameters: Any) -> Device:
    """The device asked for, or else that of the arrays among the parameters."""
    places = (x.device for x in parameters if isinstance(x, ndarray))
    return resolve_device(device or first_gpu(places))


def as_shape(size: Any) -> Shape:
    return () if size is None else as_tuple(as_attribute(size))


def joint_shape(*arrays: ndarray, size: Any = None, event_dims: Shape = ()) -> Shape:
    """The shape to which `size` and the arrays, less their last `event_dims` axes, broadcast."""
    dims = event_dims or (0,) * len(arrays)
    if state.trace is None:
        return distributions.joint_batch(arrays, as_shape(size), dims)
    return call("extent", *arrays, shape=as_shape(size), event_dims=dims).shape


def sample_shape(size: Any, *parameters: ndarray) -> Shape:
    """`size`, which the parameters must fit, or without one their own shape."""
    shape = as_shape(size)
    if not any(x.ndim for x in parameters):
        return shape
    if not shape:
        return joint_shape(*parameters)
    # The types of an exportable trace hold samples, and its graph checks the fit on each call.
    sizes = hint(shape) if getattr(state.trace, "exportable", False) else shape
    for array in parameters:
        distributions.expect_fit(array.type.shape, sizes)
    return shape


def draw(op: AnyOp, *parameters: ndarray, **attrs: Any) -> ndarray:
    """Apply a random operator to the next key."""
    return call(op.name, random.random_key(), *parameters, **attrs)


def normal(shape: Shape, dtype: DType) -> ndarray:
    return draw(random.standard_normal, shape=shape, dtype=dtype.name)


def uniform(shape: Shape, dtype: DType) -> ndarray:
    """Values in [0, 1)."""
    return draw(random.standard_uniform, shape=shape, dtype=dtype.name)


def open_uniform(shape: Shape, dtype: DType) -> ndarray:
    """Values in (0, 1), at which every inverse distribution function is finite."""
    return binary("maximum", uniform(shape, dtype), float(onp.finfo(dtype).epsneg))


def exponential(shape: Shape, dtype: DType) -> ndarray:
    return -call("log", open_uniform(shape, dtype))


def gumbel(shape: Shape, dtype: DType) -> ndarray:
    return -call("log", exponential(shape, dtype))


def logistic(shape: Shape, dtype: DType) -> ndarray:
    u = open_uniform(shape, dtype)
    return call("log", u) - call("log1p", -u)


def laplace(shape: Shape, dtype: DType) -> ndarray:
    u = open_uniform(shape, dtype)
    return call("sign", 0.5 - u) * call("log", 2 * binary("minimum", u, 1 - u))


def gamma(shape: Shape, alpha: ndarray) -> ndarray:
    return draw(distributions.standard_gamma, alpha, shape=shape)


def log_gamma(shape: Shape, alpha: ndarray) -> ndarray:
    """The logarithm of a gamma sample, which for a small α underflows to 0 itself.

    It uses G(α) = G(α + 1) U^(1/α).
    """
    return call("log", gamma(shape, alpha + 1)) - exponential(shape, alpha.dtype) / alpha


def beta(shape: Shape, a: ndarray, b: ndarray) -> ndarray:
    return call("sigmoid", log_gamma(shape, a) - log_gamma(shape, b))


def variance_ratio(shape: Shape, first: ndarray, second: ndarray) -> ndarray:
    """A sample of the F distribution with these degrees of freedom."""
    ratio = call("exp", log_gamma(shape, first / 2) - log_gamma(shape, second / 2))
    return ratio * second / first


def expect_square_for(mean: ndarray, matrix: ndarray) -> None:
    vector, square = mean.type.shape, matrix.type.shape
    if not vector or square[-2:] != vector[-1:] * 2:
        raise ShapeError(
            f"the mean has shape {vector} and its matrix {square}; "
            "expected (..., n) and (..., n, n)"
        )


def correlated(shape: Shape, mean: ndarray, factor: ndarray) -> ndarray:
    """Gaussian vectors with the covariance `factor @ factor.mT`."""
    return mean + (factor @ normal((*shape, mean.shape[-1], 1), mean.dtype)).squeeze(-1)
