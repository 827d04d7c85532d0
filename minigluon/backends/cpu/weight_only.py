"""Dense layers whose weights stay in 8 or 4 bits until they are in registers."""

from __future__ import annotations

import numpy as onp

from minigluon.backends.cpu.kernels.target import Target
from minigluon.backends.cpu.kernels.weight_only import BYTE_RUN, NIBBLES, PLACE_VALUES
from minigluon.compiler.passes.weight_only import weight_only_dense
from minigluon.compiler.primitives import internal_op, laid_out, padded_to, required
from minigluon.core.array import ndarray
from minigluon.core.op import Trait
from minigluon.core.sizes import is_static
from minigluon.core.types import FLOAT32, INT8, INT32, ArrayType, Data, ceil_div, rounded_up
from minigluon.graph.rewrite import Match, Rule
from minigluon.ops.shape import concatenate


def _in_panels(runs: Data, width: int) -> Data:
    """(column, run, row) as (panel, run, row, column)."""
    whole = onp.pad(runs, [(0, -len(runs) % width), (0, 0), (0, 0)])
    return whole.reshape(-1, width, *runs.shape[1:]).transpose(0, 2, 3, 1)


def _panels_type(integers: ArrayType, *others: ArrayType, width: int) -> ArrayType:
    panels, length = ceil_div(integers.shape[0], width), integers.shape[1]
    if not others:
        return ArrayType((panels, ceil_div(length, BYTE_RUN), BYTE_RUN, width), INT8)
    return ArrayType((panels, length, 2 * integers.shape[2] // NIBBLES + 1, width), INT32)


def _pack(integers: Data, *others: Data, width: int) -> Data:
    if not others:
        whole = onp.pad(integers, [(0, 0), (0, -integers.shape[1] % BYTE_RUN)])
        return _in_panels(whole.reshape(len(whole), -1, BYTE_RUN), width)
    scales, zeros = others
    both = (scales.view(INT32) + 8) & -16 | zeros & 15
    words = onp.ascontiguousarray(integers).view(INT32)
    return _in_panels(onp.concatenate([words, both[..., None]], 2), width)


def _unpacked(panels: Data) -> Data:
    """The floats that panels stand for, as (depth, columns). Those of 8 bits lack their scales,
    and those of 4 have a row for the zero points after each group.
    """
    if panels.dtype != INT8:
        words, both = panels[:, :, :-1, None], panels[:, :, -1:]
        numbers = words >> 4 * onp.arange(NIBBLES, dtype=INT32)[:, None] & 15
        numbers *= onp.array(PLACE_VALUES, INT32)[:, None]
        rows = numbers.reshape(*panels.shape[:2], -1, panels.shape[-1]), -(both & 15)
        panels = onp.concatenate(rows, 2).astype(FLOAT32) * (both & -16).view(FLOAT32)
    columns = onp.moveaxis(panels, 0, -2).astype(FLOAT32)
    return columns.reshape(-1, len(panels) * panels.shape[-1])


# From the inputs of `dequantize_weight` to the layout of `kernels/weight_only.py`.
pack_weight = internal_op(
    "pack_weight",
    traits=Trait.INFALLIBLE,
    attrs=required("width"),
    infer=_panels_type,
    compute=_pack,
)
# `gemm` for such panels. The last axis of its first input is the whole depth.
widening_gemm = internal_op(
    "widening_gemm",
    traits=Trait.GEMM,
    attrs=required("roles", "columns"),
    infer=lambda a, panels, roles, columns: a.with_shape((*a.shape[:-1], columns)),
    compute=lambda a, panels, roles, columns: a @ _unpacked(panels)[:, :columns],
)

place_fractions = internal_op(
    "place_fractions",
    traits=Trait.INFALLIBLE,
    attrs=required("length"),
    infer=lambda length: ArrayType((length,), FLOAT32),
    compute=lambda length: 1 / onp.resize(PLACE_VALUES, length).astype(FLOAT32),
)


def _for_nibbles(x: ndarray, group: int) -> ndarray:
    """The rows as `NibbleMicrokernel` reads them."""
    groups = x.reshape(*x.shape[:-1], x.shape[-1] // group, group)
    scaled = groups * place_fractions(length=group)
    both = concatenate(scaled, groups.sum(-1, keepdims=True), dim=x.ndim)
    return both.reshape(*x.shape[:-1], groups.shape[-2] * (group + 1))


def rule(target: Target) -> Rule:
    def multiply_narrow_weights(match: Match) -> ndarray | None:
        """Weights that may change would have to be packed on each call, so they are left out."""
        x, integers, scales, *zeros = match.inputs
        step = 2 * integers.shape[2] if zeros else BYTE_RUN
        is_fixed = all(map(match.is_constant, range(1, len(match.inputs))))
        if not (is_fixed and x.size and integers.size and is_static(x.shape[-1])) or step % NIBBLES:
            return None
        columns = integers.shape[0]
        weights = [integers, scales, *zeros] if zeros else [integers]
        panels = pack_weight(*weights, width=target.panel_width(columns))
        x = padded_to(x, (*x.shape[:-1], rounded_up(x.shape[-1], step)), x.ndim - 1)
        x = _for_nibbles(x, step) if zeros else x
        roles = "r" * (x.ndim - 1) + "c"
        y = widening_gemm(laid_out(x, innermost=x.ndim - 1), panels, roles=roles, columns=columns)
        return y if zeros else y * scales

    return Rule((weight_only_dense,), multiply_narrow_weights)
