"""Making symbols: variables, groups and the classic operators."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from minigluon.core.array import as_attribute
from minigluon.core.errors import ArgumentError, DTypeError, check_choice
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.types import as_dtype, as_tuple
from minigluon.formats.mxnet import attributes
from minigluon.formats.mxnet.model import Label, written_hints
from minigluon.graph.edits import new_node
from minigluon.nd import calls
from minigluon.nd.table import Signature
from minigluon.sym import names
from minigluon.sym.partial_shapes import UNKNOWN
from minigluon.sym.symbol import Symbol
from minigluon.sym.vertex import Vertex

STORAGE_TYPES = "default", "row_sparse", "csr"  # in the order of their numbers in files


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

    Shapes are inferred from the hints, and a `SymbolBlock` makes its parameters by them. Graphs
    compute densely, whatever the `stype`.
    """
    check_choice("stype", stype, None, *STORAGE_TYPES)
    hints = _hints({"lr_mult": lr_mult, "wd_mult": wd_mult, "__init__": init})
    if stype is not None:
        hints["__storage_type__"] = str(STORAGE_TYPES.index(stype))
    label = Label.of_variable(
        name,
        None if shape is None else as_tuple(as_attribute(shape)),
        None if dtype is None else as_dtype(dtype),
        hints | written_hints(names.scoped_attributes(attr)) | _hints(kwargs),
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
    hints = take_hints(attr, kwargs)
    call = calls.read_call(signature, args, kwargs)
    if Symbol.zero_is_unknown and not call.inputs and call.given.get("shape"):
        shape = tuple(size or UNKNOWN for size in as_tuple(call.given["shape"]))
        call.attrs["shape"] = call.given["shape"] = shape
    text = {key: attributes.to_mxnet(value) for key, value in call.given.items()}
    label = Label(names.new_name(name, signature.function.lower()), call.operator, text)
    return new_symbol(call.op, call.inputs, call.attrs, label, hints)


def take_hints(attr: Mapping[str, str] | None, kwargs: dict[str, Any]) -> dict[str, str]:
    """The hints of a call: those of the scopes, of `attr`, and those it takes out of `kwargs`."""
    named = {key: kwargs.pop(key) for key in list(kwargs) if calls.is_hint(key)}
    return _hints(names.scoped_attributes(attr) | named)


def new_symbol(
    op: AnyOp, inputs: Mapping[str, Any], attrs: Attrs, label: Label, hints: dict[str, str]
) -> Symbol:
    """A node, with a new variable for each input that is None."""
    name, heads = label.name, []
    for role, given in inputs.items():
        symbol = var(f"{name}_{role}", hints) if given is None else given
        heads.append(_checked(symbol, f"{role} of {name}").sole_output(f"{role} of {name}"))
    node = new_node(op, (head.value for head in heads), name, **attrs)
    label = replace(label, text=label.text | hints)
    return Symbol(Vertex(node, label, tuple(head.vertex for head in heads)).heads)


FUNCTIONS = calls.main_functions(apply)
calls.add_methods(Symbol, FUNCTIONS, (Symbol, *calls.NUMBERS))
Symbol.astype = FUNCTIONS["cast"]  # type: ignore[attr-defined]
