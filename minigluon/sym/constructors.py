"""Making symbols: variables, groups and the classic operators."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from minigluon.core.array import as_attribute
from minigluon.core.errors import ArgumentError, DTypeError
from minigluon.core.types import as_dtype, as_tuple
from minigluon.formats.mxnet import attributes
from minigluon.formats.mxnet.model import Label, written_hints
from minigluon.graph.edits import new_node
from minigluon.nd import calls
from minigluon.nd.ndarray import require_dense
from minigluon.nd.table import Signature
from minigluon.sym import names
from minigluon.sym.symbol import Symbol
from minigluon.sym.vertex import Vertex


def _hints(given: Mapping[str, Any]) -> dict[str, str]:
    for key in itertools.filterfalse(calls.is_hint, given):
        raise ArgumentError(f"{key!r} is not a hint; write one of your own as '__{key}__'")
    return written_hints(given)


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """A variable: data or a parameter. All but its name are hints, kept as `__shape__` and so on.

    Shapes are inferred from the hints, and a `SymbolBlock` makes its parameters by them.
    """
    require_dense(stype)
    hints = _hints({"lr_mult": lr_mult, "wd_mult": wd_mult, "__init__": init})
    label = Label.of_variable(
        name,
        None if shape is None else as_tuple(as_attribute(shape)),
        None if dtype is None else as_dtype(dtype),
        hints | _hints({**(attr or {}), **kwargs}),
    )
    return Symbol(Vertex(label.variable(), label).heads)


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all these."""
    heads = [head for symbol in symbols for head in _checked(symbol, "a group's member")._heads]
    if not heads:
        raise ArgumentError("a group needs at least one symbol")
    return Symbol(heads)


def _checked(symbol: Any, role: str) -> Symbol:
    if not isinstance(symbol, Symbol):
        raise DTypeError(f"{role} is {type(symbol).__name__}; expected a Symbol")
    return symbol


def apply(
    signature: Signature,
    /,
    *args: Any,
    name: str | None = None,
    attr: Mapping[str, str] | None = None,
    **kwargs: Any,
) -> Symbol:
    """A new node. Each input that is left out becomes a variable `NAME_INPUT`, with its hints."""
    hints = _hints({**(attr or {}), **{k: kwargs.pop(k) for k in list(kwargs) if calls.is_hint(k)}})
    call = calls.read_call(signature, args, kwargs)
    name = names.new_name(name, signature.function.lower())
    heads = []
    for role, given in call.inputs.items():
        symbol = var(f"{name}_{role}", hints) if given is None else given
        heads.append(_checked(symbol, f"{role} of {name}").sole_output(f"{role} of {name}"))
    node = new_node(call.op, (head.value for head in heads), name, **call.attrs)
    text = {key: attributes.to_mxnet(value) for key, value in call.given.items()}
    label = Label(name, call.operator, text | hints)
    return Symbol(Vertex(node, label, tuple(head.vertex for head in heads)).heads)


FUNCTIONS = calls.main_functions(apply)
calls.add_methods(Symbol, FUNCTIONS, (Symbol, *calls.NUMBERS))
Symbol.astype = FUNCTIONS["cast"]  # type: ignore[attr-defined]
