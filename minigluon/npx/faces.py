"""What the operator functions share in handling their arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from minigluon.core.array import as_attribute, deliver, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Shape, as_tuple

Result = TypeVar("Result")

_ADDED = [
    inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in ("out", "name")
]


def takes_out(function: Callable[..., Result]) -> Callable[..., Result]:
    """Add the keywords `out` and `name`, which MXNet's generated functions have."""

    @functools.wraps(function)
    def face(*args: Any, out: Any = None, name: str | None = None, **options: Any) -> Any:
        result = function(*args, **options)
        return result if out is None else _deliver_all(result, out)

    own = inspect.signature(function)
    parameters = sorted([*own.parameters.values(), *_ADDED], key=lambda parameter: parameter.kind)
    vars(face)["__signature__"] = own.replace(parameters=parameters)
    note = "`out=` receives the result. `name=` has no effect."
    face.__doc__ = f"{(function.__doc__ or '').rstrip()}\n\n    {note}\n    "
    return face


def _deliver_all(result: Any, out: Any) -> Any:
    results, targets = (x if isinstance(x, list | tuple) else [x] for x in (result, out))
    if len(targets) != len(results) or not all(isinstance(x, ndarray) for x in targets):
        raise ArgumentError(f"out must hold {len(results)} array(s), one for each result")
    for array, target in zip(results, targets, strict=True):
        deliver(array, target)
    return out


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
