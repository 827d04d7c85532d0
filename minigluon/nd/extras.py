"""The functions of `mx.nd.contrib` that are no operators: control flow and tests of numbers.

The control flow is that of `npx`, with `NDArray`s on the way in and out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minigluon.core import tree
from minigluon.graph.faces import plain
from minigluon.nd.ndarray import NDArray, from_np
from minigluon.npx import control_flow

__all__ = ["cond", "foreach", "isfinite", "isinf", "isnan", "while_loop"]


def _each(change: Callable[[Any], Any], nested: Any) -> Any:
    arrays, structure = tree.flatten(nested)
    return tree.unflatten(structure, map(change, arrays))


def _on_faces(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _each(plain, function(*_each(from_np, args)))


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """As `npx.foreach`. A row of a vector has the shape that indexing gives it."""

    def step(row: Any, states: Any) -> Any:
        return body(_each(lambda x: x[...], row), states)

    data, states = _each(plain, (data, init_states))
    return _each(from_np, control_flow.foreach(_on_faces(step), data, states, name))


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:
    """As `npx.while_loop`."""
    arguments = _on_faces(cond), _on_faces(func), _each(plain, loop_vars), max_iterations, name
    return _each(from_np, control_flow.while_loop(*arguments))


def cond(
    pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    """`then_func()` if the one element of `pred` is not 0, or else `else_func()`."""
    branches = _on_faces(then_func), _on_faces(else_func)
    return _each(from_np, control_flow.cond(plain(pred), *branches, name=name))


def isnan(data: NDArray) -> Any:
    """1 where the element is NaN, and 0 elsewhere."""
    return data != data


def isinf(data: NDArray) -> Any:
    """1 where the element is infinite, and 0 elsewhere."""
    return abs(data) == math.inf


def isfinite(data: NDArray) -> Any:
    """1 where the element is neither NaN nor infinite, and 0 elsewhere."""
    return abs(data) < math.inf
