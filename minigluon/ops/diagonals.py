"""The diagonals and triangles of matrices."""

from __future__ import annotations

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Op
from minigluon.core.sizes import min_size
from minigluon.ops.creation import tri
from minigluon.ops.elementwise import select
from minigluon.ops.shape import along, cut, move_axis


def _run(rows: int, columns: int, offset: int) -> tuple[int, int, int]:
    """The start, stop and step of a diagonal in the flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, max(min_size(rows - row, columns - column), 0)
    stop = start + length * (columns + 1) - columns if length else start  # never past the end
    return start, stop, columns + 1


def _diagonal(x: ndarray, offset: int, axis1: int, axis2: int) -> ndarray:
    matrices = move_axis(x, (axis1, axis2), (-2, -1))
    *batch, rows, columns = matrices.shape
    return cut(matrices.reshape(*batch, rows * columns), -1, *_run(rows, columns, offset))


def _diagflat(x: ndarray, k: int) -> ndarray:
    size = x.size + abs(k)
    subscript = along(0, *_run(size, size, k))
    flat = call("unslice", x.flatten(), subscript=subscript, shape=(size * size,))
    return flat.reshape(size, size)


def _diag(x: ndarray, k: int) -> ndarray:
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: the input has shape {x.shape}; expected a vector or a matrix")
    return _diagflat(x, k) if x.ndim == 1 else _diagonal(x, k, 0, 1)


_PLANE = {"offset": 0, "axis1": 0, "axis2": 1}
diagonal = Op("diagonal", attrs=_PLANE, formula=_diagonal, mxnet="_npi_diagonal")
diagflat = Op("diagflat", attrs={"k": 0}, formula=_diagflat, mxnet="_npi_diagflat")
diag = Op("diag", attrs={"k": 0}, formula=_diag, mxnet="_npi_diag")
trace = Op(
    "trace", attrs=_PLANE, formula=lambda x, **at: _diagonal(x, **at).sum(-1), mxnet="_npi_trace"
)


def _lower(x: ndarray, k: int) -> ndarray:
    """Where `x` is on or below its diagonal `k`. A vector stands for a square of equal rows."""
    if not x.ndim:
        raise ShapeError("an array of zero dimensions has no triangle")
    return tri(N=x.shape[-min(x.ndim, 2)], M=x.shape[-1], k=k, dtype="bool")


tril = Op(
    "tril", attrs={"k": 0}, formula=lambda x, k: select(_lower(x, k), x, 0), mxnet="_npi_tril"
)
triu = Op(
    "triu", attrs={"k": 0}, formula=lambda x, k: select(_lower(x, k - 1), 0, x), mxnet="_npi_triu"
)
