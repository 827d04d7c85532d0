"""Operators on stacks: one call for the operands of all steps, which have a new first axis.

A constant operand has no such axis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Trait
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import normalize_axes
from minigluon.graph.ir import Node, Value
from minigluon.ops import indexing, shape
from minigluon.ops.convolution import convolution, convolution_data_grad, convolution_weight_grad
from minigluon.ops.elementwise import add
from minigluon.ops.linear import dense_split, fully_connected, matmul
from minigluon.ops.reduction import sum_


def _merged(x: ndarray) -> ndarray:
    """The steps and the batch as one axis."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _dense(node: Node, x: ndarray, *weights: ndarray) -> Any:
    kept, features = dense_split(node.inputs[0].type.shape, node.attrs["flatten"])
    rows = x.reshape(len(x), *kept, features)
    return fully_connected(rows, *weights, **(node.attrs | {"flatten": False}))


def _matmul(node: Node, a: ndarray, b: ndarray) -> Any:
    return a @ b


def _convolution(node: Node, x: ndarray, *weights: ndarray) -> Any:
    return convolution(_merged(x), *weights, **node.attrs)


def _data_gradient(node: Node, dy: ndarray, weight: ndarray) -> Any:
    rows = _merged(dy)
    merged = (len(rows), *node.attrs["shape"][1:])
    return convolution_data_grad(rows, weight, **(node.attrs | {"shape": merged}))


def _looked_up(node: Node, table: ndarray, positions: ndarray) -> Any:
    return indexing.gather(table, positions, **node.attrs)


def _transposed(node: Node, x: ndarray) -> Any:
    rank, axes = x.ndim - 1, node.attrs["axes"]
    order = range(rank)[::-1] if axes is None else axes
    return x.transpose([0, *(1 + axis % rank for axis in order)])


def _sliced(node: Node, x: ndarray) -> Any:
    return indexing.slice_(x, subscript=((None, None, None), *node.attrs["subscript"]))


def _unsliced(node: Node, x: ndarray) -> Any:
    subscript = ((None, None, None), *node.attrs["subscript"])
    return indexing.unslice(x, subscript=subscript, shape=(len(x), *node.attrs["shape"]))


def _summed(node: Node, x: ndarray) -> Any:
    axes = tuple(1 + axis for axis in normalize_axes(node.attrs["axis"], x.ndim - 1))
    return sum_(x, **(node.attrs | {"axis": axes}))


def _same_order(node: Node, x: ndarray) -> Any:
    return x


def _joined(node: Node, *parts: ndarray) -> Any:
    rank = node.output.type.ndim
    length = next(len(x) for x in parts if x.ndim > rank)
    stacks = [shape.broadcast_to(x, shape=(length, *x.shape[-rank:])) for x in parts]
    return shape.join(stacks, 1 + node.attrs["dim"] % rank)


def _elementwise(node: Node, *operands: ndarray) -> Any:
    rank = node.output.type.ndim
    aligned = [
        x.reshape(len(x), *[1] * (rank - own.type.ndim), *own.type.shape)
        if x.ndim > own.type.ndim
        else x
        for x, own in zip(operands, node.inputs, strict=True)
    ]
    return node.op(*aligned, **node.attrs)


# Products and embeddings, whose data may vary from step to step, and whose weights may not.
WEIGHTED: dict[AnyOp, Callable[..., ndarray]] = {
    fully_connected: _dense,
    matmul: _matmul,
    convolution: _convolution,
    convolution_data_grad: _data_gradient,
    indexing.gather: _looked_up,
}
# Each gives the right values in the right order, in any shape.
_STACKED: dict[AnyOp, Callable[..., ndarray]] = {
    **WEIGHTED,
    **dict.fromkeys((shape.reshape, shape.squeeze, shape.expand_dims, shape.flatten), _same_order),
    shape.transpose: _transposed,
    shape.concatenate: _joined,
    indexing.slice_: _sliced,
    indexing.unslice: _unsliced,
    sum_: _summed,
}


def can_stack(node: Node, constant: Collection[Value]) -> bool:
    if node.op is indexing.gather:
        return node.attrs["subscript"] == (ARRAY,) and node.inputs[0] in constant
    if node.op is indexing.unslice:
        return len(node.inputs) == 1
    if node.op in WEIGHTED:
        weights = node.inputs[1:]
        is_batched = node.op is matmul and weights[0].type.ndim > 2
        return not is_batched and all(value in constant for value in weights)
    return node.op in _STACKED or Trait.POINTWISE in node.op.traits


def stacked_result(node: Node, inputs: Sequence[ndarray], length: int) -> ndarray:
    function: Callable[..., ndarray] = _STACKED.get(node.op, _elementwise)
    result = function(node, *inputs)
    wanted = (length, *node.output.type.shape)
    return result if result.shape == wanted else result.reshape(wanted)


def _summed_matmul(node: Node, a: ndarray, b: ndarray) -> Any:
    """The steps join the axis that the product sums over."""
    a, b = shape.move_axis(a, 0, -2), shape.move_axis(b, 0, -3)
    return a.reshape(*a.shape[:-2], -1) @ b.reshape(*b.shape[:-3], -1, b.shape[-1])


def _summed_embedding_gradient(node: Node, dy: ndarray, positions: ndarray) -> Any:
    return indexing.unslice(dy, positions, **node.attrs)


def _summed_weight_gradient(node: Node, dy: ndarray, x: ndarray) -> Any:
    return convolution_weight_grad(_merged(dy), _merged(x), **node.attrs)


# Products of two stacks, summed over the steps.
SUMMED: dict[AnyOp, Callable[..., ndarray]] = {
    matmul: _summed_matmul,
    convolution_weight_grad: _summed_weight_gradient,
    indexing.unslice: _summed_embedding_gradient,
}


def can_sum(node: Node) -> bool:
    if node.op is indexing.unslice:
        return bool(node.attrs["subscript"] == (ARRAY,))
    return node.op in SUMMED and len({x.type.ndim for x in (*node.inputs, node.output)}) == 1


def is_linear(node: Node) -> bool:
    """Whether it gives for the sums of its inputs the sum of its results."""
    if any(value.type.dtype != node.output.type.dtype for value in node.inputs):
        return False
    if node.op is indexing.unslice:
        return len(node.inputs) == 1
    return node.op.view or node.op in (add, sum_, shape.concatenate)
