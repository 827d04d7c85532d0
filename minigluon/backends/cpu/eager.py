"""Generated kernels for eager operators: a large one runs as a graph of one node."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import compress, starmap
from typing import TYPE_CHECKING, Any

from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.op import Attrs, Op
from minigluon.core.state import state
from minigluon.core.types import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    ArrayType,
    Data,
    DType,
    Shape,
    memory_of,
    type_of,
)
from minigluon.graph.control_flow.body import zeros_of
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
    from minigluon.backends.cpu.executable import Executable

# Below these, NumPy has finished before a kernel has paid for its compilation.
_MANY_ELEMENTS = 4096
_HUGE = 1 << 17  # elements, for what takes NumPy few passes
_MANY_PRODUCTS = 1 << 18
_MANY_ROWS = 8  # to share the cost of packing the other operand


_size_of = operator.attrgetter("size")
_is_given = functools.partial(operator.is_not, None)

Test = Callable[[Sequence[Data]], bool]
Types = tuple[tuple[Shape, DType], ...]
Mask = tuple[bool, ...]


def _compiled(
    function: Callable[..., Sequence[ndarray]], types: Types, written: int = 0
) -> Executable:
    """The last results are stored over so many last inputs."""
    from minigluon.backends.cpu.executable import Executable  # noqa: PLC0415 (loads LLVM)

    graph = trace(function, starmap(ArrayType, types))
    return Executable(graph, written=range(len(types) - written, len(types)))


@functools.lru_cache(maxsize=512)
def _forward(op: Op, types: Types, attrs: tuple[Any, ...]) -> Executable:
    return _compiled(lambda *inputs: op.results(op(*inputs, **dict(attrs))), types)


@functools.lru_cache(maxsize=256)
def _backward(
    op: Op, types: Types, attrs: tuple[Any, ...], loose: Mask, housed: Mask
) -> Executable:
    """From the head, the results, the inputs and the homes, to the gradients without a home."""
    count, wanted = op.count_outputs(dict(attrs)), [*map(operator.or_, loose, housed)]

    def gradients(head: ndarray, *others: ndarray) -> list[Any]:
        heads = [head, *[None] * (count - 1)]
        inputs = others[count : count + len(wanted)]
        found = op.gradients(wanted, heads, others[:count], inputs, dict(attrs))
        pairs = zip(found, inputs, strict=True)
        found = [zeros_of(x.type) if dx is None else dx for dx, x in pairs]
        return [*compress(found, loose), *compress(found, housed)]

    return _compiled(gradients, types, sum(housed))


def _is_large(arrays: Sequence[Data]) -> bool:
    return sum(map(_size_of, arrays)) >= _MANY_ELEMENTS


def _is_huge(arrays: Sequence[Data]) -> bool:
    return arrays[0].size >= _HUGE and arrays[0].dtype == FLOAT32


def _is_large_product(arrays: Sequence[Data]) -> bool:
    a, b = arrays[:2]
    if a.size * b.size < _MANY_PRODUCTS:
        return False
    rows = math.prod(a.shape[:-1])
    return rows >= _MANY_ROWS and rows * b.size >= _MANY_PRODUCTS and b.ndim > 1


def _run_if(worthwhile: Test, op: Op, arrays: Sequence[Data], attrs: Attrs) -> Any:
    if not worthwhile(arrays) or arrays[0].dtype not in (FLOAT32, INT8, UINT8, INT32):
        return None
    executable = _forward(op, tuple(map(type_of, arrays)), tuple(attrs.items()))
    return op.bare(executable([*map(wrap, arrays)]))


def _gradients_at_once(
    worthwhile: Test,
    op: Op,
    wanted: Sequence[bool],
    heads: Sequence[ndarray | None],
    outputs: Sequence[ndarray],
    inputs: Sequence[ndarray],
    *,
    attrs: Attrs,
    homes: Sequence[ndarray | None],
) -> list[ndarray | None]:
    """A layer's gradients in one native call, which writes those of its weights in place."""
    data = [*map(memory_of, inputs)]
    is_usual = not (state.recording or state.reference or any(map(_is_given, heads[1:])))
    if not (is_usual and data[0].dtype == FLOAT32 and worthwhile(data)):
        return op.gradients(wanted, heads, outputs, inputs, attrs)
    housed = tuple([home is not None for home in homes])
    loose = tuple(map(operator.gt, wanted, housed))
    arrays: list[Any] = [heads[0], *outputs, *inputs, *compress(homes, housed)]
    types = tuple(map(type_of, map(memory_of, arrays)))
    found = iter(_backward(op, types, tuple(attrs.items()), loose, housed)(arrays))
    device = inputs[0].device
    pairs = zip(loose, homes, strict=True)
    return [wrap(next(found), Storage(device)) if is_loose else home for is_loose, home in pairs]


def install() -> None:
    """Fill the operators' `fast` and `fast_gradients` slots."""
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
    activation.relu.fast = functools.partial(_run_if, _is_huge)
    for op, test in (
        (convolution.convolution, _is_large),
        (linear.fully_connected, _is_large_product),
        (normalization.batch_norm_training, _is_large),
        (standardization.standardize, _is_huge),
        (pooling.pooling, _is_large),
        (activation.relu, _is_huge),
        (activation.softmax, _is_huge),
        (activation.log_softmax, _is_huge),
    ):
        op.fast_gradients = functools.partial(_gradients_at_once, test, op)
