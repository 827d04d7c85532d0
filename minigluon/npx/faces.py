"""What the operator functions of `npx`, `mx.nd` and `mx.sym` share in handling arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, deliver, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.introspection import Function, add_note
from minigluon.core.types import Shape, as_tuple

Result = TypeVar("Result")


def takes_out(function: Function) -> Function:
    """Document the keywords `out` and `name`, which MXNet's generated functions have."""
    add_note(function, "`out=` receives the result. `name=` has no effect.")
    return function


def into(out: Any, result: Result) -> Result:
    """Honour an `out=` argument, which is an array for each result."""
    if out is None:
        return result
    results: list[Any] = listed(result)
    targets = listed(out)
    if len(targets) != len(results) or not all(isinstance(x, ndarray) for x in targets):
        raise ArgumentError(f"out must hold {len(results)} array(s), one for each result")
    for array, target in zip(results, targets, strict=True):
        deliver(array, target)
    return cast("Result", out)


def sizes(value: Any, rank: int = 1) -> Shape:
    """Integers as an attribute: none for None, and a single one repeated `rank` times."""
    return () if value is None else as_tuple(as_attribute(value), rank)


def one_or_list(results: tuple[ndarray, ...]) -> Any:
    return results[0] if len(results) == 1 else list(results)


def optional_input(name: str, array: ndarray | None, flag: str, wanted: bool) -> list[ndarray]:
    """The input that the option `flag` announces, in a list that is otherwise empty."""
    if (array is not None) != bool(wanted):
        raise ArgumentError(f"{name} and {flag}=True go together; got only one of them")
    return [] if array is None else [array]


def biases(bias: ndarray | None, no_bias: bool) -> list[ndarray]:
    """The bias in a list, which `no_bias` leaves empty."""
    if no_bias:
        return []
    if bias is None:
        raise ArgumentError("no_bias is False, but there is no bias")
    return [bias]


VARIADIC = ("*data",)  # the inputs of an operator that takes any number


def parse_call(
    operator: str,
    inputs: tuple[str, ...],
    attributes: tuple[str, ...],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a call into its inputs, None where left out, and its other arguments, all by name."""
    if inputs == VARIADIC:
        inputs = tuple(f"arg{index}" for index in range(len(args)))
    positional = dict(zip(inputs + attributes, args, strict=False))
    if len(positional) < len(args) or positional.keys() & kwargs.keys():
        expected = ", ".join(inputs + attributes)
        raise TypeError(f"{operator} got too many arguments, or one twice; it takes {expected}")
    others = positional | kwargs
    return {name: others.pop(name, None) for name in inputs}, others


def require_inputs(operator: str, inputs: Mapping[str, object]) -> None:
    """Raise if an input was left out."""
    for name, array in inputs.items():
        if array is None:
            raise ArgumentError(f"{operator} needs an array for {name!r}")
