"""Show a model's inputs, outputs, operators and parameters."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping

from minigluon.cli import inputs, model_files
from minigluon.cli.model_files import Opened
from minigluon.cli.terminal import as_option, say, show_table, with_size
from minigluon.core.types import ArrayType, Data
from minigluon.formats import params
from minigluon.graph.ir import Value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument("--layers", action="store_true", help="list every layer")
    parser.add_argument("--arrays", action="store_true", help="list every parameter")


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


def _totals(arrays: Mapping[str, Data]) -> str:
    counts = Counter[str]()
    for data in arrays.values():
        counts[data.dtype.name] += data.size
    values = " and ".join(f"{count:,} {dtype}" for dtype, count in counts.most_common())
    return f"{len(arrays)} arrays with {values or 'no'} values"


def _show_arrays(arrays: Mapping[str, Data]) -> None:
    show_table(("array", "dtype", "shape"), [(k, x.dtype, x.shape) for k, x in arrays.items()])


def _show_layers(opened: Opened, types: Mapping[Value, ArrayType]) -> None:
    rows = []
    for node in opened.model.graph.nodes:
        label = opened.model.labels[node]
        size = sum(opened.arrays[v.name].size for v in node.inputs if v.name in opened.arrays)
        shapes = " ".join(str(types[value].shape) for value in node.outputs if value in types)
        rows.append((label.name, label.operator, f"{size:,}" if size else "", shapes))
    show_table(
        ("layer", "operator", "parameters", "output" if any(row[3] for row in rows) else ""), rows
    )


def _show_graph(opened: Opened, arguments: argparse.Namespace) -> None:
    described, graph = inputs.Inputs(opened, arguments), opened.model.graph
    known = described.known_types()
    types = opened.types(known) if known else {}
    say(f"parameters  {_totals(opened.arrays)}")
    for title, names, remark in (
        ("missing", opened.missing, "the graph needs these"),
        ("unused", opened.unused, "the graph does not read these"),
        ("labels", opened.labels, "only training needs these"),
    ):
        if names:
            say(f"{title:<12}{_some(names)} ({remark})")

    example = None if known else opened.example_shape()
    hint = f"; {as_option(example)} is one that fits the weights" if example else ""
    shapes = {value.name: kind.shape for value, kind in types.items()}
    show_table(
        ("input", "dtype", "shape"),
        [(x, described.dtype(x), shapes.get(x, f"not recorded{hint}")) for x in opened.inputs],
    )
    kinds = [
        types[value][::-1] if value in types else ("", "follows from --shape")
        for value in graph.outputs
    ]
    show_table(
        ("output", "dtype", "shape"), [(x, *y) for x, y in zip(opened.outputs, kinds, strict=True)]
    )
    counts = Counter(opened.model.labels[node].operator for node in graph.nodes)
    show_table(("operator", "count"), counts.most_common())
    if arguments.layers:
        _show_layers(opened, types)
    if arguments.arrays:
        _show_arrays(opened.arrays)


def run(arguments: argparse.Namespace) -> None:
    files = model_files.find_files(arguments)
    about_graph = arguments.layers or arguments.layer or arguments.shape or arguments.dtype
    if files.params and not files.symbol and not about_graph:
        arrays = params.load(files.params)
        if not isinstance(arrays, dict):
            items = arrays if isinstance(arrays, list) else [arrays]
            arrays = {str(index): data for index, data in enumerate(items)}
        say(f"{with_size(files.params)}: {_totals(arrays)}, and no symbol file beside it")
        _show_arrays(arrays)
        return
    opened = Opened(files, arguments.layer)
    for title, path in zip(("graph", "arrays"), files, strict=True):
        say(f"{title:<12}{with_size(path) if path else 'no file found'}")
    _show_graph(opened, arguments)
