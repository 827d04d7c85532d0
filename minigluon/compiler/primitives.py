"""The few operators that kernels are made from. Passes rewrite all others into these and views.

Each has a NumPy reference like any operator, so a graph can be run at every stage.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as onp
from numpy.lib.stride_tricks import as_strided

from minigluon.backends.cpu.kernels.builder import BFLOAT16_BITS
from minigluon.backends.cpu.kernels.epilogue import Stage, Stages
from minigluon.backends.cpu.kernels.kernel import ceil_div
from minigluon.backends.cpu.kernels.target import WORD, Dot, Target
from minigluon.core.array import ndarray, wrap
from minigluon.core.op import REQUIRED, Op
from minigluon.core.subscripts import Subscript, decode
from minigluon.core.types import FLOAT32, INT32, ArrayType, Data, Shape, as_dtype
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.creation import scalar_like
from minigluon.ops.elementwise import cast, maximum, minimum
from minigluon.ops.shape import inverse_permutation

internal_op = functools.partial(Op, in_files=False)


def required(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, REQUIRED)


def _windows_type(
    x: ArrayType, start: Shape, count: Shape, stride: Shape, kernel: Shape, dilate: Shape
) -> ArrayType:
    for size, first, n, step, taps, gap in zip(
        x.shape[2:], start, count, stride, kernel, dilate, strict=True
    ):
        assert 0 <= first <= first + (n - 1) * step + (taps - 1) * gap < size
    return x.with_shape(x.shape[:2] + count + kernel)


def _windows(
    x: Data, start: Shape, count: Shape, stride: Shape, kernel: Shape, dilate: Shape
) -> Any:
    x = x[tuple(slice(first, None) for first in (0, 0, *start))]
    steps = [
        step * own
        for steps in (stride, dilate)
        for step, own in zip(steps, x.strides[2:], strict=True)
    ]
    return as_strided(x, x.shape[:2] + count + kernel, (*x.strides[:2], *steps))


# (batch, channels, ...) seen as (batch, channels, window positions..., taps...).
windows = internal_op(
    "windows",
    attrs=required("start", "count", "stride", "kernel", "dilate"),
    infer=_windows_type,
    compute=_windows,
    view=True,
)


def _assemble(
    fill: Data, *pieces: Data, shape: Shape, regions: tuple[Subscript, ...], **_: Any
) -> Data:
    result = onp.full(shape, fill)
    for piece, region in zip(pieces, regions, strict=True):
        result[decode(region)] = piece
    return result


# Disjoint pieces at their regions, and `fill` elsewhere: padding, concatenation and interleaving.
# Lowering has the pieces computed in place. `innermost` asks for an axis to be dense in memory.
assemble = internal_op(
    "assemble",
    attrs={**required("shape", "regions"), "innermost": None},
    infer=lambda fill, *pieces, shape, **_: fill.with_shape(shape),
    compute=_assemble,
)

# The same values with the `innermost` axis dense in memory, or if that is None, row-major.
laid_out = internal_op(
    "laid_out",
    attrs={"innermost": None},
    infer=lambda x, innermost: x,
    compute=lambda x, innermost: x.copy(),
)

round_to = internal_op(
    "round_to",
    attrs=required("dtype"),
    infer=lambda x, low, high, dtype: x.with_dtype(as_dtype(dtype)),
    compute=lambda x, low, high, dtype: onp.rint(onp.fmin(onp.fmax(x, low), high)),
)


# A cast of integers that the new dtype holds.
exact_cast = internal_op(
    "exact_cast", attrs=required("dtype"), infer=cast.infer, compute=cast.compute
)

# The bits of floats that are bfloat16 already.
upper_half = internal_op(
    "upper_half", infer=lambda x: x.with_dtype(BFLOAT16_BITS), compute=lambda x: x.view(INT32) >> 16
)

# `maximum` and `minimum` with a bound that is not NaN, which makes them one instruction.
at_least = internal_op("at_least", infer=maximum.infer, compute=onp.maximum)
at_most = internal_op("at_most", infer=minimum.infer, compute=onp.minimum)


def _product_type(a: Any, panels: Any, roles: str, columns: int) -> ArrayType:
    outer = a.shape[: len(roles) - 1]
    batch = tuple(
        size for size, role in zip(outer, roles.replace("c", ""), strict=True) if role == "b"
    )
    count, depth, width, group = panels.shape[len(batch) :]
    assert panels.shape[: len(batch)] == batch and columns <= count * width
    assert depth * group == math.prod(a.shape[len(outer) :])
    at = roles.index("c")
    return ArrayType((*outer[:at], columns, *outer[at:]), Dot(a.dtype, panels.dtype).sums)


def _product(a: Data, panels: Data, roles: str, columns: int) -> Data:
    shape = _product_type(a, panels, roles, columns).shape
    if a.dtype == BFLOAT16_BITS:
        a, panels = ((x.astype(INT32) << 16).view(FLOAT32) for x in (a, panels))
    order = sorted(range(len(roles)), key=lambda axis: "brc".index(roles[axis]))
    outer = [axis - (axis > roles.index("c")) for axis in order[:-1]]
    batch, (count, depth, width, group) = math.prod(panels.shape[:-4]), panels.shape[-4:]
    left = a.transpose(*outer, *range(len(outer), a.ndim)).reshape(batch, -1, depth * group)
    right = panels.reshape(batch, count, depth, width, group).transpose(0, 2, 4, 1, 3)
    right = right.reshape(batch, depth * group, count * width)[..., :columns]
    sums: Data = left @ (right if a.dtype == FLOAT32 else right.astype(onp.float64))
    return sums.reshape([shape[axis] for axis in order]).transpose(inverse_permutation(order))


# See `kernels.product.plan_product`. Panels are (batch..., panel, depth, column, group).
product = internal_op(
    "product", attrs=required("roles", "columns"), infer=_product_type, compute=_product
)


def padded_to(x: ndarray, shape: Shape, innermost: int | None = None) -> ndarray:
    """`x` with zeros after the end of its axes."""
    if shape == x.shape:
        return x
    region = tuple((0, size, 1) for size in x.shape)
    result: ndarray = assemble(
        scalar_like(0, x), x, shape=shape, regions=(region,), innermost=innermost
    )
    return result


def rounded_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def pack(b: ndarray, batch_axes: int, target: Target) -> ndarray:
    """(batch..., depth..., columns) as the panels that `product` reads from front to back."""
    *outer, last, columns = b.shape
    width, group = target.panel_width(columns), WORD // b.dtype.itemsize
    b = padded_to(b, (*outer, rounded_up(last, group), rounded_up(columns, width)))
    b = b.reshape(*outer, b.shape[-2] // group, group, b.shape[-1] // width, width)
    n = len(outer)
    panels: ndarray = laid_out(
        b.transpose(*range(batch_axes), n + 2, *range(batch_axes, n + 1), n + 3, n + 1)
    )
    return panels.reshape(*panels.shape[: batch_axes + 1], -1, width, group)


def stages_of(
    given: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
) -> tuple[list[Value], Stages]:
    """What elementwise nodes load, besides the `given` values, and their program."""
    made = [node.output for node in nodes]
    used = dict.fromkeys([*(value for node in nodes for value in node.inputs), *results])
    loaded = [value for value in used if value not in made and value not in given]
    number = {value: index for index, value in enumerate([*given, *loaded, *made])}.__getitem__
    program = Stages(
        tuple(value.type.dtype for value in (*given, *loaded)),
        tuple(Stage(n.op.name, tuple(map(number, n.inputs)), n.output.type.dtype) for n in nodes),
        tuple(map(number, results)),
    )
    return loaded, program


def _run_body(*inputs: Data, body: Graph) -> list[Data]:
    return [array._data for array in interpret(body, [wrap(data) for data in inputs])]


# What one kernel computes: elementwise nodes after a product, or around a reduction.
fused = internal_op(
    "fused",
    attrs=required("body"),
    infer=lambda *inputs, body: [value.type for value in body.outputs],
    compute=_run_body,
    outputs=lambda body: len(body.outputs),
)
