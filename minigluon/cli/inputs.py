"""An array for each input of a model: from files, or random ones of a given shape."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as onp

from minigluon import np
from minigluon.cli import options, pictures
from minigluon.cli.model_files import Opened
from minigluon.cli.terminal import as_option
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, DTypeError, FormatError, ShapeError
from minigluon.core.types import ArrayType, Data, DType, Shape
from minigluon.formats import params
from minigluon.nn.block import Block

T = TypeVar("T")
FILES_HELP = "an .npy, an .npz with the inputs by name, an image or a folder of images"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "of an input, such as {}; repeat it for several inputs"
    options.add_named(parser, "--shape", options.shape, "SHAPE", about.format("1,3,224,224"))
    options.add_named(parser, "--dtype", options.dtype, "DTYPE", about.format("int32"))


def named_file(source: str) -> tuple[str, Path]:
    """The parts of `[NAME=]FILE`."""
    name, _, file = source.partition("=")
    if not file or Path(source).exists():
        name, file = "", source
    return name, Path(file).expanduser()


def as_arrays(batch: Mapping[str, Data]) -> list[ndarray]:
    return [np.array(data, data.dtype) for data in batch.values()]


def describe(batch: Mapping[str, Data | ArrayType]) -> str:
    return ", ".join(f"{name} {x.dtype} {x.shape}" for name, x in batch.items())


def spread(count: int, most: int | None) -> list[int]:
    """Up to `most` evenly spaced positions below `count`, as a sorted dataset needs them."""
    kept = min(count, most or count)
    return [index * count // kept for index in range(kept)]


def row_count(batch: Mapping[str, Data]) -> int | None:
    """None if the inputs differ in their first size, as a sequence and its state do."""
    counts = {data.shape[:1] for data in batch.values()}
    return next(iter(counts.pop()), None) if len(counts) == 1 else None


def split(batch: Mapping[str, Data], size: int | None) -> list[list[ndarray]]:
    """The arguments of calls with up to `size` rows each, if the inputs have rows."""
    count = row_count(batch)
    if size is None or count is None:
        return [as_arrays(batch)]
    parts = (slice(start, start + size) for start in range(0, count, size))
    return [as_arrays({name: data[part] for name, data in batch.items()}) for part in parts]


def predict(block: Block, calls: Iterable[Sequence[ndarray]]) -> list[Data]:
    """Each output, with the rows of all the calls."""
    results = [tree.flatten(block(*arrays))[0] for arrays in calls]
    outputs = [[array.asnumpy() for array in parts] for parts in zip(*results, strict=True)]
    return [onp.concatenate([*map(onp.atleast_1d, x)]) if x[1:] else x[0] for x in outputs]


def _cast(name: str, data: Data, dtype: DType) -> Data:
    with onp.errstate(invalid="ignore"):
        cast = data.astype(dtype, copy=False)
    if dtype.kind != "f" and not onp.array_equal(cast, data):
        raise DTypeError(f"the input {name!r} is {dtype}, which cannot hold its data; see --dtype")
    return cast


def _warn_of_guess(shape: Shape, origin: str) -> None:
    warnings.warn(
        f"the files record no input shape, so this uses --shape {as_option(shape)}, {origin}; "
        "the model may have been trained on another",
        stacklevel=1,
    )


class Inputs:
    """What the command line says about the inputs of a model."""

    def __init__(self, opened: Opened, arguments: argparse.Namespace) -> None:
        self._opened, self._arguments, self._names = opened, arguments, opened.inputs
        self._shapes: dict[str, Shape] = self.by_name(arguments.shape, "--shape")
        self._dtypes: dict[str, DType] = self.by_name(arguments.dtype, "--dtype")
        self.images: list[Path] = []  # the files behind the rows of the batch, once it is read

    def by_name(self, pairs: Iterable[tuple[str, T]], what: str) -> dict[str, T]:
        """Values without a name go to the inputs that are left, in order."""
        found: dict[str, T] = {}
        for given, value in sorted(pairs, key=lambda pair: not pair[0]):
            name = given or next((name for name in self._names if name not in found), "")
            if name not in self._names or name in found:
                problem = f"an input {name!r}" if name and name not in found else "too many inputs"
                raise ArgumentError(f"{what} gives {problem}; the model has {self._names}")
            found[name] = value
        return found

    def dtype(self, name: str) -> DType:
        return self._dtypes[name] if name in self._dtypes else self._opened.dtype(name)

    def known_types(self) -> dict[str, ArrayType]:
        """Of the inputs whose shapes are given, or recorded in the file."""
        shapes = {x: self._shapes.get(x) or self._opened.recorded_shape(x) for x in self._names}
        return {name: ArrayType(x, self.dtype(name)) for name, x in shapes.items() if x is not None}

    def types(self) -> dict[str, ArrayType]:
        """Of all inputs. Some shapes, such as those of an RNN's states, follow from others."""
        types = self.known_types()
        if types and len(types) < len(self._names):
            types |= {value.name: kind for value, kind in self._opened.types(types).items()}
        unknown = [name for name in self._names if name not in types]
        if unknown and (example := self._opened.example_shape()):
            _warn_of_guess(example, "which fits the weights")
            return {unknown[0]: ArrayType(example, self.dtype(unknown[0]))}
        if unknown:
            flags = " ".join(f"--shape {name}=SIZES" for name in unknown)
            raise ArgumentError(f"the files do not record every input's shape; pass {flags}")
        return {name: types[name] for name in self._names}

    def random(self) -> dict[str, Data]:
        """Floats from 0 to 1, the same on every run. Integers are 1, a valid index or length."""
        draw = onp.random.default_rng(0).random
        return {
            name: (draw(shape) if dtype.kind == "f" else onp.ones(shape)).astype(dtype)
            for name, (shape, dtype) in self.types().items()
        }

    def read(self, sources: Sequence[str], most_images: int | None = None) -> dict[str, Data]:
        """The contents of `[NAME=]FILE`s. Several images make one batch."""
        arrays: list[tuple[str, Data | list[Path]]] = []
        images: dict[str, list[Path]] = {}
        for name, path in map(named_file, sources):
            if path.is_dir() or pictures.is_image(path):
                if name not in images:
                    arrays.append((name, images.setdefault(name, [])))
                images[name] += pictures.in_folder(path) if path.is_dir() else [path]
            else:
                arrays += self._arrays_in(path, name)
        if pictures.has_options(self._arguments) and not images:
            raise ArgumentError(
                "--mean, --std and --bgr are for images; arrays are used as they are"
            )
        found = self.by_name(arrays, "the data")
        if missing := [name for name in self._names if name not in found]:
            raise ArgumentError(f"there is no data for {missing}; give NAME=FILE for each input")
        batch = {}
        for name in self._names:
            data = found[name]
            if isinstance(data, list):
                self.images = [data[index] for index in spread(len(data), most_images)]
                data = pictures.read(self.images, self._image_shape(name), self._arguments)
            elif name in self._shapes and data.shape[1:] != self._shapes[name][1:]:
                raise ShapeError(
                    f"the data for {name!r} has shape {data.shape}, but --shape is "
                    f"{as_option(self._shapes[name])}"
                )
            if not data.size:
                raise ShapeError(f"the data for {name!r} has shape {data.shape}, so it is empty")
            batch[name] = data
        return self._converted(batch)

    def _arrays_in(self, path: Path, name: str) -> list[tuple[str, Data]]:
        content = params.load(path)
        if not isinstance(content, dict):
            return [(name, data) for data in (content if isinstance(content, list) else [content])]
        if len(content) == 1 and (name or not content.keys() & set(self._names)):
            return [(name, data) for data in content.values()]
        wanted = [name] if name else self._names
        if not content.keys() & set(wanted):
            raise FormatError(f"'{path}' holds {list(content)[:8]}; expected {wanted}")
        return [(key, content[key]) for key in wanted if key in content]

    def _image_shape(self, name: str) -> Shape:
        """The given one, or else the first image's, in color if the model takes that."""
        if given := self.known_types().get(name):
            return given.shape
        size = pictures.own_size(self.images[0])
        for shape in ((1, 3, *size), (1, 1, *size), (1, *size, 3)):
            if self._opened.fits({name: ArrayType(shape, self.dtype(name))}):
                _warn_of_guess(shape, "the first image's")
                return shape
        return self.types()[name].shape

    def _converted(self, batch: dict[str, Data]) -> dict[str, Data]:
        """In the dtypes that the model takes. Indices stay integers if it accepts those."""
        dtypes = {name: self.dtype(name) for name in batch}
        indices = {
            name: data.dtype
            for name, data in batch.items()
            if data.dtype.name in ("int32", "int64") and name not in self._dtypes
            if dtypes[name].kind == "f"
        }
        kept = dtypes | indices
        if indices and self._opened.fits({x: ArrayType(batch[x].shape, kept[x]) for x in batch}):
            dtypes = kept
        return {name: _cast(name, data, dtypes[name]) for name, data in batch.items()}
