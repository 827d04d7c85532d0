"""Which eager calls are worth compiling. For smaller ones, NumPy finishes first."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from minigluon.core.op import AnyOp, Attrs
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8, Data
from minigluon.graph.control_flow.rnn import rnn
from minigluon.ops import (
    activation,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    quantized,
    quantized_ranges,
    shape,
    standardization,
)

_MANY_ELEMENTS = 4096
_HUGE = 1 << 17  # elements, for what takes NumPy few passes
_MANY_PRODUCTS = 1 << 18
_MANY_ROWS = 8  # to share the cost of packing the other operand
_MANY_STEPS = 8
_FEW_SECTIONS = 4  # such as gates, and not the steps of a sequence
_DTYPES = (FLOAT32, INT8, UINT8, INT32)

_size_of = operator.attrgetter("size")


def _is_large(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return sum(map(_size_of, arrays)) >= _MANY_ELEMENTS and arrays[0].dtype in _DTYPES


def _is_huge(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return any(data.size >= _HUGE and data.dtype == FLOAT32 for data in arrays)


def _is_large_gemm(arrays: Sequence[Data], attrs: Attrs) -> bool:
    a, b = arrays[:2]
    if a.size * b.size < _MANY_PRODUCTS or a.dtype not in _DTYPES:
        return False
    rows = math.prod(a.shape[:-1])
    return rows >= _MANY_ROWS and rows * b.size >= _MANY_PRODUCTS and b.ndim > 1


def _is_large_lookup(arrays: Sequence[Data], attrs: Attrs) -> bool:
    positions, table = arrays
    elements = positions.size * math.prod(table.shape[1:])
    return elements >= _MANY_ELEMENTS and table.dtype == FLOAT32


# Each value of an attribute is traced anew, so these two leave out what may change at every call.


def _is_large_split(arrays: Sequence[Data], attrs: Attrs) -> bool:
    is_large = arrays[0].size >= _HUGE // 4 and arrays[0].dtype == FLOAT32
    return is_large and 1 < attrs["sections"] <= _FEW_SECTIONS


def _is_large_and_untempered(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return attrs["temperature"] == 1 and _is_large(arrays, attrs)


def _is_long_sequence(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return arrays[0].shape[:1] >= (_MANY_STEPS,)


_LAYERS = (
    convolution.convolution,
    convolution.convolution_data_grad,
    convolution.convolution_weight_grad,
    pooling.pooling,
    pooling.pool_winners,
    pooling.unpool,
    normalization.batch_norm,
    normalization.batch_norm_training,
    standardization.standardize,
    standardization.layer_norm,
    standardization.group_norm,
    standardization.instance_norm,
    activation.gelu,
    activation.softmax,
    activation.log_softmax,
    elementwise.erf,
    quantized.quantized_convolution,
    quantized.quantized_fully_connected,
    quantized.quantize,
    quantized.convolution_sums,
    quantized.fully_connected_sums,
    quantized_ranges.contrib_quantize,
    quantized_ranges.contrib_quantize_v2,
    quantized_ranges.contrib_requantize,
)
_SLOW_IN_NUMPY = (
    *(activation.relu, activation.leaky_relu, activation.elu, activation.selu, elementwise.where),
    *(activation.sigmoid, activation.softrelu, activation.log_sigmoid, activation.mish),
)
WORTH_COMPILING: dict[AnyOp, Callable[[Sequence[Data], Attrs], bool]] = {
    **dict.fromkeys(_LAYERS, _is_large),
    linear.fully_connected: _is_large_gemm,
    linear.matmul: _is_large_gemm,
    **dict.fromkeys(_SLOW_IN_NUMPY, _is_huge),
    shape.split: _is_large_split,
    activation.masked_softmax: _is_large_and_untempered,
    activation.masked_log_softmax: _is_large_and_untempered,
    indexing.embedding: _is_large_lookup,
    rnn: _is_long_sequence,
}
