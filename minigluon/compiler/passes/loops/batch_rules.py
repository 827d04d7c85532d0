"""Batching rules, as in `vmap`: one call for all steps, whose operands have a new first axis.

A constant operand has no such axis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Op, Trait
from minigluon.core.sizes import same
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import normalize_axes
from minigluon.graph.ir import Node, Value
from minigluon.ops import indexing, shape
from minigluon.ops.convolution import convolution, convolution_data_grad, convolution_weight_grad
from minigluon.ops.elementwise import add
from minigluon.ops.linear import dense_split, fully_connected, matmul
from minigluon.ops.reduction import sum_


def _fold_steps(x: ndarray) -> ndarray:
    """Merge the axes of the steps and the batch."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _dense(node: Node, x: ndarray, *weights: ndarray) -> ndarray:
    kept, features = dense_split(node.inputs[0].type.shape, node.attrs["flatten"])
    rows = x.reshape(x.shape[0], *kept, features)
    return fully_connected(rows, *weights, **(node.attrs | {"flatten": False}))


def _matmul(node: Node, a: ndarray, b: ndarray) -> ndarray:
    return a @ b


def _convolution(node: Node, x: ndarray, *weights: ndarray) -> ndarray:
    return convolution(_fold_steps(x), *weights, **node.attrs)


def _data_gradient(node: Node, dy: ndarray, weight: ndarray) -> ndarray:
    rows = _fold_steps(dy)
    merged = (rows.shape[0], *node.attrs["shape"][1:])
    return convolution_data_grad(rows, weight, **(node.attrs | {"shape": merged}))


def _gather(node: Node, table: ndarray, positions: ndarray) -> ndarray:
    return indexing.gather(table, positions, **node.attrs)


def _transpose(node: Node, x: ndarray) -> ndarray:
    rank, axes = x.ndim - 1, node.attrs["axes"]
    order = range(rank)[::-1] if axes is None else axes
    return x.transpose([0, *(1 + axis % rank for axis in order)])


def _slice(node: Node, x: ndarray) -> ndarray:
    return indexing.slice_(x, subscript=((None, None, None), *node.attrs["subscript"]))


def _unslice(node: Node, x: ndarray) -> ndarray:
    subscript = ((None, None, None), *node.attrs["subscript"])
    return indexing.unslice(x, subscript=subscript, shape=(x.shape[0], *node.attrs["shape"]))


def _sum(node: Node, x: ndarray) -> ndarray:
    axes = tuple(1 + axis for axis in normalize_axes(node.attrs["axis"], x.ndim - 1))
    return sum_(x, **(node.attrs | {"axis": axes}))


def _reshape(node: Node, x: ndarray) -> ndarray:
    return x


def _concatenate(node: Node, *parts: ndarray) -> ndarray:
    rank = node.output.type.ndim
    length = next(x.shape[0] for x in parts if x.ndim > rank)
    stacks = [shape.broadcast_to(x, shape=(length, *x.shape[-rank:])) for x in parts]
    return shape.join(stacks, 1 + node.attrs["dim"] % rank)


def _pointwise(node: Node, *operands: ndarray) -> ndarray:
    rank = node.output.type.ndim
    aligned = [
        x.reshape(x.shape[0], *[1] * (rank - own.type.ndim), *own.type.shape)
        if x.ndim > own.type.ndim
        else x
        for x, own in zip(operands, node.inputs, strict=True)
    ]
    op: Op = node.op
    return op(*aligned, **node.attrs)


# Matmuls, convolutions and embeddings. Their data may vary from step to step, their weights not.
MATMUL_RULES: dict[AnyOp, Callable[..., ndarray]] = {
    fully_connected: _dense,
    matmul: _matmul,
    convolution: _convolution,
    convolution_data_grad: _data_gradient,
    indexing.gather: _gather,
}
# Each gives the right values in the right order, in any shape.
_BATCH_RULES: dict[AnyOp, Callable[..., ndarray]] = {
    **MATMUL_RULES,
    **dict.fromkeys((shape.reshape, shape.squeeze, shape.expand_dims, shape.flatten), _reshape),
    shape.transpose: _transpose,
    shape.concatenate: _concatenate,
    indexing.slice_: _slice,
    indexing.unslice: _unslice,
    sum_: _sum,
}


def can_batch(node: Node, constant: Collection[Value]) -> bool:
    if node.op is indexing.gather:
        return node.attrs["subscript"] == (ARRAY,) and node.inputs[0] in constant
    if node.op is indexing.unslice:
        return len(node.inputs) == 1
    if node.op in MATMUL_RULES:
        weights = node.inputs[1:]
        is_batched = node.op is matmul and weights[0].type.ndim > 2
        return not is_batched and all(value in constant for value in weights)
    return node.op in _BATCH_RULES or Trait.POINTWISE in node.op.traits


def apply_batched(node: Node, inputs: Sequence[ndarray], length: int) -> ndarray:
    result = _BATCH_RULES.get(node.op, _pointwise)(node, *inputs)
    wanted = (length, *node.output.type.shape)
    return result if same(result.shape, wanted) else result.reshape(wanted)


def _summed_matmul(node: Node, a: ndarray, b: ndarray) -> ndarray:
    """Sum a matmul over the steps, by merging them into its contracted axis."""
    a, b = shape.move_axis(a, 0, -2), shape.move_axis(b, 0, -3)
    return a.reshape(*a.shape[:-2], -1) @ b.reshape(*b.shape[:-3], -1, b.shape[-1])


def _summed_embedding_gradient(node: Node, dy: ndarray, positions: ndarray) -> ndarray:
    return indexing.unslice(dy, positions, **node.attrs)


def _summed_weight_gradient(node: Node, dy: ndarray, x: ndarray) -> ndarray:
    return convolution_weight_grad(_fold_steps(dy), _fold_steps(x), **node.attrs)


# Rules for operators whose operands both vary, and whose results are summed over the steps.
SUM_RULES: dict[AnyOp, Callable[..., ndarray]] = {
    matmul: _summed_matmul,
    convolution_weight_grad: _summed_weight_gradient,
    indexing.unslice: _summed_embedding_gradient,
}


def can_sum(node: Node) -> bool:
    if node.op is indexing.unslice:
        return bool(node.attrs["subscript"] == (ARRAY,))
    return node.op in SUM_RULES and len({x.type.ndim for x in (*node.inputs, node.output)}) == 1


def is_linear(node: Node) -> bool:
    """Whether the node is linear in its inputs, and so commutes with a sum over the steps."""
    if any(value.type.dtype != node.output.type.dtype for value in node.inputs):
        return False
    if node.op is indexing.unslice:
        return len(node.inputs) == 1
    return node.op.view or node.op in (add, sum_, shape.concatenate)
