"""Write a model as ONNX, or its parameters as safetensors, npz or MXNet's .params."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import minigluon as mx
from minigluon.cli import inputs, model_files, options
from minigluon.cli.terminal import complain, say, with_size
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Shape
from minigluon.formats import params

_WRITERS = {
    ".safetensors": params.save_safetensors,
    ".npz": params.save_npz,
    ".params": params.save_mxnet,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_arguments(parser)
    parser.add_argument(
        "output", type=Path, metavar="OUTPUT", help=f"ends in .onnx, {', '.join(_WRITERS)}"
    )
    inputs.add_arguments(parser)
    about = "the axes of an ONNX input that take any size, such as 0,2,3 or none (default: 0)"
    options.add_named(parser, "--free", options.axes, "AXES", about)


def _freed(name: str, shape: Shape, axes: Sequence[int]) -> list[int | None]:
    if max(axes, default=-1) >= len(shape):
        raise ArgumentError(f"--free names axis {max(axes)}, but {name!r} has the shape {shape}")
    return [None if axis in axes else size for axis, size in enumerate(shape)]


def _to_onnx(arguments: argparse.Namespace) -> None:
    opened = model_files.open_model(arguments)
    described = inputs.Inputs(opened, arguments)
    batch, free = described.random(), described.by_name(arguments.free, "--free")
    shapes = [_freed(name, x.shape, free.get(name, range(x.ndim)[:1])) for name, x in batch.items()]
    model_files.prepare_output(arguments.output, opened.files)
    arrays = inputs.as_arrays(batch)
    export = partial(mx.onnx.export_block, opened.block(), arguments.output, *arrays)
    try:
        export(dynamic=shapes if free else True, output_names=opened.outputs)
    except mx.onnx.FixedAxis:
        if free:
            raise
        export(dynamic=False, output_names=opened.outputs)
        complain(f"warning: the graph allows no other batch size than in {inputs.describe(batch)}")


def _to_arrays(arguments: argparse.Namespace) -> None:
    if arguments.layer or arguments.shape or arguments.dtype or arguments.free:
        raise ArgumentError("--layer, --shape, --dtype and --free are only for ONNX")
    files = model_files.find_files(arguments)
    if files.params is None:
        raise FileNotFoundError(f"there is no .params file beside '{files.symbol}'; use --params")
    arrays = params.load_dict(files.params)
    model_files.prepare_output(arguments.output, files)
    _WRITERS[arguments.output.suffix.lower()](arguments.output, arrays)


def run(arguments: argparse.Namespace) -> None:
    suffix = arguments.output.suffix.lower()
    if suffix not in (".onnx", *_WRITERS):
        raise ArgumentError(
            f"the output is '{arguments.output}'; expected a name that ends in .onnx, "
            f"{', '.join(_WRITERS)}"
        )
    (_to_onnx if suffix == ".onnx" else _to_arrays)(arguments)
    say(f"Wrote {with_size(arguments.output)}")
