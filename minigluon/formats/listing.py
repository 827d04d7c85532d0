"""The text files that go with image datasets: a row to a line, with tabs between the fields."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike

Row = TypeVar("Row")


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
