"""The gamma function, its relatives and the inverse error function, computed by SciPy."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.core.extras import how_to_install
from minigluon.core.op import Op, Rule
from minigluon.core.types import ArrayType, Data, floating
from minigluon.ops.checks import expect_at_least
from minigluon.ops.elementwise import exp, quiet, unary


def scipy_module(name: str, purpose: str) -> Any:
    """A module of SciPy, which is optional and slow to import."""
    try:
        return getattr(__import__("scipy", fromlist=[name]), name)
    except ImportError:
        raise UnsupportedError(f"{purpose} needs SciPy: {how_to_install('scipy')}") from None


def scipy_special(purpose: str) -> Any:
    return scipy_module("special", purpose)


def _evaluate(name: str, x: Data, *leading: int) -> Any:
    result = getattr(scipy_special(name), name)(*leading, x)
    return quiet(result.astype)(floating(x.dtype))  # SciPy has no float16, and may widen


def _from_scipy(name: str, grad: Rule) -> Op:
    return unary(name, lambda x: _evaluate(name, x), floating, grad, name)


def _polygamma_type(x: ArrayType, order: int) -> ArrayType:
    expect_at_least("order", order, 1)
    return x.with_dtype(floating(x.dtype))


def _polygamma_grad(dy: ndarray, y: ndarray, x: ndarray, order: int) -> Any:
    return dy * polygamma(x, order=order + 1)


# The derivatives of digamma.
polygamma: Op = Op(
    "polygamma",
    attrs={"order": 1},
    infer=_polygamma_type,
    compute=lambda x, order: _evaluate("polygamma", x, order),
    grad=[_polygamma_grad],
)
digamma = _from_scipy("digamma", lambda dy, y, x: dy * polygamma(x))
gammaln = _from_scipy("gammaln", lambda dy, y, x: dy * digamma(x))
gamma = _from_scipy("gamma", lambda dy, y, x: dy * y * digamma(x))
erfinv = _from_scipy("erfinv", lambda dy, y, x: dy * (math.sqrt(math.pi) / 2) * exp(y * y))
