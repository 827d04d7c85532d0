"""Make an INT8 model, calibrated on images or arrays, and compare it with the original."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import numpy as onp

from minigluon.cli import inputs, model_files, options, pictures
from minigluon.cli.terminal import say, show_table, with_size
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data
from minigluon.quantization import quantize_net
from minigluon.quantization.fidelity import relative_error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_arguments(parser)
    parser.add_argument("output", metavar="OUTPUT", help="the prefix of the new files")
    parser.add_argument(
        "--calib",
        action="append",
        required=True,
        metavar="[NAME=]FILE",
        help=f"typical inputs: {inputs.FILES_HELP}; may be repeated",
    )
    inputs.add_arguments(parser)
    about = "use at most so many, evenly spaced (default: %(default)s)"
    options.add_count(parser, "--samples", about, default=256)
    options.add_count(parser, "--batch-size", "default: %(default)s", default=16)
    parser.add_argument(
        "--exclude", action="append", metavar="LAYER", help="leave it in float; may be repeated"
    )
    parser.add_argument(
        "--mode",
        choices=("naive", "entropy", "mse", "percentile"),
        default="naive",
        help="naive, the default, keeps the whole range of the data; the others cut off outliers",
    )
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="SHARE",
        help="layers take slower forms until the outputs' error is under this, such as 0.05",
    )
    parser.add_argument("--report", action="store_true", help="show each layer's error and time")
    pictures.add_arguments(parser)


def _difference(exact: Data, rough: Data) -> tuple[str, str]:
    has_classes = exact.ndim == 2 and exact.shape[1] > 1
    same = f"{onp.mean(exact.argmax(1) == rough.argmax(1)):.1%}" if has_classes else ""
    return f"{relative_error([rough], [exact]):.2%}", same


def _calibration_data(opened: model_files.Opened, arguments: argparse.Namespace) -> dict[str, Data]:
    batch = inputs.Inputs(opened, arguments).read(arguments.calib, arguments.samples)
    if count := inputs.row_count(batch):
        rows = inputs.spread(count, arguments.samples)
        batch = {name: data[rows] for name, data in batch.items()}
    for name, data in batch.items():
        if not onp.isfinite(data).all():
            raise ArgumentError(f"the data for {name!r} holds NaN or infinity")
        extent = f"from {data.min():.4g} to {data.max():.4g}"
        say(f"Calibrating on {inputs.describe({name: data})}, {extent}")
    return batch


def run(arguments: argparse.Namespace) -> None:
    opened = model_files.open_model(arguments)
    prefix = arguments.output.removesuffix("-symbol.json")
    if prefix.lower().endswith((".onnx", "/", os.sep)):
        raise ArgumentError(
            f"OUTPUT is '{prefix}'; expected a prefix such as 'models/net-int8'. "
            "'minigluon convert' then makes ONNX of it"
        )
    for ending in ("-symbol.json", "-0000.params"):
        model_files.prepare_output(Path(prefix + ending), opened.files)
    batches = inputs.split(_calibration_data(opened, arguments), arguments.batch_size)
    block = opened.block()
    quantized = quantize_net(
        block,
        calib_data=batches,
        calib_mode=arguments.mode,
        max_error=arguments.max_error,
        exclude_layers=arguments.exclude,
    )
    if arguments.report:
        table = quantized.report().table()
        show_table(table.header, table.rows)
    exact, rough = inputs.predict(block, batches), inputs.predict(quantized, batches)
    show_table(
        ("output", "relative error", "same largest class"),
        [(x, *_difference(*pair)) for x, *pair in zip(opened.outputs, exact, rough, strict=True)],
    )
    say()
    say(f"Wrote {' and '.join(with_size(Path(file)) for file in quantized.export(prefix))}")
