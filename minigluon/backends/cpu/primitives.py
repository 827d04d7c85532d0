"""The GEMM operator, and the packed form in which it takes its second operand."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.backends.cpu.kernels.target import Dot, Target, group_of
from minigluon.compiler.primitives import assemble, internal_op, laid_out, padded_to, required
from minigluon.core.array import ndarray
from minigluon.core.op import Trait
from minigluon.core.sizes import is_static
from minigluon.core.subscripts import ELLIPSIS
from minigluon.core.types import (
    BFLOAT16_BITS,
    BOOL,
    FLOAT32,
    INT16,
    INT32,
    ArrayType,
    Data,
    rounded_up,
)
from minigluon.ops.creation import scalar_like
from minigluon.ops.quantized import LARGEST_PAIR
from minigluon.ops.shape import broadcast_to, cut, inverse_permutation, move_axis


def _gemm_type(
    a: ArrayType | Data, panels: ArrayType | Data, roles: str, columns: int
) -> ArrayType:
    outer = a.shape[: len(roles) - 1]
    batch = tuple(
        size for size, role in zip(outer, roles.replace("c", ""), strict=True) if role == "b"
    )
    count, depth, width, group = panels.shape[len(batch) :]
    assert panels.shape[: len(batch)] == batch and columns <= count * width
    assert depth * group == math.prod(a.shape[len(outer) :])
    at = roles.index("c")
    return ArrayType((*outer[:at], columns, *outer[at:]), Dot(a.dtype, panels.dtype).sums)


def _gemm(a: Data, panels: Data, roles: str, columns: int) -> Data:
    shape = _gemm_type(a, panels, roles, columns).shape
    if a.dtype == BFLOAT16_BITS:
        a, panels = ((x.astype(INT32) << 16).view(FLOAT32) for x in (a, panels))
    order = sorted(range(len(roles)), key=lambda axis: "brc".index(roles[axis]))
    outer = [axis - (axis > roles.index("c")) for axis in order[:-1]]
    batch, (count, depth, width, group) = math.prod(panels.shape[:-4]), panels.shape[-4:]
    left = a.transpose(*outer, *range(len(outer), a.ndim)).reshape(batch, -1, depth * group)
    right = panels.reshape(batch, count, depth, width, group).transpose(0, 2, 4, 1, 3)
    right = right.reshape(batch, depth * group, count * width)[..., :columns]
    sums: Data = left @ (right if a.dtype.kind == "f" else right.astype(onp.float64))
    return sums.reshape([shape[axis] for axis in order]).transpose(inverse_permutation(order))


# See `kernels.gemm.plan_gemm`. Panels are (batch..., panel, depth, column, group).
gemm = internal_op(
    "gemm", traits=Trait.GEMM, attrs=required("roles", "columns"), infer=_gemm_type, compute=_gemm
)


def _has_small_pairs(panels: Data) -> bool:
    sums = onp.add(panels[..., 0::2], panels[..., 1::2], dtype=INT16)
    return bool(sums.min() >= -LARGEST_PAIR and sums.max() <= LARGEST_PAIR)


_small_pairs = internal_op(
    "has_small_pairs", infer=lambda panels: ArrayType((), BOOL), compute=_has_small_pairs
)
# Its first input, but the call is repeated by direct methods unless the second is true. It counts
# as impure so that it stays in each call.
repeat_unless = internal_op(
    "repeat_unless", pure=False, infer=lambda x, holds: x, compute=lambda x, holds: x.copy()
)


def pack(b: ndarray, batch_axes: int, target: Target) -> ndarray:
    """Pack (batch..., depth..., columns) into the panels that `gemm` reads from front to back."""
    *outer, last, columns = b.shape
    width, group = target.panel_width(columns), group_of(b.dtype)
    whole, rest = divmod(columns, width) if is_static(columns) and group == 1 else (0, 0)
    if whole and rest:
        return _pack_ragged(b, batch_axes, whole, width)
    padded = (*outer, rounded_up(last, group), rounded_up(columns, width))
    b = padded_to(b, padded, len(padded) - 1 if group == 1 else None)
    b = b.reshape(*outer, b.shape[-2] // group, group, b.shape[-1] // width, width)
    n = len(outer)
    panels = laid_out(
        b.transpose(*range(batch_axes), n + 2, *range(batch_axes, n + 1), n + 3, n + 1)
    )
    panels = panels.reshape(*panels.shape[: batch_axes + 1], -1, width, group)
    if b.dtype.kind == "i" and target.dot.after_pairs:  # a node's word for it is not enough
        return repeat_unless(panels, _small_pairs(panels))
    return panels


def _pack_ragged(b: ndarray, batch_axes: int, whole: int, width: int) -> ndarray:
    """Pack `whole` panels and part of another, without making a padded copy first."""
    batch, depth, rest = b.shape[:batch_axes], b.shape[batch_axes:-1], b.shape[-1] - whole * width
    full = move_axis(
        cut(b, -1, 0, whole * width).reshape(*b.shape[:-1], whole, width), -2, batch_axes
    )
    zero, before = scalar_like(0, b), [(None, None, None)] * batch_axes
    pieces = {
        (*before, whole, ELLIPSIS, (rest, width, 1)): broadcast_to(
            zero, shape=(*batch, *depth, width - rest)
        ),
        (*before, whole, ELLIPSIS, (0, rest, 1)): cut(b, -1, whole * width, None),
        (*before, (0, whole, 1)): full,
    }
    shape = (*batch, whole + 1, *depth, width)
    panels = assemble(zero, *pieces.values(), shape=shape, regions=tuple(pieces))
    return laid_out(panels).reshape(*batch, whole + 1, -1, width, 1)
