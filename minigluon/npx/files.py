"""Arrays to and from files, and from NumPy."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import from_values, ndarray, wrap
from minigluon.core.device import HOST, resolve_device
from minigluon.core.errors import DTypeError
from minigluon.core.files import PathLike
from minigluon.core.state import state
from minigluon.core.storage import Storage, placed
from minigluon.core.types import Data, as_dtype
from minigluon.formats import params
from minigluon.np.creation import from_dlpack

__all__ = [
    "from_dlpack",
    "from_numpy",
    "load",
    "save",
    "savez",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
]


def from_numpy(ndarray: Data, zero_copy: bool = True) -> ndarray:
    """A NumPy array as one of ours, with its dtype.

    With `zero_copy` the two share memory, if it is row-major and may be written to. If the
    default device is a GPU, this is a copy there.
    """
    if not isinstance(ndarray, onp.ndarray):
        raise DTypeError(f"expected a NumPy array, got {type(ndarray).__name__}; use np.array")
    fits = ndarray.flags.carray and ndarray.dtype == as_dtype(ndarray.dtype)
    if not (zero_copy and fits) or state.trace is not None or resolve_device().memory != HOST:
        return from_values(ndarray)
    data, storage = ndarray.view(onp.ndarray), Storage(resolve_device())
    storage.expose(data)
    return wrap(data, storage)


def to_dlpack_for_read(data: ndarray) -> Any:
    """A DLPack capsule that shares the array's memory."""
    return data.__dlpack__()


to_dlpack_for_write = to_dlpack_for_read


def save(file: PathLike, arr: ndarray) -> None:
    """Write one array in NumPy's npy format."""
    params.save_npy(file, arr.asnumpy())


def savez(file: PathLike, *args: ndarray, **kwds: ndarray) -> None:
    """Write arrays in NumPy's npz format. Those without a name are `arr_0`, `arr_1` and so on.

    A file named `*.safetensors` gets that format.
    """
    arrays = {f"arr_{index}": array for index, array in enumerate(args)}
    if clashes := arrays.keys() & kwds.keys():
        raise ValueError(f"the name {min(clashes)!r} is taken by an unnamed array")
    params.save(file, {name: array.asnumpy() for name, array in (arrays | kwds).items()})


def adopted(data: Data) -> ndarray:
    """Make an array of values that were just read, without a second copy of them."""
    if state.trace is not None:
        return from_values(data)
    return wrap(placed(data, device := resolve_device()), Storage(device))


def load(file: PathLike) -> Any:
    """The array, list of arrays or dict of arrays in an npy, npz, safetensors or MXNet file."""
    content = params.load(file)
    if isinstance(content, dict):
        return {name: adopted(data) for name, data in content.items()}
    return list(map(adopted, content)) if isinstance(content, list) else adopted(content)
