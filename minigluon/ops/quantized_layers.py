"""MXNet's layers on triples of integers, min and max.

Each takes its tensors, then a min and a max for each quantized one, in the same order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op, Rule, Spelling, Trait
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8, Shape
from minigluon.ops import quantized, quantized_ranges as ranges
from minigluon.ops.attention import batch_dot
from minigluon.ops.checks import expect_dtype, expect_shape
from minigluon.ops.convolution import convolution, per_channel
from minigluon.ops.creation import scalar_like
from minigluon.ops.elementwise import select
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm
from minigluon.ops.pooling import pooling
from minigluon.ops.quantized_ranges import CALIBRATED, Triple, real, scale_of
from minigluon.ops.shape import concatenate, flatten, reshape, transpose

_INT32_STEPS = ranges.steps(INT32)


def _define(name: str, formula: Rule, like: Op | None = None, **more: Any) -> Op[Arrays]:
    """`_contrib_quantized_NAME`, with the attributes of the float operator `like`."""
    tolerated = like.spellings[0].tolerated if like else {}
    return Op[Arrays](
        f"contrib_quantized_{name}",
        attrs=(like.attrs if like else {}) | more,
        formula=formula,
        outputs=lambda enable_float_output=False, **_: 1 if enable_float_output else 3,
        mxnet=Spelling(f"_contrib_quantized_{name}", {}, tolerated),
        traits=Trait.QUANTIZED,
    )


def _triples(inputs: Sequence[ndarray], count: int) -> list[Triple]:
    if len(inputs) != 3 * count:
        raise ArgumentError(
            f"got {len(inputs)} arrays; expected {count} of integers, then a min and a max for each"
        )
    for integers in inputs[:count]:
        expect_dtype("a quantized input", integers.type, INT8, UINT8)
    return list(zip(inputs[:count], inputs[count::2], inputs[count + 1 :: 2], strict=True))


def _scale(triple: Triple) -> ndarray:
    return scale_of(triple[0].dtype, *triple[1:])


def _sums_triple(sums: ndarray, scale: ndarray) -> Triple:
    return sums, scale * -_INT32_STEPS, scale * _INT32_STEPS


def _with_weights(name: str, layer: Op, sums_of: Op, axis: int) -> Op[Arrays]:
    def formula(*inputs: ndarray, **attrs: Any) -> Triple:
        data, weight, *bias = _triples(inputs, 2 if attrs["no_bias"] else 3)
        sums, scale = sums_of(data[0], weight[0], **attrs), _scale(data) * _scale(weight)
        if not bias:
            return _sums_triple(sums, scale)
        expect_shape("the bias", bias[0][0].type, (sums.type.shape[axis],))
        # Where the bias is too many steps for int32, the steps get longer.
        largest = scale * (255.0 * 128 * math.prod(weight[0].shape[1:]))
        largest = largest + ranges.magnitude(*bias[0][1:])
        longer = call("maximum", scale, largest / (_INT32_STEPS * 0.999))
        shortened = quantized.quantize(sums.astype(FLOAT32), longer / scale, dtype="int32")[0]
        shift = quantized.quantize(real(*bias[0]), longer, dtype="int32")[0]
        sums = select(longer == scale, sums, shortened) + per_channel(shift, sums.ndim, axis)
        return _sums_triple(sums, longer)

    def weights(shape: Shape, **attrs: Any) -> list[Shape]:
        assert layer.weights is not None
        own = layer.weights(shape, **attrs)[: 1 if attrs["no_bias"] else 2]
        return [*own, *[(1,)] * (2 + 2 * len(own))]

    op = _define(name, formula, layer)
    op.weights = weights
    return op


quantized_conv = _with_weights("conv", convolution, quantized.convolution_sums, 1)
quantized_fully_connected = _with_weights(
    "fully_connected", fully_connected, quantized.fully_connected_sums, -1
)


def _keeping_range(name: str, function: Rule, like: Op | None = None, **more: Any) -> Op[Arrays]:
    def formula(*inputs: ndarray, **attrs: Any) -> Triple:
        ((integers, low, high),) = _triples(inputs, 1)
        return function(integers, **attrs), low.reshape(1).copy(), high.reshape(1).copy()

    op = _define(name, formula, like, **more)
    op.weights = lambda shape, **_: [(1,), (1,)]
    return op


def _pool(integers: ndarray, **attrs: Any) -> Any:
    check_choice("pool_type", attrs["pool_type"], "max", "avg")
    if attrs["pool_type"] == "max":
        return pooling(integers, **attrs)
    means = pooling(integers.astype(FLOAT32), **attrs)
    return quantized.quantize(means, ranges.number(1), dtype=integers.dtype.name)[0]


def _activate(integers: ndarray, act_type: str) -> ndarray:
    check_choice("act_type", act_type, "relu")
    return call("maximum", integers, scalar_like(0, integers))


quantized_pooling = _keeping_range("pooling", _pool, pooling)
quantized_act = _keeping_range("act", _activate, act_type="relu")
quantized_flatten = _keeping_range("flatten", flatten)
quantized_transpose = _keeping_range(
    "transpose", lambda integers, axes: transpose(integers, axes=axes or None), transpose
)
quantized_reshape = _keeping_range(
    "reshape",
    functools.partial(call, "classic_Reshape"),
    shape=(),
    reverse=False,
)
quantized_np_reshape = _keeping_range("np_reshape", reshape, reshape)
quantized_np_reshape.mxnet = Spelling("_npx_quantized_reshape", {}, {"order": ("C",)})


def _embedding(positions: ndarray, *table: ndarray, **attrs: Any) -> Triple:
    ((integers, low, high),) = _triples(table, 1)
    return embedding(positions, integers, **attrs), low.reshape(1).copy(), high.reshape(1).copy()


quantized_embedding = _define("embedding", _embedding, embedding)
quantized_embedding.weights = lambda shape, input_dim, output_dim: [
    (input_dim, output_dim),
    (1,),
    (1,),
]


def _concat(*inputs: ndarray, num_args: int, dim: int) -> Triple:
    """The parts move to the widest range, and are int8 if any of them is."""
    parts = _triples(inputs, num_args)
    dtype = UINT8 if all(part[0].dtype == UINT8 for part in parts) else INT8
    low = functools.reduce(OPS["minimum"], [part[1].reshape(1) for part in parts])
    high = functools.reduce(OPS["maximum"], [part[2].reshape(1) for part in parts])
    moved = [ranges.rounded(real(*part), dtype, low, high)[0] for part in parts]
    return concatenate(*moved, dim=dim), low.copy(), high.copy()


def _add(*inputs: ndarray, **calibration: Any) -> Triple:
    a, b = _triples(inputs, 2)
    expect_shape("the right operand", b[0].type, a[0].type.shape)
    if ranges.is_calibrated(**calibration):
        return ranges.to_triple(real(*a) + real(*b), "auto", **calibration)
    largest = ranges.magnitude(*a[1:]) + ranges.magnitude(*b[1:])
    return ranges.rounded(real(*a) + real(*b), INT32, -largest, largest)


def _product(name: str, on_integers: Rule, as_floats: Rule, like: Op | None = None) -> Op[Arrays]:
    """A product of two triples: floats, int8 with a calibrated range, or else exact int32."""

    def formula(
        *inputs: ndarray,
        enable_float_output: bool,
        min_calib_range: float | None,
        max_calib_range: float | None,
        **attrs: Any,
    ) -> Any:
        a, b = _triples(inputs, 2)
        calibration = {"min_calib_range": min_calib_range, "max_calib_range": max_calib_range}
        if enable_float_output:
            return (as_floats(a, b, **attrs),)
        if ranges.is_calibrated(**calibration):
            return ranges.to_triple(as_floats(a, b, **attrs), "int8", **calibration)
        sums = on_integers(a[0].astype(INT32), b[0].astype(INT32), **attrs)
        return _sums_triple(sums, _scale(a) * _scale(b))

    return _define(name, formula, like, **CALIBRATED, enable_float_output=False)


def _multiply(a: ndarray, b: ndarray) -> ndarray:
    expect_shape("the right operand", b.type, a.type.shape)
    return a * b


def _batch_dot(a: Triple, b: Triple, transpose_a: bool, transpose_b: bool) -> Any:
    if b[0].dtype == UINT8:  # no CPU multiplies unsigned bytes by unsigned bytes
        return batch_dot(real(*a), real(*b), transpose_a=transpose_a, transpose_b=transpose_b)
    left, right = a[0].mT if transpose_a else a[0], b[0].mT if transpose_b else b[0]
    return quantized.quantized_batch_dot(left, _scale(a), right, _scale(b))


def _batch_norm(
    integers: ndarray,
    *inputs: ndarray,
    min_calib_range: float | None,
    max_calib_range: float | None,
    **attrs: Any,
) -> Triple:
    """It always uses the stored statistics."""
    *parameters, low, high = inputs
    y = batch_norm(real(integers, low, high), *parameters, **attrs | {"use_global_stats": True})
    return ranges.to_triple(
        y, "int8", min_calib_range=min_calib_range, max_calib_range=max_calib_range
    )


quantized_concat = _define("concat", _concat, num_args=REQUIRED, dim=1)
quantized_elemwise_add = _define("elemwise_add", _add, **CALIBRATED)
quantized_elemwise_mul = _product(
    "elemwise_mul", _multiply, lambda a, b: _multiply(real(*a), real(*b))
)
quantized_batch_dot = _product("batch_dot", batch_dot, _batch_dot, batch_dot)
quantized_batch_norm = _define("batch_norm", _batch_norm, batch_norm, **CALIBRATED)
quantized_batch_norm.weights = lambda shape, axis, **_: [*[(shape[axis],)] * 4, (1,), (1,)]
