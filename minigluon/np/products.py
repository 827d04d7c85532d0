"""Products of vectors, matrices and arrays of more dimensions."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from minigluon.core import methods
from minigluon.core.array import as_array, as_attribute, call, deliver, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.types import as_tuple
from minigluon.np.arguments import as_function, operands
from minigluon.ops.shape import cut, move_axis

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "outer",
    "polyval",
    "tensordot",
    "vdot",
]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

dot = as_function(methods.dot)


def matmul(a: Any, b: Any, out: ndarray | None = None) -> ndarray:
    """The matrix product, with the leading axes broadcast."""
    return deliver(as_array(a) @ as_array(b), out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> ndarray:
    """The sum product over (axes of `a`, axes of `b`), or the last of `a` and first of `b`."""
    axes = as_attribute(axes)
    if isinstance(axes, int) and axes >= 0:
        return call("tensordot_ends", *operands(a, b), axes=axes)
    if isinstance(axes, int) or len(axes) != 2:
        raise ArgumentError(f"axes is {axes}; expected a count, or the axes of both arrays")
    left, right = map(as_tuple, axes)
    return call("tensordot", *operands(a, b), a_axes_summed=left, b_axes_summed=right)


def inner(a: Any, b: Any) -> ndarray:
    """The sum product over the last axis of both."""
    a, b = operands(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def outer(a: Any, b: Any) -> ndarray:
    """The matrix a[i] b[j] of two flattened arrays."""
    return tensordot(as_array(a).flatten(), as_array(b).flatten(), 0)


def vdot(a: Any, b: Any) -> ndarray:
    """The sum product of two flattened arrays."""
    return as_array(a).flatten() @ as_array(b).flatten()


def kron(a: Any, b: Any) -> ndarray:
    """The Kronecker product: blocks of `b`, each scaled by an element of `a`."""
    return call("kron", *operands(a, b))


def einsum(*operands: Any, out: ndarray | None = None, optimize: Any = False) -> ndarray:
    """A sum of products over named axes, such as `einsum("ij,jk->ik", a, b)`.

    Axes may be numbered instead: `einsum(a, [0, 1], b, [1, 2], [0, 2])`. `optimize` has no effect:
    the two operands with the smallest product are always contracted first.
    """

    def spelled(axes: Sequence[Any]) -> str:
        return "".join("..." if axis is Ellipsis else _LETTERS[axis] for axis in axes)

    if len(operands) < 2:
        raise ArgumentError("einsum needs subscripts and at least one array")
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        subscripts, arrays = ",".join(map(spelled, operands[1::2])), operands[:-1:2]
        subscripts += f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return deliver(call("einsum", *map(as_array, arrays), subscripts=subscripts), out)


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> ndarray:
    """The cross product of vectors of 2 or 3 components; of two of 2, only the third component.

    The vectors lie along `axisa`, `axisb` and in the result `axisc`, or all along `axis`.
    """

    def components(vectors: ndarray, along: int) -> list[Any]:
        vectors = move_axis(vectors, along, -1)
        if vectors.shape[-1] not in (2, 3):
            raise ShapeError(f"cross: got vectors of {vectors.shape[-1]}; expected 2 or 3 values")
        return [cut(vectors, -1, i, i + 1).squeeze(-1) for i in range(vectors.shape[-1])]

    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = components(as_array(a), axisa), components(as_array(b), axisb)
    third: ndarray = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return third
    u, v = ([*w, call("full_like", w[0], fill_value=0)][:3] for w in (u, v))
    return call("stack", u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], third, axis=axisc)


def polyval(p: Any, x: Any) -> ndarray:
    """p[0] xⁿ + ... + p[n], by Horner's rule."""
    p, x = operands(p, x)
    y = call("full_like", x, fill_value=0)
    for index in range(len(p)):
        y = y * x + cut(p, 0, index, index + 1).squeeze(0)
    return y
