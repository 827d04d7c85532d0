"""The functions of `mx.nd.random` and `mx.sym.random`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from minigluon.nd import calls, meanings, table
from minigluon.ops.classic.random import DISTRIBUTIONS


def _signature(**defaults: Any) -> inspect.Signature:
    named = inspect.Parameter.POSITIONAL_OR_KEYWORD
    options = dict.fromkeys(["shape", "dtype", "ctx", "out", "name"])
    pairs = (defaults | options).items()
    return inspect.Signature([inspect.Parameter(n, named, default=value) for n, value in pairs])


def _sampler(found: calls.Functions, name: str) -> Callable[..., Any]:
    # Only here is the exponential distribution given by its mean, and not by its rate.
    by_mean = name == "exponential"
    defaults = {"scale": 1} if by_mean else DISTRIBUTIONS[name].defaults
    signature = _signature(**defaults)

    def sample(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        given = [options.pop(key, default) for key, default in defaults.items()]
        given = [1 / given[0]] if by_mean else given
        arrays = [x for x in given if not isinstance(x, calls.NUMBERS)]
        if not arrays:
            return found[f"random_{name}"](*given, **options)
        given = [arrays[0].zeros_like() + x if isinstance(x, calls.NUMBERS) else x for x in given]
        return found[f"sample_{name}"](*given, **options)

    vars(sample)["__signature__"] = signature
    sample.__name__ = sample.__qualname__ = name
    text = meanings.DISTRIBUTIONS[name].format(*defaults)
    sample.__doc__ = (
        f"Samples {text.replace('rate', 'mean') if by_mean else text}. With arrays as parameters,"
        " each element gets its own `shape` of them."
    )
    return sample


def functions(apply: Callable[..., Any], found: calls.Functions) -> calls.Functions:
    """The samplers, made of the main functions `found`."""
    samplers = {name: _sampler(found, name) for name in DISTRIBUTIONS}

    def randn(*shape: int, **options: Any) -> Any:
        """`normal`, with the sizes as separate arguments."""
        return samplers["normal"](shape=shape or None, **options)

    return samplers | calls.functions(apply, table.RANDOM) | {"randn": randn}
