"""Making, saving and loading `NDArray`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.core import tree
from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, from_values, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import DTypeError
from minigluon.core.files import PathLike
from minigluon.formats import params
from minigluon.graph.faces import plain
from minigluon.nd.ndarray import FUNCTIONS, NDArray, face, require_dense
from minigluon.npx import files
from minigluon.ops.shape import move_axis

__all__ = ["array", "concatenate", "empty", "load", "moveaxis", "save"]


def array(source_array: Any, ctx: Device | None = None, dtype: Any = None) -> NDArray:
    """A copy of the values. It is float32 unless they are a minigluon array or `dtype` is given."""
    if dtype is None and not isinstance(source_array, ndarray):
        dtype = "float32"
    return face(from_values(plain(source_array), dtype, resolve_device(ctx)))


def empty(
    shape: Any, ctx: Device | None = None, dtype: Any = None, stype: str | None = None
) -> Any:
    """An array whose values are still to be written."""
    require_dense(stype)
    return FUNCTIONS["zeros"](shape, ctx, dtype)


def concatenate(arrays: Sequence[ndarray], axis: int = 0) -> Any:
    """The arrays joined along an axis."""
    return FUNCTIONS["concat"](*arrays, dim=axis)


def save(fname: PathLike, data: ndarray | Sequence[ndarray] | Mapping[str, ndarray]) -> None:
    """Write an array, a list of them or a dict of them by name, in MXNet's layout.

    A file named `*.safetensors` gets that format, which takes a dict only.
    """
    names = list(data) if isinstance(data, Mapping) else []
    arrays: list[ndarray] = [*data.values()] if isinstance(data, Mapping) else listed(data)
    if not all(isinstance(x, ndarray) for x in arrays) or not all(type(n) is str for n in names):
        raise DTypeError("nd.save takes a minigluon array, a list of them or a dict by name")
    values = [x.asnumpy() for x in arrays]
    content = dict(zip(names, values, strict=True)) if isinstance(data, Mapping) else values
    params.save(fname, content, params.save_mxnet)


def load(fname: PathLike) -> Any:
    """The list or dict of arrays in a file of MXNet's or of NumPy's."""
    content = files.load(fname)
    arrays, structure = tree.flatten([content] if isinstance(content, ndarray) else content)
    return tree.unflatten(structure, map(face, arrays))


def moveaxis(tensor: ndarray, source: Any, destination: Any) -> NDArray:
    """The array with the axes `source` at the positions `destination`."""
    return face(move_axis(plain(tensor), as_attribute(source), as_attribute(destination)))
