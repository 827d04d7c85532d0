"""Image files as the input of a model."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as onp

from minigluon import image
from minigluon.cli import options
from minigluon.core.errors import ArgumentError
from minigluon.core.files import is_clutter
from minigluon.core.types import Data, Shape
from minigluon.formats import images

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".jpe",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".pbm",
    ".pnm",
)
_CHANNELS = (1, 3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "images",
        "An image is cropped and scaled to --shape. The model gets (pixel - mean) / std, with "
        "pixels from 0 to 255.",
    )
    for flag, default in (("--mean", 0), ("--std", 1)):
        explanation = f"one number, or one for each channel (default: {default})"
        group.add_argument(flag, type=options.numbers, metavar="X[,X,X]", help=explanation)
    group.add_argument("--bgr", action="store_true", help="blue first, as OpenCV reads images")


def has_options(arguments: argparse.Namespace) -> bool:
    return bool(arguments.mean or arguments.std or arguments.bgr)


def is_image(path: Path) -> bool:
    """Whether a file is named like an image, or starts like one."""
    if path.suffix.lower() in SUFFIXES or not path.is_file():
        return path.suffix.lower() in SUFFIXES
    with path.open("rb") as file:
        start = file.read(16)
    return images.is_image(start)


def in_folder(folder: Path) -> list[Path]:
    """The images at any depth, apart from hidden ones, in order of name."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if not any(map(is_clutter, path.relative_to(folder).parts))
        and path.is_file()
        and is_image(path)
    ]
    if not found:
        raise FileNotFoundError(f"there are no images ({', '.join(SUFFIXES)}) in '{folder}'")
    return found


def own_size(path: Path) -> Shape:
    """Height and width."""
    return image.imread(path).shape[:2]


def _pixels(path: Path, height: int, width: int, channels: int) -> Data:
    """The largest part in the middle that has the right proportions, scaled."""
    pixels = image.imread(path, flag=int(channels == 3))
    scale = min(pixels.shape[0] / height, pixels.shape[1] / width)
    part, _ = image.center_crop(pixels, [max(1, round(scale * size)) for size in (width, height)])
    return image.imresize(part, width, height, interp=3 if scale > 1 else 1).asnumpy()


def read(paths: Sequence[Path], shape: Shape, arguments: argparse.Namespace) -> Data:
    """A float32 batch of the images, whose other sizes are those of `shape`."""
    if len(shape) != 4 or (shape[1] not in _CHANNELS and shape[3] not in _CHANNELS):
        raise ArgumentError(
            f"images cannot have the shape {shape}; expected batch,channels,height,width or "
            "batch,height,width,channels, with 1 or 3 channels"
        )
    channels_first = shape[1] in _CHANNELS
    height, width, channels = (*shape[2:], shape[1]) if channels_first else shape[1:]
    mean, std = arguments.mean or (0,), arguments.std or (1,)
    if not {len(mean), len(std)} <= {1, channels} or 0 in std:
        raise ArgumentError(
            f"--mean is {mean} and --std is {std}; expected one number or one for each of "
            f"{channels} channels, and no std of 0"
        )
    batch = onp.stack([_pixels(path, height, width, channels) for path in paths])
    batch = batch[..., ::-1] if arguments.bgr else batch
    batch = (batch - onp.array(mean, "float32")) / onp.array(std, "float32")
    result: Data = batch.transpose(0, 3, 1, 2) if channels_first else batch
    return result
