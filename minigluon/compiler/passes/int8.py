"""INT8 rules: quantize in fusible operators, and keep the result in the dtype that kernels use.

Where the dot product takes int16, that is how activations are stored. `exact_cast` gives them the
dtype that the graph says, and moves down the graph until it meets the cast that undoes it.
"""

from __future__ import annotations

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.primitives import at_most, exact_cast, round_to
from minigluon.core.array import ndarray
from minigluon.core.op import Arrays
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32, INT16, UINT8
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import activation, elementwise, quantized, shape
from minigluon.ops.creation import scalar_like
from minigluon.ops.pooling import pool_slides, pooling

_NAN_FREE_OPS = (
    *(OPS[name] for name in ("minimum_scalar", "maximum_scalar", "add")),
    *(activation.relu, shape.concatenate, pooling),
)


def _is_nan_free(match: Match) -> bool:
    """Whether a node's inputs follow from quantized convolutions alone, and so hold no NaN."""
    pending, seen = [match], {match.node}
    while pending:
        user = pending.pop()
        for position in range(len(user.node.inputs)):
            source = user.producer(position, quantized.quantized_convolution, *_NAN_FREE_OPS)
            if source is None:
                return False
            if source.node.op in _NAN_FREE_OPS and source.node not in seen:
                seen.add(source.node)
                pending.append(source)
    return True


@rule(quantized.quantize)
def quantize_before_max_pooling(match: Match) -> Arrays | None:
    """Move `quantize` above max pooling, where it fuses with the layer that made the values.

    Rounding keeps order, but NaN wins the pooling and then becomes the lowest integer.
    """
    pool = match.source(0, pooling)
    if pool is None or pool.attrs["pool_type"] != "max":
        return None
    if not (_has_no_empty_window(pool) and _is_nan_free(pool)):
        return None
    integers, scale = quantized.quantize(pool.inputs[0], match.inputs[1], **match.attrs)
    return pooling(integers, **pool.attrs), scale


def _unclipped(match: Match) -> tuple[ndarray, float | None]:
    """Skip a ReLU, which uint8's limits can do instead. Return its input, and any ceiling."""
    ceiling = None
    if (top := match.producer(0, OPS["minimum_scalar"])) and top.attrs["scalar"] > 0:
        match, ceiling = top, top.attrs["scalar"]
    floor = match.producer(0, activation.relu, OPS["maximum_scalar"])
    if floor and not floor.attrs.get("scalar") and floor.inputs[0].dtype == FLOAT32:
        return floor.inputs[0], ceiling
    return match.inputs[0].astype(FLOAT32, copy=False), ceiling


def _decompose_quantize(device: Capabilities) -> Rule:
    def decompose_quantize(match: Match) -> Arrays:
        (x, scale), dtype = match.inputs, match.node.output.type.dtype
        factor = (1 / scale).reshape(())
        low, high = (scalar_like(bound, x) for bound in quantized.limits(dtype))
        zero_point = match.attrs["zero_point"]
        if dtype == UINT8 and not zero_point:
            x, ceiling = _unclipped(match)
            high = high if ceiling is None else at_most(factor * ceiling, high)
        steps = x * factor + zero_point if zero_point else x * factor
        if device.int8_storage != INT16 or dtype.itemsize > 1:
            return round_to(steps, low, high, dtype=dtype.name), scale
        return exact_cast(round_to(steps, low, high, dtype="int16"), dtype=dtype.name), scale

    return Rule((quantized.quantize,), decompose_quantize)


@rule(elementwise.cast)
def skip_exact_cast(match: Match) -> ndarray | None:
    source, dtype = match.producer(0, exact_cast), match.node.output.type.dtype
    return source.inputs[0].astype(dtype, copy=False) if source else None


@rule(elementwise.cast)
def round_in_float(match: Match) -> ndarray | None:
    """Round without leaving float32: a depthwise convolution's operand need not be an integer."""
    source = match.source(0, round_to)
    if source and match.inputs[0].dtype.itemsize < 4 and match.node.output.type.dtype == FLOAT32:
        return round_to(*source.inputs, dtype="float32")
    return None


@rule(pooling, shape.concatenate, OPS["reshape"], shape.transpose)
def delay_exact_cast(match: Match) -> ndarray | None:
    sources = [match.producer(index, exact_cast) for index in range(len(match.node.inputs))]
    wide = [source.inputs[0] for source in sources if source]
    # The lowest int16 would stand for an empty window.
    has_gaps = match.node.op is pooling and not _has_no_empty_window(match)
    if len(wide) < len(sources) or len({x.dtype for x in match.inputs}) > 1 or has_gaps:
        return None
    return exact_cast(match.node.op(*wide, **match.attrs), dtype=match.inputs[0].dtype.name)


def _has_no_empty_window(match: Match) -> bool:
    """Whether every window holds some of the input."""
    axes = pool_slides(match.inputs[0].shape, **match.attrs)
    return all(max(axis.padding) < axis.kernel for axis in axes)


def rules(device: Capabilities) -> list[Rule]:
    return [_decompose_quantize(device), skip_exact_cast, round_in_float, delay_exact_cast]
