"""From a prefix, a folder or one of a model's files to both of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from minigluon.core.errors import ArgumentError

_SYMBOL_ENDINGS = ("-symbol.json", "_symbol.json", ".json")
_ARRAY_SUFFIXES = (".params", ".safetensors")
_EPOCH = re.compile(r"-(\d+)$")


class Files(NamedTuple):
    """At least one of the two is there."""

    symbol: Path | None
    params: Path | None


def _suffix(file: Path) -> str:
    return file.suffix.lower()


def _prefix(file: Path) -> str:
    if _suffix(file) == ".json":
        endings = (end for end in _SYMBOL_ENDINGS if file.name.lower().endswith(end))
        return file.name[: -len(next(endings))]
    return _EPOCH.sub("", file.stem)


def _epoch(file: Path) -> int:
    match = _EPOCH.search(file.stem)
    return int(match[1]) if match else -1


def _is_graph(file: Path) -> bool:
    """Whether a file is named like a symbol file, or is JSON that starts like one."""
    if file.name.lower().endswith(_SYMBOL_ENDINGS[0]) or _suffix(file) != ".json":
        return _suffix(file) == ".json"
    with file.open("rb") as content:
        return re.search(rb'"(nodes|arg_nodes|heads)"', content.read(4096)) is not None


class _Folder:
    def __init__(self, path: Path) -> None:
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else []
        files = [file for file in files if not file.name.startswith(".")]
        self.symbols = [file for file in files if _is_graph(file)]
        self.arrays = [file for file in files if _suffix(file) in _ARRAY_SUFFIXES]

    def params_of(self, symbol: Path, epoch: int | None) -> Path | None:
        """The last epoch with its prefix. A folder's only two files go together by any names."""
        found = [file for file in self.arrays if _prefix(symbol) in (_prefix(file), file.stem)]
        if not found and self.symbols == [symbol] and len(self.arrays) == 1:
            found = self.arrays
        if epoch is not None and epoch not in map(_epoch, found):
            raise FileNotFoundError(
                f"'{symbol}' has no parameters of epoch {epoch}; it has {_listed(found)}"
            )
        found = [file for file in found if epoch in (None, _epoch(file))]
        return max(found, key=_epoch, default=None)

    def symbol_of(self, params: Path) -> Path | None:
        found = [file for file in self.symbols if _prefix(file) in (_prefix(params), params.stem)]
        if not found and len(self.symbols) == 1:
            claimed = any(_prefix(file) == _prefix(self.symbols[0]) for file in self.arrays)
            found = [] if claimed else self.symbols
        return next(iter(found), None)


def _listed(files: Sequence[Path]) -> str:
    return ", ".join(file.name for file in files[:8]) + (", ..." if files[8:] else "") or "none"


def _symbol_file(path: Path) -> Path:
    """The one that has `path` as its prefix, or is alone in that folder."""
    for ending in _SYMBOL_ENDINGS:
        if (file := Path(f"{str(path).removesuffix('-')}{ending}")).is_file():
            return file
    if not path.is_dir():
        nearby = _Folder(path.parent).symbols
        others = f"; the folder has {_listed(nearby)}" if nearby else ""
        raise FileNotFoundError(f"there is no '{path}' or '{path}-symbol.json'{others}")
    inside = _Folder(path).symbols
    if len(inside) != 1:
        raise FileNotFoundError(f"expected one symbol file in '{path}'; it has {_listed(inside)}")
    return inside[0]


def find(model: str, params: Path | None = None, epoch: int | None = None) -> Files:
    """The files that `model` stands for. `params` or `epoch` choose its parameters."""
    path = Path(model).expanduser()
    if _suffix(path) == ".onnx":
        raise ArgumentError(f"'{path}' is ONNX, which minigluon writes but does not read")
    if path.is_file() and _suffix(path) != ".json" and params is None:
        if epoch is not None:
            raise ArgumentError(f"'{path}' is of one epoch already; give --epoch with the prefix")
        return Files(_Folder(path.parent).symbol_of(path), path)
    symbol = path if path.is_file() else _symbol_file(path)
    return Files(symbol, params or _Folder(symbol.parent).params_of(symbol, epoch))
