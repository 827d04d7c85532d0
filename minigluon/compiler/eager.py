"""Generated kernels for eager operators: a large one runs as a graph of one node."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from minigluon.core.array import wrap
from minigluon.core.op import Attrs, Op
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8, ArrayType, Data
from minigluon.graph.tracer import trace
from minigluon.ops import (
    activation,
    convolution,
    elementwise,
    linear,
    normalization,
    pooling,
    quantized,
    quantized_ranges,
    standardization,
)

if TYPE_CHECKING:
    from minigluon.compiler.executable import Executable

# Below these, NumPy has finished before a kernel has paid for its compilation.
_MANY_ELEMENTS = 4096
_MANY_PRODUCTS = 1 << 18
_MANY_ROWS = 8  # to share the cost of packing the other operand


@functools.lru_cache(maxsize=512)
def _executable(op: Op, types: tuple[ArrayType, ...], attrs: tuple[Any, ...]) -> Executable:
    from minigluon.compiler.executable import Executable  # noqa: PLC0415 (loads LLVM)

    return Executable(trace(lambda *inputs: op.results(op(*inputs, **dict(attrs))), types))


def _is_large(arrays: Sequence[Data]) -> bool:
    return sum(data.size for data in arrays) >= _MANY_ELEMENTS


def _is_large_product(arrays: Sequence[Data]) -> bool:
    a, b = arrays[:2]
    if a.size * b.size < _MANY_PRODUCTS:
        return False
    rows = math.prod(a.shape[:-1])
    return rows >= _MANY_ROWS and rows * b.size >= _MANY_PRODUCTS and b.ndim > 1


def _run_if(
    worthwhile: Callable[[Sequence[Data]], bool], op: Op, arrays: Sequence[Data], attrs: Attrs
) -> Any:
    if not worthwhile(arrays) or arrays[0].dtype not in (FLOAT32, INT8, UINT8, INT32):
        return None
    types = tuple([ArrayType(data.shape, data.dtype) for data in arrays])
    return op.bare(_executable(op, types, tuple(attrs.items()))([wrap(data) for data in arrays]))


def install() -> None:
    """Fill the operators' `fast` slots."""
    for op in (
        convolution.convolution,
        convolution.convolution_data_grad,
        convolution.convolution_weight_grad,
        pooling.pooling,
        pooling.pool_winners,
        pooling.unpool,
        normalization.batch_norm,
        normalization.batch_norm_training,
        standardization.standardize,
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
    ):
        op.fast = functools.partial(_run_if, _is_large)
    for op in (linear.fully_connected, linear.matmul):
        op.fast = functools.partial(_run_if, _is_large_product)
