"""Eager operators on a GPU. Most run as graphs of one node; the rest need no compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon.backends.cuda.runtime.context import Context
from minigluon.backends.cuda.runtime.data import GpuData
from minigluon.compiler.backend import has_negative_zero
from minigluon.core.device import CPU
from minigluon.core.dispatch import evaluate
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.registry import OPS
from minigluon.core.state import state
from minigluon.core.subscripts import decode
from minigluon.core.types import BOOL, ArrayType, Data
from minigluon.graph.control_flow.rnn import rnn
from minigluon.ops import activation, creation, elementwise, indexing, reduction, standardization

# Composites that are worth compiling whole. The others run their parts one by one.
_WHOLE = (
    *(standardization.layer_norm, standardization.group_norm, standardization.instance_norm),
    *(reduction.mean, reduction.var, reduction.std, indexing.take, indexing.embedding, rnn),
    *(activation.gelu, activation.selu, activation.mish, activation.log_sigmoid),
    *(activation.softsign, elementwise.clip),
)
# Their subscripts often change with each call, and each value of an attribute would be traced.
_BY_VIEWS = indexing.slice_, indexing.unslice, indexing.scatter


def _is_worth_compiling(op: AnyOp) -> Callable[[Sequence[Data], Attrs], bool]:
    def test(arrays: Sequence[Data], attrs: Attrs) -> bool:
        if op in _BY_VIEWS:
            positions = arrays[2 if op is indexing.scatter else 1 :]
            # The gradient of a write through a mask has a size that depends on the data.
            has_mask = any(data.dtype == BOOL for data in positions)
            return bool(positions) and not (has_mask and state.recording)
        return bool(arrays) and not has_negative_zero(attrs)

    return test


def worth_compiling() -> dict[AnyOp, Callable[[Sequence[Data], Attrs], bool]]:
    """Make `Backend.eager`."""
    typed = [op for op in OPS.values() if op.infer and op.pure and not op.dynamic]
    return {op: _is_worth_compiling(op) for op in (*typed, *_WHOLE) if op is not elementwise.copy}


class CudaGpu:
    """The `Gpu` that `core` sees."""

    def __init__(self, context: Context) -> None:
        self.context, self.name = context, context.card.name

    def upload(self, values: Data) -> Any:
        return GpuData.of(self.context, values)

    def full(self, kind: ArrayType, value: Any) -> Any:
        return GpuData.full(self.context, kind, value)

    def from_dlpack(self, source: Any) -> Any:
        return GpuData.from_dlpack(self.context, source)

    def wait(self) -> None:
        with self.context.card:
            self.context.card.wait()

    def evaluate(self, op: AnyOp, arrays: Sequence[Data], attrs: Attrs) -> Any:
        """Fill or copy on the card, and take anything else through the host."""
        if op is elementwise.copy:
            return arrays[0].copy()
        has_positions = len(arrays) > 1 + (op is indexing.scatter)
        if op is creation.full or (op in _BY_VIEWS and not has_positions):
            (kind,) = op.result_types([ArrayType(x.shape, x.dtype) for x in arrays], attrs)
            if op is creation.full:
                return self.full(kind, evaluate(op, [], attrs | {"shape": ()}))
            key = decode(attrs["subscript"])
            if op is indexing.slice_:
                return arrays[0][key].copy()
            result = arrays[0].copy() if op is indexing.scatter else self.full(kind, 0)
            result[key] = arrays[-1]
            return result
        with CPU:
            results = op.results(evaluate(op, [*map(onp.asarray, arrays)], attrs))
        return op.bare([*map(self.upload, results)])
