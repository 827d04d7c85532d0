"""The models of the zoo as blocks of 1.x."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigluon import nn
from minigluon.compat.v1.adapters import adopt


def constructor(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the zoo that also takes a `prefix`, and whose model is one of 1.x."""

    @functools.wraps(function)
    def make(*args: Any, prefix: str | None = None, **kwargs: Any) -> Any:
        model = function(*args, **kwargs)
        return adopt(model, prefix) if isinstance(model, nn.Block) else model

    return make
