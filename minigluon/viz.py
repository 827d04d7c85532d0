"""MXNet's two ways of looking at a symbol. For a block, see `minigluon.debug`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.types import as_dtype
from minigluon.debug.picture import Picture
from minigluon.debug.table import Table
from minigluon.formats.mxnet import model_passes
from minigluon.formats.mxnet.model import WEIGHT_ENDINGS
from minigluon.graph.ir import Graph, Value
from minigluon.sym.symbol import Symbol

__all__ = ["plot_network", "print_summary"]


def _typed(symbol: Symbol, shapes: Any, dtypes: Mapping[str, Any]) -> tuple[Graph, set[Value]]:
    """The symbol's graph with the types that can be inferred, and its weights."""
    model = symbol.model()
    dtypes = {name: as_dtype(kind) for name, kind in dtypes.items()}
    known = model_passes.infer_types(model, shapes or {}, dtypes)
    graph = model_passes.retyped(model.graph, known)  # a copy, since symbols share their values
    return graph, {value for value in graph.inputs if value.name.endswith(WEIGHT_ENDINGS)}


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Picture:
    """A picture for a notebook, with the types that follow from the inputs' `shape` and `dtype`.

    `node_attrs` go into its DOT `source`. `save_format` has no effect: `save` goes by its name.
    """
    graph, weights = _typed(symbol, shape, dtype or {})
    return replace(
        Picture.of(graph, weights if hide_weights else ()), title=title, dot_attrs=node_attrs or {}
    )


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Sequence[int]] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (),
) -> None:
    """Print each layer with its result, its number of parameters and the layers that feed it.

    Columns take the width that they need, so `line_length` and `positions` have no effect.
    """
    graph, weights = _typed(symbol, shape, {})
    names = {value: value.name for value in graph.inputs if value not in weights}
    names |= {value: node.scope for value, node in graph.producers().items()}

    def count(values: Any) -> int:
        return sum(value.type.size for value in weights.intersection(values) if value.known_type)

    rows = [
        (
            f"{node.scope} ({node.label})",
            node.output.known_type or "",
            count(node.inputs),
            ", ".join(names[value] for value in node.inputs if value in names),
        )
        for node in graph.nodes
    ]
    print(Table(("layer", "result", "parameters", "inputs"), rows))  # noqa: T201
    print(f"Total params: {count(weights)}")  # noqa: T201
