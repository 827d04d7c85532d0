"""Rules that merge `dequantize_weight` into its readers, so that no float copy of it is made."""

from __future__ import annotations

from minigluon.compiler.primitives import internal_op
from minigluon.core.array import ndarray, wrap
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import BOOL, FLOAT32, Data
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import linear, shape
from minigluon.ops.indexing import gather
from minigluon.ops.quantized_weights import dequantize_weight, restore_columns


def _in_floats(x: ndarray, *parts: ndarray) -> ndarray:
    weight = dequantize_weight(*parts, columns=x.shape[-1] if parts[2:] else None)
    return linear.fully_connected(x, weight, num_hidden=len(weight), no_bias=True, flatten=False)


def _reference(*inputs: Data) -> Data:
    return _in_floats(*map(wrap, inputs))._data


# x @ weight.T, of x and the inputs of `dequantize_weight`.
weight_only_dense = internal_op(
    "weight_only_dense",
    infer=lambda x, integers, *_: x.with_shape((*x.shape[:-1], integers.shape[0])),
    compute=_reference,
)


def _stored(match: Match, position: int) -> tuple[Match | None, list[ndarray]]:
    """The `dequantize_weight` behind an input, and its columns' spreads and means if it has any."""
    if columns := match.producer(position, restore_columns):
        return columns.producer(0, dequantize_weight), columns.inputs[1:]
    return match.producer(position, dequantize_weight), []


def _times(x: ndarray, match: Match, position: int) -> ndarray | None:
    """x times the transpose of an input, if that is a quantized weight."""
    weight, columns = _stored(match, position)
    if weight is None:
        return None
    if not columns:
        return weight_only_dense(x, *weight.inputs)
    spread, mean = columns
    y: ndarray = weight_only_dense(x * spread, *weight.inputs) + (x * mean).sum(-1, keepdims=True)
    return y


@rule(linear.fully_connected)
def merge_into_dense(match: Match) -> ndarray | None:
    x, _, *bias = match.inputs
    if not match.producer(1, dequantize_weight, restore_columns):
        return None
    kept, features = linear.dense_split(x.shape, match.attrs["flatten"])
    y = _times(x if x.ndim == len(kept) + 1 else x.reshape(*kept, features), match, 1)
    return y + bias[0] if bias and y is not None else y


@rule(linear.matmul)
def merge_into_product(match: Match) -> ndarray | None:
    """x @ table.T, as a tied output layer may be written."""
    (x, matrix), turned = match.inputs, match.producer(1, shape.transpose)
    if not (turned and matrix.ndim == 2 and x.ndim and x.dtype == FLOAT32):
        return None
    return _times(x, turned, 0) if turned.attrs["axes"] in (None, (1, 0), (-1, -2)) else None


@rule(gather)
def dequantize_after_lookup(match: Match) -> ndarray | None:
    (table, columns), positions = _stored(match, 0), match.inputs[-1]
    if table is None or match.attrs["subscript"] != (ARRAY,) or positions.dtype == BOOL:
        return None
    parts = (gather(x, positions.reshape(-1), **match.attrs) for x in table.inputs)
    integers, scales, *zeros = parts
    rows = dequantize_weight(integers, scales, *zeros, **table.attrs)
    rows = rows.reshape(match.node.output.type.shape)
    return restore_columns(rows, *columns) if columns else rows


@rule(weight_only_dense)
def dequantize_first(match: Match) -> ndarray:
    """For a back end without a kernel. It comes after the back end's own rules."""
    return _in_floats(*match.inputs)


MERGING = [merge_into_dense, merge_into_product, dequantize_after_lookup]
