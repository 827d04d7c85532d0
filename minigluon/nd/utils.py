"""Making, saving and loading `NDArray`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from minigluon import np
from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, deliver, from_values, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import DTypeError
from minigluon.core.files import PathLike
from minigluon.formats import params
from minigluon.formats.validation import reading
from minigluon.graph.faces import plain
from minigluon.nd import sparse
from minigluon.nd.ndarray import FUNCTIONS, NDArray, face
from minigluon.nd.sparse_array import from_parts
from minigluon.npx import files
from minigluon.npx.files import adopted, to_dlpack_for_read, to_dlpack_for_write
from minigluon.ops.shape import move_axis
from minigluon.ops.sparse import Compressed

# fmt: off
__all__ = [
    "array", "concatenate", "empty", "from_dlpack", "from_numpy", "histogram", "load",
    "load_frombuffer", "moveaxis", "onehot_encode", "save", "to_dlpack_for_read",
    "to_dlpack_for_write", "zeros",
]
# fmt: on


def array(source_array: Any, ctx: Device | None = None, dtype: Any = None) -> NDArray:
    """A copy of the values. It is float32 unless they are a minigluon array or `dtype` is given.

    A sparse array, ours or SciPy's, stays sparse and keeps its dtype.
    """
    if sparse.is_sparse(source_array):
        return cast("NDArray", sparse.array(source_array, ctx, dtype))
    if dtype is None and not isinstance(source_array, ndarray):
        dtype = "float32"
    return face(from_values(plain(source_array), dtype, resolve_device(ctx)))


def zeros(
    shape: Any = None,
    ctx: Device | None = None,
    dtype: Any = "float32",
    stype: str | None = None,
    *,
    out: ndarray | None = None,
    **options: Any,
) -> Any:
    """An array of zeros, stored as "default", "csr" or "row_sparse"."""
    if stype in (None, "default"):
        return FUNCTIONS["zeros"](shape, ctx, dtype, out=out, **options)
    return deliver(sparse.zeros(stype, shape, ctx, dtype), out)


def empty(
    shape: Any, ctx: Device | None = None, dtype: Any = None, stype: str | None = None
) -> Any:
    """An array whose values are still to be written."""
    return zeros(shape, ctx, dtype, stype)


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """As `npx.from_numpy`."""
    return face(files.from_numpy(ndarray, zero_copy))


def from_dlpack(dlpack: Any) -> NDArray:
    """As `np.from_dlpack`."""
    return face(np.from_dlpack(dlpack))


def concatenate(arrays: Sequence[ndarray], axis: int = 0, always_copy: bool = True) -> Any:
    """The arrays joined along an axis. Without `always_copy`, a single one is returned itself."""
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    return FUNCTIONS["concat"](*arrays, dim=axis)


def histogram(a: ndarray, bins: Any = 10, range: Any = None) -> list[NDArray]:
    """[counts, edges], as `np.histogram` gives them."""
    return list(map(face, np.histogram(plain(a), plain(bins), range)))


def onehot_encode(indices: ndarray, out: NDArray) -> ndarray:
    """Fill each row of `out` with zeros and a one, in the column that `indices` names."""
    return deliver(FUNCTIONS["one_hot"](indices, out.shape[1], dtype=out.dtype), out)


def save(fname: PathLike, data: ndarray | Sequence[ndarray] | Mapping[str, ndarray]) -> None:
    """Write an array, a list of them or a dict of them by name, in MXNet's layout.

    A file named `*.safetensors` gets that format, which takes a dict only and is dense.
    """
    names = list(data) if isinstance(data, Mapping) else []
    arrays: list[Any] = [*data.values()] if isinstance(data, Mapping) else listed(data)
    if not all(isinstance(x, ndarray) for x in arrays) or not all(type(n) is str for n in names):
        raise DTypeError("nd.save takes a minigluon array, a list of them or a dict by name")
    keep_sparse = not params.is_safetensors(fname)
    values = [
        _checked_parts(x) if keep_sparse and sparse.is_sparse(x) else x.asnumpy() for x in arrays
    ]
    content = dict(zip(names, values, strict=True)) if isinstance(data, Mapping) else values
    params.save(fname, content, params.save_mxnet)


def _checked_parts(array: sparse.BaseSparseNDArray) -> Compressed:
    array.check_format(full_check=False)
    return array._parts


def _as_arrays(content: Any) -> Any:
    def convert(data: Any) -> Any:
        return from_parts(data) if isinstance(data, Compressed) else face(adopted(data))

    if isinstance(content, dict):
        return {name: convert(data) for name, data in content.items()}
    return list(map(convert, content if isinstance(content, list) else [content]))


def load(fname: PathLike) -> Any:
    """The list or dict of arrays in a file of MXNet's or of NumPy's."""
    return _as_arrays(params.load(fname, keep_sparse=True))


def load_frombuffer(buf: bytes) -> Any:
    """As `load`, from a file's bytes."""
    with reading("the buffer"):
        return _as_arrays(params.loads(bytes(buf), keep_sparse=True))


def moveaxis(tensor: ndarray, source: Any, destination: Any) -> NDArray:
    """The array with the axes `source` at the positions `destination`."""
    return face(move_axis(plain(tensor), as_attribute(source), as_attribute(destination)))
