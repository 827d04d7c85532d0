"""Sequences of different lengths: (time, batch, ...), or with axis 1 (batch, time, ...)."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import Op, Rule
from minigluon.core.types import INT64
from minigluon.ops.checks import expect_shape
from minigluon.ops.creation import coordinates
from minigluon.ops.elementwise import select


def _sequence_op(name: str, mxnet: str, whole: Rule, cut: Rule, **attrs: Any) -> Op:
    """`whole` serves without lengths. `cut` gets them shaped to broadcast over time and batch."""

    def formula(
        x: ndarray, *lengths: ndarray, use_sequence_length: bool, axis: int, **options: Any
    ) -> Any:
        check_choice("axis", axis, 0, 1)
        if x.ndim < 2:
            raise ShapeError(f"{name}: the input has shape {x.shape}; expected time and batch axes")
        if len(lengths) != bool(use_sequence_length):
            raise ArgumentError(f"{name} takes lengths if, and only if, use_sequence_length is set")
        if not lengths:
            return whole(x, axis)
        expect_shape(f"{name}: sequence_length", lengths[0].type, (x.shape[1 - axis],))
        ends = lengths[0].astype(INT64, copy=False)
        return cut(x, ends[:, None] if axis else ends[None], axis, **options)

    attrs |= {"use_sequence_length": False, "axis": 0}
    return Op(name, attrs=attrs, formula=formula, mxnet=mxnet)


def _where(test: ndarray, x: ndarray, value: float) -> ndarray:
    """`x` where `test`, which covers its first axes, holds, and otherwise `value`."""
    return select(test.reshape(test.shape + (1,) * (x.ndim - test.ndim)), x, value)


def _at_steps(x: ndarray, steps: ndarray, axis: int) -> ndarray:
    samples = coordinates(x.shape[:2], 1 - axis)
    return x[samples, steps] if axis else x[steps, samples]


def _mask(x: ndarray, ends: ndarray, axis: int, value: float) -> ndarray:
    return _where(coordinates(x.shape[:2], axis) < ends, x, value)


def _last(x: ndarray, ends: ndarray, axis: int) -> ndarray:
    return _where(ends > 0, _at_steps(x, select(ends > 0, ends - 1, 0), axis), 0).squeeze(axis)


def _reverse(x: ndarray, ends: ndarray, axis: int) -> ndarray:
    steps = coordinates(x.shape[:2], axis)
    return _at_steps(x, select(steps < ends, ends - 1 - steps, steps), axis)


sequence_mask = _sequence_op(
    "sequence_mask", "SequenceMask", lambda x, axis: x.copy(), _mask, value=0.0
)
sequence_last = _sequence_op(
    "sequence_last", "SequenceLast", lambda x, axis: x[:, -1] if axis else x[-1].copy(), _last
)
sequence_reverse = _sequence_op(
    "sequence_reverse",
    "SequenceReverse",
    lambda x, axis: x[:, ::-1] if axis else x[::-1],
    _reverse,
)
