"""Operators that make, rearrange or join arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.types import INT64, ArrayType, Axes, as_tuple, normalize_axes
from minigluon.formats.onnx.builder import Builder, Extent, Inexpressible, Layout, Tensor, product
from minigluon.formats.onnx.table import add_rules, writes


def _decoded(shape: Sequence[Any], codes: Sequence[Any]) -> list[Extent]:
    """The sizes that the codes of `reshape` stand for. A -1 stays, unless it is part of a split."""
    old, remaining, sizes = iter(shape), iter(codes), list[Any]()
    for code in remaining:
        if isinstance(code, Tensor) or code >= -1:
            sizes.append(code)
            next(old, None)
        elif code == -6:
            first, second, whole = next(remaining), next(remaining), next(old)
            pairs = (first, second), (second, first)
            sizes += [_quotient(whole, other) if size == -1 else size for size, other in pairs]
        elif code == -4:
            sizes += old
        elif code == -3:
            next(old)
        else:
            sizes.append(next(old) if code == -2 else next(old) * next(old))
    return sizes


def _quotient(whole: Any, part: Any) -> Any:
    return whole / part if isinstance(whole, Tensor) or isinstance(part, Tensor) else whole // part


@writes("reshape")
def _reshape(g: Builder, y: Layout, x: Tensor, newshape: Any, reverse: bool) -> Tensor:
    if y.sizes.count(None) <= (0 not in y.sizes):
        return x.reshape([-1 if size is None else size for size in y.sizes])
    step = -1 if reverse else 1
    sizes = _decoded(x.shape[::step], as_tuple(newshape)[::step])[::step]
    return x.reshape(
        [new if size is None else size for size, new in zip(y.sizes, sizes, strict=True)]
    )


@writes("squeeze")
def _squeeze(g: Builder, y: Layout, x: Tensor, axis: Axes) -> Tensor:
    if axis is None and x.sizes.count(1) != x.ndim - len(y.sizes):
        raise Inexpressible("without axes, on sizes that may or may not be 1")
    axes = normalize_axes(axis, x.ndim)
    return x.squeeze(*(each for each in axes if axis is not None or x.sizes[each] == 1))


@writes("transpose")
def _transpose(g: Builder, y: Layout, x: Tensor, axes: Axes) -> Tensor:
    return x.transpose(normalize_axes(axes, x.ndim)[:: -1 if axes is None else 1])


@writes("broadcast_with")
def broadcast_with(g: Builder, y: Layout | None, x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = g("Expand", x, g("Shape", other))
    return x


@writes("arange")
def _arange(g: Builder, y: Layout, start: Any, stop: Any, step: Any, dtype: str) -> Tensor:
    """The steps are counted, because a runtime that adds them up would drift."""
    bounds = start, stop, step
    if all(isinstance(x, int) or (isinstance(x, Tensor) and x.dtype == INT64) for x in bounds):
        return g("Range", *bounds)
    first, end, stride = (g.tensor(x, float) for x in bounds)
    return first + stride * g.range(g("Ceil", (end - first) / stride).cast(INT64)).cast(float)


def _parts_fit(x: ArrayType, axis: int, sections: int, indices: Sequence[int]) -> bool:
    return bool(sections and x.size and x.ndim)


@writes("split", fits=_parts_fit)
def _split(g: Builder, y: Layout, x: Tensor, axis: int, sections: int, **_: Any) -> list[Tensor]:
    return g.several("Split", [x.dtype] * sections, x, axis=axis, num_outputs=sections)


_PAD_MODES = ("constant", "edge", "reflect")


def _pad_fits(x: ArrayType, widths: Any, mode: str, values: Any, odd: bool) -> bool:
    """ONNX has one constant for all sides, and mirrors only once."""
    if mode not in _PAD_MODES or odd or x.dtype.kind != "f" or len(widths) != x.ndim or not x.size:
        return False
    narrow = all(max(pair) < size for pair, size in zip(widths, x.shape, strict=True))
    return (mode != "reflect" or narrow) and len({*sum(values or (), ())}) <= 1


@writes("pad", fits=_pad_fits)
def _pad(g: Builder, y: Layout, x: Tensor, widths: Any, mode: str, values: Any, **_: Any) -> Tensor:
    value = x.like(values[0][0] if values and mode == "constant" else 0)
    return g("Pad", x, [pair[side] for side in (0, 1) for pair in widths], value, mode=mode)


add_rules(
    {
        "full": lambda g, y, shape, value, dtype: g.full(as_tuple(shape), value, y.dtype),
        "broadcast_to": lambda g, y, x, shape: g("Expand", x, as_tuple(shape)),
        "flatten": lambda g, y, x: g("Flatten", x) if x.ndim else x.reshape([1, 1]),
        "expand_dims": lambda g, y, x, axis: x.unsqueeze(*normalize_axes(axis, len(y.sizes))),
        "concatenate": lambda g, y, *parts, dim: g(
            "Concat", *(part.cast(y.dtype) for part in parts), axis=dim
        ),
        "shape_array": lambda g, y, x: g("Shape", x),
    }
)
add_rules(
    {
        "classic_depth_to_space": lambda g, y, x, block_size: g(
            "DepthToSpace", x, blocksize=block_size
        ),
        "classic_space_to_depth": lambda g, y, x, block_size: g(
            "SpaceToDepth", x, blocksize=block_size
        ),
    },
    fits=lambda x, **_: x.dtype.kind == "f",
)


def flat(x: Tensor) -> Tensor:
    return x.reshape([-1 if None in x.sizes else product(x.sizes)])
