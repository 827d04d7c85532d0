"""Saving and loading arrays."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import from_values, ndarray
from minigluon.core.files import PathLike
from minigluon.formats import params

__all__ = ["load", "save", "savez"]


def save(file: PathLike, arr: ndarray) -> None:
    """Write one array in NumPy's npy format."""
    params.save_npy(file, arr.asnumpy())


def savez(file: PathLike, *args: ndarray, **kwds: ndarray) -> None:
    """Write arrays in NumPy's npz format. Those without a name are `arr_0`, `arr_1` and so on."""
    arrays = {f"arr_{index}": array for index, array in enumerate(args)}
    if clashes := arrays.keys() & kwds.keys():
        raise ValueError(f"the name {min(clashes)!r} is taken by an unnamed array")
    params.save_npz(file, {name: array.asnumpy() for name, array in (arrays | kwds).items()})


def load(file: PathLike) -> Any:
    """The array, list of arrays or dict of arrays in an npy, npz or MXNet `.params` file."""
    content = params.load(file)
    if isinstance(content, dict):
        return {name: from_values(data) for name, data in content.items()}
    return list(map(from_values, content)) if isinstance(content, list) else from_values(content)
