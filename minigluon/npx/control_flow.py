"""Branches and loops that depend on arrays, and stay branches and loops in a graph.

The functions given to them may use any array, block or parameter in reach. Results are copies.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from minigluon.core import tree
from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError, DTypeError
from minigluon.graph.control_flow.branch import as_condition, choose
from minigluon.graph.control_flow.loop import always, iterate
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import full

__all__ = ["cond", "foreach", "while_loop"]


class _Nesting:
    """Flattens results that must all be nested alike, and nests the final ones the same way."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._structure: tree.Structure = None

    def flatten(self, nested: Any) -> list[ndarray]:
        arrays, structure = tree.flatten(nested, self._refuse, records=True)
        if self._structure is None:
            self._structure = structure
        elif _outline(structure) != _outline(self._structure):
            first, second = (
                tree.unflatten(s, itertools.repeat("array")) for s in (self._structure, structure)
            )
            raise ArgumentError(f"{self._what} are nested as {first}, and then as {second}")
        return arrays

    def unflatten(self, arrays: Any) -> Any:
        return tree.unflatten(self._structure, arrays)

    def _refuse(self, leaf: Any) -> None:
        if leaf is not None:
            raise DTypeError(f"{self._what} must be minigluon arrays or None; got {leaf!r}")


def _outline(structure: tree.Structure) -> Any:
    """The structure, without the difference between a list and a tuple."""
    if structure == tree.ARRAY or len(structure) == 2:
        return structure
    return structure[1], [_outline(child) for child in structure[2]]


def _condition(value: Any) -> ndarray:
    if isinstance(value, ndarray):
        return as_condition(value)
    return full(shape=(), value=bool(value), dtype="bool")


def _pair(result: Any, name: str) -> tuple[Any, Any]:
    if not isinstance(result, list | tuple) or len(result) != 2:
        raise ArgumentError(f"{name} must return a pair: the step's outputs and the new states")
    return result[0], result[1]


def cond(
    pred: Any,
    then_func: Callable[..., Any],
    else_func: Callable[..., Any],
    inputs: Any = (),
    name: str = "cond",
) -> Any:
    """`then_func(*inputs)` if `pred(*inputs)` holds, or else `else_func(*inputs)`.

    `pred` may also be the condition itself: an array of one element. Only one branch runs. In a
    hybridized block, both must give the same shapes and dtypes. `name` has no effect.
    """
    arguments, results = listed(inputs), _Nesting("the results of the branches")
    return results.unflatten(
        choose(
            _condition(pred(*arguments) if callable(pred) else pred),
            lambda: results.flatten(then_func(*arguments)),
            lambda: results.flatten(else_func(*arguments)),
            tree.flatten(arguments)[0],
        )
    )


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """Run `outputs, states = body(row, states)` for each row along the first axis of `data`.

    Returns the outputs stacked along a new first axis, and the last states. Data, states and
    outputs are each an array or nested lists of arrays. `name` has no effect.
    """
    rows, states, outputs = _Nesting("the data"), _Nesting("the states"), _Nesting("the outputs")
    sequences, first = rows.flatten(data), states.flatten(init_states)
    if not sequences:
        raise ArgumentError("foreach needs at least one array of data")

    def step(*arrays: ndarray) -> list[ndarray]:
        result = body(rows.unflatten(arrays[len(first) :]), states.unflatten(arrays))
        produced, new = _pair(result, "the body of foreach")
        return [always(), *states.flatten(new), *outputs.flatten(produced)]

    looped = iterate(step, first, sequences)
    return outputs.unflatten(looped.outputs), states.unflatten(looped.states)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` holds.

    Returns the outputs stacked into `max_iterations` rows, with zeros after the last step, and
    the last variables. Outputs of None come back as an empty list. `name` has no effect.
    """
    if max_iterations is None:
        raise ArgumentError("while_loop needs max_iterations, which is the outputs' length")
    expect_at_least("max_iterations", max_iterations := as_attribute(max_iterations), 0)
    states, outputs = _Nesting("the loop variables"), _Nesting("the outputs")
    first = states.flatten(listed(loop_vars))

    def step(*arrays: ndarray) -> list[ndarray]:
        produced, new = _pair(func(*states.unflatten(arrays)), "the func of while_loop")
        stacked = outputs.flatten([] if produced is None else produced)
        following = states.flatten(listed(new))
        return [_condition(cond(*states.unflatten(following))), *following, *stacked]

    looped = iterate(step, first, length=max_iterations, go=_condition(cond(*listed(loop_vars))))
    last = states.unflatten(looped.states)
    is_bare = not isinstance(loop_vars, list | tuple)
    return outputs.unflatten(looped.outputs), last[0] if is_bare else last
