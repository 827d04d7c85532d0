"""Operators in MXNet 2.0's files that stand for a function of `np`, and are read as a call of it.

A formula may not make an array from Python values, so the functions that do are written anew here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.methods import on_axis
from minigluon.core.op import REQUIRED, Arrays, Op, Spelling
from minigluon.core.types import Axes, Shape
from minigluon.formats.mxnet.operators import filled_in, form, sampler
from minigluon.npx.random import bernoulli
from minigluon.ops.checks import expect_at_least
from minigluon.ops.shape import at_least, cut, join, move_axis, resized
from minigluon.ops.sort import top_positions

# Statistics and products


def _average(x: ndarray, *weights: ndarray, axis: Axes, returned: bool, weighted: bool) -> Any:
    if len(weights) != bool(weighted):
        raise ArgumentError(f"average: weighted is {weighted}, but got {len(weights)} weights")
    results = np.average(x, axis, weights[0] if weights else None, bool(returned))
    return results if returned else (results,)


def _percentile(x: ndarray, *q: ndarray, q_scalar: float | None, **options: Any) -> ndarray:
    return np.percentile(x, *filled_in(q, q_scalar=q_scalar), **options)


def _unique(x: ndarray, axis: int | None, **extras: bool) -> Any:
    results = np.unique(x, axis=axis, **extras)
    return results if any(extras.values()) else (results,)


def _interp(
    xp: ndarray, fp: ndarray, *x: ndarray, x_is_scalar: bool, x_scalar: float, **ends: Any
) -> ndarray:
    (at,) = filled_in(x, x_scalar=x_scalar if x_is_scalar else None)
    return np.interp(at, xp, fp, **ends)


def _cross(a: ndarray, b: ndarray, axisa: int, axisb: int, axisc: int) -> ndarray:
    return np.cross(a, b, axisa, axisb, axisc)


_EXTRAS = dict.fromkeys(["return_index", "return_inverse", "return_counts"], False)

form(
    "average",
    _average,
    lambda returned, **_: 1 + bool(returned),
    axis=None,
    returned=False,
    weighted=True,
)
form("percentile", _percentile, q_scalar=None, axis=None, interpolation="linear", keepdims=False)
form("unique", _unique, lambda axis, **extras: 1 + sum(extras.values()), axis=None, **_EXTRAS)
form("interp", _interp, x_is_scalar=False, x_scalar=0, left=None, right=None, period=None)
form("cross", _cross, axisa=-1, axisb=-1, axisc=-1)
form("polyval", np.polyval)

# Linear algebra. `cholesky` and `eigh` themselves read the lower triangle.


def _eigvalsh(a: ndarray, UPLO: str) -> ndarray:
    check_choice("UPLO", UPLO, "L", "U")
    return np.linalg.eigvalsh(a, upper=UPLO == "U")


def _pinv(a: ndarray, rtol: ndarray, hermitian: bool) -> ndarray:
    return np.linalg.pinv(a, rtol, hermitian)


form("eigvalsh", _eigvalsh, UPLO="L")
form("eigvals", np.linalg.eigvals)
form("pinv", _pinv, hermitian=False)
Op(
    "np_upper_cholesky",
    formula=lambda a: np.linalg.cholesky(a, upper=True),
    mxnet=Spelling("_npi_cholesky", {"lower": False}),
)
Op[Arrays](
    "np_upper_eigh",
    formula=lambda a: np.linalg.eigh(a, upper=True),
    outputs=2,
    mxnet=Spelling("_npi_eigh", {"UPLO": "U"}),
)

# Shapes


def _delete(x: ndarray, *places: ndarray, axis: int | None, int_ind: Any, **bounds: Any) -> Any:
    """Without the slices at an array of places, at one index, or in a range."""
    x, axis = on_axis(x, axis)
    if places:
        kept = np.ones(x.shape[axis], "bool")
        kept[places] = False
        return x.take(kept.nonzero()[0], axis)
    size = x.shape[axis]
    if int_ind is None:
        gaps = sorted(range(size)[bounds["start"] : bounds["stop"] : bounds["step"]])
    elif -size <= int_ind < size:
        gaps = [int_ind + size if int_ind < 0 else int_ind]
    else:
        raise ShapeError(f"delete: axis {axis} of shape {x.shape} has no index {int_ind}")
    edges = itertools.pairwise([-1, *gaps, size])
    return join([cut(x, axis, before + 1, after) for before, after in edges], axis)


def _insert(x: ndarray, *values: ndarray, axis: int | None, int_ind: int, val: Any) -> ndarray:
    """As in NumPy, the first axis of the values counts the new slices."""
    x, axis = on_axis(x, axis)
    new = np.array(filled_in(values, val=val)[0], x.dtype)
    new = move_axis(new.reshape((1,) * (x.ndim - new.ndim) + new.shape), 0, axis)
    new = np.broadcast_to(new, resized(x.shape, axis, new.shape[axis]))
    return join([cut(x, axis, None, int_ind), new, cut(x, axis, int_ind, None)], axis)


def _at_least(ndim: int) -> None:
    form(
        f"atleast_{ndim}d",
        lambda *arrays, num_args: tuple(at_least(x, ndim).copy() for x in arrays),
        lambda num_args: num_args,
        num_args=REQUIRED,
    )


_RANGE = ("start", "stop", "step")

form("delete", _delete, axis=None, int_ind=None, **dict.fromkeys(_RANGE))
Op(
    "np_insert",
    attrs={"axis": None, "int_ind": REQUIRED, "val": None},
    formula=_insert,
    mxnet=Spelling("_npi_insert_scalar", {}, dict.fromkeys(_RANGE, (None,))),
)
for _ndim in (1, 2, 3):
    _at_least(_ndim)

# New arrays


def _window(name: str, *weights: float) -> None:
    """Σₖ weights[k] cos kt, for M angles t from -π to π."""

    def formula(M: int, dtype: str) -> ndarray:
        angles = np.linspace(-math.pi if M > 1 else 0, math.pi, M, dtype="float64")
        terms = [weight * np.cos(k * angles) for k, weight in enumerate(weights)]
        return sum(terms[1:], terms[0]).astype(dtype)

    form(name, formula, M=REQUIRED, dtype="float32")


def _tril_indices(n: int, k: int, m: int) -> tuple[ndarray, ndarray]:
    expect_at_least("the size", (n, m), 0)
    inside = np.tri(n, m, k).flatten()
    count = sum(min(max(row + k + 1, 0), m) for row in range(n))
    return np.divmod(top_positions(inside, k=count), m)


_window("hanning", 0.5, 0.5)
_window("hamming", 0.54, 0.46)
_window("blackman", 0.42, 0.5, 0.08)
form("tril_indices", _tril_indices, 2, n=REQUIRED, k=0, m=REQUIRED)
form(
    "indices",
    lambda dimensions, dtype: np.indices(tuple(dimensions), dtype),
    dimensions=REQUIRED,
    dtype="int64",
)
form(
    "logspace",
    lambda start, stop, **options: np.logspace(float(start), float(stop), **options),
    **dict.fromkeys(["start", "stop", "num"], REQUIRED),
    endpoint=True,
    base=10,
    dtype="float32",
)

# Samplers


def _bernoulli(*arrays: ndarray, is_logit: bool, size: Shape | None, dtype: str, **p: Any) -> Any:
    role = "logit" if is_logit else "prob"
    (chance,) = filled_in(arrays, **{role: p[role]})
    return bernoulli(size=size, dtype=dtype, **{role: chance})


_SAMPLERS: dict[str, tuple[Callable[..., ndarray], str]] = {
    "gumbel": (np.random.gumbel, "loc scale"),
    "logistic": (np.random.logistic, "loc scale"),
    "laplace": (np.random.laplace, "loc scale"),
    "gamma": (np.random.gamma, "shape scale"),
    "exponential": (np.random.exponential, "scale"),
    "rayleigh": (np.random.rayleigh, "scale"),
    "weibull": (np.random.weibull, "a"),
    "pareto": (np.random.pareto, "a"),
    "powerd": (np.random.power, "a"),
}


def _from_function(name: str, function: Callable[..., ndarray], roles: str) -> None:
    sampler(name, lambda shape, dtype, *parameters: function(*parameters, shape), *roles.split())


for _name, _row in _SAMPLERS.items():
    _from_function(_name, *_row)
form(
    "bernoulli", _bernoulli, prob=None, logit=None, is_logit=False, size=None, dtype="float32"
).pure = False
