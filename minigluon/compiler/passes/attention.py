"""Attention fusion: replaces matmul, softmax, matmul by a kernel that never stores the scores."""

from __future__ import annotations

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.pointwise import PointwiseProgram, pointwise_program
from minigluon.compiler.primitives import internal_op
from minigluon.core.array import ndarray, wrap
from minigluon.core.op import REQUIRED, AnyOp
from minigluon.core.sizes import is_static, same, surely_at_most
from minigluon.core.types import FLOAT32, ArrayType, Data
from minigluon.graph.ir import Value
from minigluon.graph.rewrite import Match, Rule
from minigluon.ops.activation import softmax
from minigluon.ops.linear import matmul
from minigluon.ops.shape import broadcast_to

_FEWEST_QUERIES = 4  # they are a vector's lanes
_LONGEST_CHAIN = 12


def _run_pointwise(program: PointwiseProgram, *inputs: ndarray) -> ndarray:
    values = list(inputs)
    for op, operands, dtype in program.instructions:
        attrs = {"dtype": dtype.name} if "dtype" in op.attrs else {}
        values.append(op(*(values[index] for index in operands), **attrs))
    return values[program.outputs[0]]


def _attention_reference(*inputs: Data, before: PointwiseProgram, after: PointwiseProgram) -> Data:
    (queries, keys, values, *others), count = map(wrap, inputs), len(before.inputs) - 1
    weights = softmax(_run_pointwise(before, queries @ keys.mT, *others[:count]))
    return (_run_pointwise(after, weights, *others[count:]) @ values)._data


def _attention_type(
    queries: ArrayType, _: ArrayType, values: ArrayType, *others: ArrayType, **attrs: object
) -> ArrayType:
    return queries.with_shape((*queries.shape[:-1], values.shape[-1]))


# `before` and `after` are pointwise programs on either side of the softmax.
attention = internal_op(
    "attention",
    attrs={"before": REQUIRED, "after": REQUIRED},
    infer=_attention_type,
    compute=_attention_reference,
)


def _pointwise_chain(
    device: Capabilities, match: Match, position: int, start: AnyOp, room: int = _LONGEST_CHAIN
) -> list[Match]:
    """Find the chain from a `start` node to an input, through single-use pointwise nodes."""
    source = match.source(position)
    if source is None or not room or source.node.output.type.dtype != FLOAT32:
        return []
    node = source.node
    if node.op is start:
        return [source]
    if device.is_fusible(node):
        for index, value in enumerate(node.inputs):
            if same(value.type, node.output.type) and (
                found := _pointwise_chain(device, source, index, start, room - 1)
            ):
                return [*found, source]
    return []


def _chain_program(chain: list[Match]) -> tuple[list[Value], PointwiseProgram]:
    nodes = [match.node for match in chain]
    return pointwise_program([nodes[0].output], nodes[1:], [nodes[-1].output])


def rule(device: Capabilities) -> Rule:
    def fuse_attention(match: Match) -> ndarray | None:
        weights = _pointwise_chain(device, match, 0, softmax)
        scores = _pointwise_chain(device, weights[0], 0, matmul) if weights else []
        if not scores:
            return None
        (queries, keys), values = scores[0].inputs, match.inputs[1]
        shape, result = weights[0].node.output.type.shape, match.node.output.type
        if (
            any(x.ndim < 2 or x.dtype != FLOAT32 or not x.size for x in (queries, keys, values))
            or weights[0].attrs["axis"] not in (-1, len(shape) - 1)
            or not same(result.shape[:-1], shape[:-1])
            or surely_at_most(shape[-2], _FEWEST_QUERIES - 1)
            or not is_static(queries.shape[-1], values.shape[-1])
            or not device.fits_attention(shape[-1], max(queries.shape[-1], values.shape[-1]))
        ):
            return None
        matrices = [
            broadcast_to(x, shape=shape[:-2] + x.shape[-2:]) for x in (queries, keys.mT, values)
        ]
        (early, before), (late, after) = _chain_program(scores), _chain_program(weights)
        others = [match.arrays[value] for value in (*early, *late)]
        return attention(*matrices, *others, before=before, after=after)

    return Rule((matmul,), fuse_attention)
