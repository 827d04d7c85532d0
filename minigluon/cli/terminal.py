"""Text for a terminal, in which a name from a file cannot move the cursor or start a line."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from minigluon.debug.table import Table


def printable(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(text: object = "") -> None:
    print(printable(text))


def complain(text: str) -> None:
    print(f"minigluon: {printable(' '.join(text.split()))}", file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{Table(header, [[printable(cell) for cell in row] for row in rows])}")


def with_size(path: Path) -> str:
    return f"{path} ({path.stat().st_size / 1000:,.1f} kB)"


def as_option(shape: Sequence[int]) -> str:
    """A shape as `--shape` takes it."""
    return ",".join(map(str, shape))
