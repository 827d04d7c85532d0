"""`nd._internal` and `sym._internal`: operators by the private names that files have for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigluon.formats.mxnet import spellings, versions
from minigluon.formats.mxnet.symbol import _arity
from minigluon.nd.ndarray import apply
from minigluon.nd.table import Signature
from minigluon.sym import constructors


class _Internal:
    def __init__(self, apply: Callable[..., Any]) -> None:
        self._apply = apply

    def __getattr__(self, name: str) -> Callable[..., Any]:
        operator = versions.RENAMED.get(name, name)
        if operator not in spellings.by_name():
            raise AttributeError(f"there is no operator {name!r}")
        op = spellings.by_name()[operator][0][0]
        count = _arity(op)[0]
        inputs = {1: ("data",), 2: ("lhs", "rhs")}.get(
            count, tuple(f"arg{n}" for n in range(count))
        )
        return functools.partial(self._apply, Signature(name, operator, inputs, tuple(op.attrs)))


of_arrays, of_symbols = _Internal(apply), _Internal(constructors.apply)
