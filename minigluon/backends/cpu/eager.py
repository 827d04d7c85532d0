"""Which eager calls are worth compiling. For smaller ones, NumPy finishes first."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from minigluon.compiler.backend import has_negative_zero, takes_number_as_input
from minigluon.core.op import AnyOp, Attrs, Trait
from minigluon.core.registry import OPS
from minigluon.core.subscripts import selected_shape
from minigluon.core.types import BOOL, FLOAT32, FLOAT64, INT8, INT32, UINT8, Data
from minigluon.graph.control_flow.rnn import rnn
from minigluon.ops import (
    activation,
    boxes,
    convolution,
    ctc,
    eager_fusion,
    elementwise,
    indexing,
    linear,
    multibox,
    normalization,
    pooling,
    quantized,
    quantized_ranges,
    reduction,
    regions,
    roi,
    shape,
    sort,
    standardization,
)
from minigluon.ops.image import filters, pixels

_MANY_LOGITS = 256  # few, since one call replaces a dozen operators
_MANY_ELEMENTS = 4096
_HUGE = 1 << 17  # elements, for what takes NumPy few passes
_VAST = 1 << 18  # for what it does in one, at the speed of memory
_MANY_PRODUCTS = 1 << 18
_MANY_ROWS = 8  # to share the cost of packing the other operand
_MANY_STEPS = 8
_FEW_SECTIONS = 4  # such as gates, and not the steps of a sequence
_FEW_SETTINGS = 8
_MOST_REMEMBERED = 1024
_DTYPES = (FLOAT32, FLOAT64, INT8, UINT8, INT32)

Test = Callable[[Sequence[Data], Attrs], bool | None]

_size_of = operator.attrgetter("size")


def _is_large(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return sum(map(_size_of, arrays)) >= _MANY_ELEMENTS and arrays[0].dtype in _DTYPES


def _from_size(op: AnyOp, least: int, *, of_all: bool = False) -> Test:
    """Make the test that an array, or with `of_all` a gather's result, has so many elements.

    Each setting of the attributes is compiled anew. So once there have been a few, as with a shift
    that is drawn for each call, only those that come back are.
    """
    seen: dict[object, None] = {}

    def test(arrays: Sequence[Data], attrs: Attrs) -> bool | None:
        if (_selected(arrays, attrs) if of_all else max(map(_size_of, arrays))) < least:
            return False
        if takes_number_as_input(op, arrays[0].dtype):
            return True
        setting = tuple([value for name, value in attrs.items() if name != "shape"])
        is_due = setting in seen or len(seen) < _FEW_SETTINGS
        if len(seen) >= _MOST_REMEMBERED:
            del seen[next(iter(seen))]
        seen[setting] = None
        return (is_due and not has_negative_zero(attrs)) or None

    return test


def _selected(arrays: Sequence[Data], attrs: Attrs) -> int:
    """Count the elements that a gather or its gradient moves by index arrays."""
    x, *positions = arrays
    if not positions or any(data.dtype == BOOL for data in positions):
        return 0
    if "shape" in attrs:
        return x.size
    return math.prod(selected_shape(attrs["subscript"], x.shape, [y.shape for y in positions]))


def _is_large_gemm(arrays: Sequence[Data], attrs: Attrs) -> bool:
    a, b = arrays[:2]
    if a.size * b.size < _MANY_PRODUCTS or a.dtype not in _DTYPES:
        return False
    rows = math.prod(a.shape[:-1])
    return rows >= _MANY_ROWS and rows * b.size >= _MANY_PRODUCTS and b.ndim > 1


def _is_large_convolution(arrays: Sequence[Data], attrs: Attrs) -> bool:
    x, weight = arrays[:2]
    products = x.size // max(math.prod(x.shape[1:2]), 1) * weight.size
    return _is_large(arrays, attrs) or (products >= _MANY_PRODUCTS and x.dtype in _DTYPES)


def _has_many_logits(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return arrays[0].size >= _MANY_LOGITS and arrays[0].dtype in (FLOAT32, FLOAT64)


def _is_large_lookup(arrays: Sequence[Data], attrs: Attrs) -> bool:
    positions, table = arrays
    elements = positions.size * math.prod(table.shape[1:])
    return elements >= _MANY_ELEMENTS or table.size >= _HUGE  # whose gradient may be row-sparse


# Each value of an attribute is traced anew, so these two leave out what may change at every call.


def _is_large_split(arrays: Sequence[Data], attrs: Attrs) -> bool:
    is_large = arrays[0].size >= _HUGE // 4 and arrays[0].dtype == FLOAT32
    return is_large and 1 < attrs["sections"] <= _FEW_SECTIONS


def _is_large_and_untempered(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return attrs["temperature"] == 1 and _is_large(arrays, attrs)


def _is_long_sequence(arrays: Sequence[Data], attrs: Attrs) -> bool:
    return arrays[0].shape[:1] >= (_MANY_STEPS,)


_LAYERS = (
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
    ctc.ctc_loss,
    roi.roi_align,
    roi.roi_winners,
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
    *(elementwise.power, elementwise.mod, elementwise.fmod, elementwise.floor_divide),
    *(elementwise.hypot, elementwise.arctan2, elementwise.logaddexp, elementwise.clip),
    *(reduction.var, reduction.std, reduction.cumsum, reduction.cumprod),
    *(shape.flip, shape.roll, shape.repeat, shape.tile, regions.pad),
    *(pixels.to_tensor, pixels.normalize, filters.resample, indexing.index_add),
)
_IN_ONE_PASS = (
    *(op for op in OPS.values() if Trait.POINTWISE in op.traits and op is not elementwise.copy),
    *(reduction.sum_, reduction.mean, reduction.max_, reduction.min_, shape.concatenate),
    *(reduction.argmax, reduction.argmin),
)
_FEWEST: dict[AnyOp, int] = {
    **dict.fromkeys(_IN_ONE_PASS, _VAST),
    **{form: _HUGE for op in _SLOW_IN_NUMPY for form in (op, *(op.scalar_forms or ()))},
    **dict.fromkeys((sort.argsort, sort.top_positions, multibox.anchor_matches), _MANY_ELEMENTS),
    boxes.survivors: _MANY_ELEMENTS // 4,
}
WORTH_COMPILING: dict[AnyOp, Test] = {
    **{op: _from_size(op, least) for op, least in _FEWEST.items()},
    indexing.gather: _from_size(indexing.gather, _HUGE // 4, of_all=True),
    indexing.unslice: _from_size(indexing.unslice, _MANY_ELEMENTS, of_all=True),
    **dict.fromkeys(_LAYERS, _is_large),
    convolution.convolution: _is_large_convolution,
    convolution.convolution_data_grad: _is_large_convolution,
    linear.fully_connected: _is_large_gemm,
    eager_fusion.activated_dense: _is_large_gemm,
    eager_fusion.cross_entropy: _has_many_logits,
    linear.matmul: _is_large_gemm,
    shape.split: _is_large_split,
    activation.masked_softmax: _is_large_and_untempered,
    activation.masked_log_softmax: _is_large_and_untempered,
    indexing.embedding: _is_large_lookup,
    rnn: _is_long_sequence,
}
