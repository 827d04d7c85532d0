"""Calling a built-in layer with symbols: its `forward` runs on arrays that have not even a type."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, NoReturn

from minigluon import nn
from minigluon.compat.v1.parameter import Parameter
from minigluon.core import tree
from minigluon.core.array import Storage, ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.state import CALLERS_MODE, modes, state
from minigluon.core.types import FLOAT32, DType
from minigluon.formats.mxnet.attributes import Encoder
from minigluon.formats.mxnet.model import Label
from minigluon.formats.mxnet.symbol import _write_operator
from minigluon.graph.edits import new_node
from minigluon.nn.layers.windows import Windowed
from minigluon.sym import names
from minigluon.sym.symbol import Symbol
from minigluon.sym.vertex import Vertex

# These layers name their node `PREFIX_fwd`, and programs look it up by that. Others number theirs.
_NAMING_LAYERS = (
    *(nn.Activation, nn.LeakyReLU, nn.PReLU, nn.Dense, nn.Dropout, nn.Embedding),
    *(nn.BatchNorm, nn.InstanceNorm, Windowed),
)


def _refuse(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "this layer needs its input's shape, so it cannot take a Symbol. Call it with arrays; "
        "after hybridize() and a call, export(None) gives the Symbol"
    )


class AllBut(NamedTuple):
    """The axes of a reduction, where their number is not known."""

    axis: int


class SymbolArray(ndarray):
    """A symbol with the methods of an array. `rank` is the one that its layer would insist on."""

    __slots__ = ("rank", "symbol")
    type = shape = _data = property(_refuse)

    def __init__(self, symbol: Symbol, rank: int | None = None) -> None:
        self.symbol, self.rank, self._storage = symbol, rank, Storage()
        self._source = self._grad = None

    @property
    def ndim(self) -> int:
        return self.rank or _refuse()

    @property
    def dtype(self) -> DType:
        """Losses ask only to choose their constants, and get float32's."""
        return FLOAT32 if getattr(state.trace, "is_loss", False) else _refuse()

    def sum(self, axis: Any = None, *args: Any, **kwargs: Any) -> ndarray:
        if isinstance(axis, AllBut):
            return SymbolArray(self.symbol.sum(axis.axis, exclude=True))
        return super().sum(axis, *args, **kwargs)

    def mean(self, axis: Any = None, *args: Any, **kwargs: Any) -> ndarray:
        if isinstance(axis, AllBut):
            return SymbolArray(self.symbol.mean(axis.axis, exclude=True))
        return super().mean(axis, *args, **kwargs)


class _SymbolTrace:
    """Takes the place of a trace, and makes a symbol of each operator."""

    assign = view = refuse_read = _refuse

    def __init__(self, first_name: str | None, is_loss: bool) -> None:
        self._next_name, self.is_loss = first_name, is_loss

    def watch(self, watched: Any) -> None:
        """A symbol has no guards."""

    note_write = note_shape = watch

    def calling(self, block: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def stand_for(self, param: Parameter) -> ndarray:
        return SymbolArray(param.var())

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        heads = [
            x.symbol.sole_output(op.name) if isinstance(x, SymbolArray) else _refuse()
            for x in inputs
        ]
        node = new_node(op, (head.value for head in heads), "", **attrs)
        operator, text = _write_operator(node, Encoder({}))
        stem = re.sub("^_np[ix]?|_", "", operator).lower()
        name, self._next_name = names.new_name(self._next_name, stem), None
        node.scope = name
        vertex = Vertex(node, Label(name, operator, text), tuple(head.vertex for head in heads))
        return op.bare([SymbolArray(Symbol([head])) for head in vertex.heads])


def has_symbols(args: Sequence[Any]) -> bool:
    return any(
        isinstance(x, Symbol | SymbolArray) or (isinstance(x, list | tuple) and has_symbols(x))
        for x in args
    )


def as_symbols(values: Any) -> Any:
    arrays, structure = tree.flatten(values)
    return tree.unflatten(structure, [getattr(x, "symbol", x) for x in arrays])


def as_arrays(values: Any, rank: int | None = None) -> Any:
    if isinstance(values, list | tuple):
        return type(values)(as_arrays(item, rank) for item in values)
    return SymbolArray(values, rank) if isinstance(values, Symbol) else values


def run(layer: nn.Block, forward: Callable[..., Any], symbols: Sequence[Any]) -> Any:
    """What a built-in layer's `forward` makes of these symbols."""
    trace = _SymbolTrace(
        "fwd" if isinstance(layer, _NAMING_LAYERS) else None, isinstance(layer, nn.Loss)
    )
    rank = layer._rank + 2 if isinstance(layer, Windowed) else None
    with modes(trace=trace, training=CALLERS_MODE, recording=False):
        return as_symbols(forward(*as_arrays(symbols, rank)))
