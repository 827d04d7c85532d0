"""Run a model on images, arrays or random numbers."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as onp

from minigluon.cli import inputs, model_files, options, pictures
from minigluon.cli.terminal import say, show_table, with_size
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data
from minigluon.formats import params
from minigluon.formats.image_lists import read_rows

_IMAGES_AT_ONCE = 32
_MOST_ROWS = 10  # of an array; images are all shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_arguments(parser)
    parser.add_argument(
        "data",
        nargs="*",
        default=[],
        metavar="[NAME=]FILE",
        help=f"{inputs.FILES_HELP} (default: random numbers of --shape)",
    )
    inputs.add_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="an .npz for the outputs, or .npy for one"
    )
    about = f"rows in one call (default: {_IMAGES_AT_ONCE} images, or all of an array)"
    options.add_count(parser, "--batch-size", about)
    about = "how many of a row's largest values to show (default: %(default)s)"
    options.add_count(parser, "--top", about, default=5, metavar="K")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="a class's name on each line")
    pictures.add_arguments(parser)


def _statistics(data: Data) -> list[str]:
    if not data.size:
        return [""] * 3
    with onp.errstate(invalid="ignore", over="ignore"):
        return [f"{float(x):.5g}" for x in (data.min(), data.mean(dtype=float), data.max())]


def _show_largest(
    name: str, scores: Data, count: int, images: Sequence[Path], classes: Sequence[str]
) -> None:
    names: Sequence[object] = classes if len(classes) == scores.shape[1] else range(scores.shape[1])
    titles: Sequence[object] = images
    if len(images) != len(scores):
        titles = range(min(len(scores), _MOST_ROWS))
    rows = []
    for title, row in zip(titles, scores, strict=False):
        best = onp.argsort(-row.astype(float), kind="stable")[:count]
        rows.append((title, "  ".join(f"{names[index]}: {row[index]:.4g}" for index in best)))
    show_table(("row", f"largest in {name}"), rows)
    if len(titles) < len(scores):
        say(f"and {len(scores) - len(titles)} more rows, which --output saves")


def _check_output(path: Path, count: int) -> None:
    if path.suffix.lower() not in ((".npz", ".npy") if count == 1 else (".npz",)):
        raise ArgumentError(
            f"--output is '{path}'; expected an .npz, or an .npy for a model with one output "
            f"(this has {count})"
        )


def run(arguments: argparse.Namespace) -> None:
    opened = model_files.open_model(arguments)
    names, path = opened.outputs, arguments.output
    if path:
        _check_output(path, len(names))
        sources = [file for _, file in map(inputs.named_file, arguments.data)]
        if path.exists() and any(map(path.samefile, sources)):
            raise ArgumentError(f"'{path}' holds the input; choose another name")
        model_files.prepare_output(path, opened.files)
    classes = read_rows(arguments.classes, " ".join, "a name") if arguments.classes else []
    described = inputs.Inputs(opened, arguments)
    given = arguments.data or pictures.has_options(arguments)
    batch = described.read(arguments.data) if given else described.random()
    size = arguments.batch_size or (_IMAGES_AT_ONCE if described.images else None)
    results = inputs.predict(opened.block(), inputs.split(batch, size))
    outputs = dict(zip(names, results, strict=True))
    scores = {
        name: data.reshape(data.shape[:2])
        for name, data in outputs.items()
        if data.ndim > 1 and data.size and set(data.shape[2:]) <= {1}
    }
    if path:
        if path.suffix.lower() == ".npy":
            params.save_npy(path, *outputs.values())
        else:
            params.save_npz(path, outputs)
    if arguments.classes and all(data.shape[1] != len(classes) for data in scores.values()):
        raise ArgumentError(
            f"'{arguments.classes}' names {len(classes)} classes, but the outputs are "
            f"{inputs.describe(outputs)}"
        )

    say(f"{'Input' if given else 'Random input'}: {inputs.describe(batch)}")
    show_table(
        ("output", "dtype", "shape", "min", "mean", "max"),
        [(name, data.dtype, data.shape, *_statistics(data)) for name, data in outputs.items()],
    )
    for name, data in scores.items():
        _show_largest(name, data, arguments.top, described.images, classes)
    if path:
        say()
        say(f"Wrote {with_size(path)}")
