"""Parsing a call of one of MXNet's operators, for `npx`, `mx.nd` and `mx.sym`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.core.errors import ArgumentError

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
