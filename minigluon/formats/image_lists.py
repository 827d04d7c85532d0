"""The text files that go with image datasets: a row to a line, with tabs between the fields."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as onp

from minigluon.core.errors import ArgumentError, FormatError, ShapeError
from minigluon.core.files import PathLike
from minigluon.core.types import Data

Row = TypeVar("Row")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_rows(path: PathLike, parse: Callable[[list[str]], Row], expected: str) -> list[Row]:
    """`parse(fields)` of each line that is not blank. It refuses a line with a `ValueError`."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"cannot read '{path}': save it as UTF-8 text ({error})") from None
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows.append(parse([field.strip() for field in line.rstrip().split("\t")]))
            except ValueError:
                raise FormatError(
                    f"cannot read '{path}': line {number} is {line[:200]!r}; expected {expected}, "
                    "separated by tabs"
                ) from None
    return rows


def _entry(fields: Sequence[Any]) -> tuple[str, Data]:
    *labels, path = fields
    if not labels or not isinstance(path, str | os.PathLike):
        raise ValueError(fields)
    return os.fspath(path), onp.array(labels, onp.float32).ravel()


def _listed_entry(fields: list[str]) -> tuple[str, Data]:
    # A spreadsheet quotes a path that has a comma, and some quote every field.
    fields = [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in fields]
    int(fields[0])  # a line without its number would otherwise lose its first label
    return _entry(fields[1:])


def image_entries(imglist: Any) -> list[tuple[str, Data]]:
    """Each image's path and labels, from a .lst file or from a list of `[label, ..., path]`."""
    if isinstance(imglist, str | os.PathLike):
        expected = "a whole number, one or more labels and a path"
        entries = read_rows(imglist, _listed_entry, expected)
        if not entries:
            raise FormatError(f"'{imglist}' is empty; expected {expected}")
        return entries
    try:
        return [_entry(fields) for fields in imglist]
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"imglist must name a .lst file or be a list of [label, path] ({error})"
        ) from None


def objects_in(label: Any) -> Data:
    """The rows of (class, x1, y1, x2, y2, ...) in a detection label, for boxes with an area.

    The label starts with the length of its header and that of each row.
    """
    numbers = onp.asarray(label, float).ravel()
    header, width = map(int, numbers[:2]) if numbers.size >= 2 else (0, 0)
    if not 2 <= header <= numbers.size or width < 5 or (numbers.size - header) % width:
        raise ShapeError(
            f"a label of {numbers.size} numbers starts with {numbers[:2].tolist()}; expected the "
            "length of its header, at least 2, and that of each object, at least 5"
        )
    rows = numbers[header:].reshape(-1, width)
    return rows.compress((rows[:, 1:3] < rows[:, 3:5]).all(1), 0)
