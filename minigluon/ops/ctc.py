"""Connectionist temporal classification: the probability of a text, over all its alignments.

A text of n labels is spelled as 2n + 1 slots, with a blank before, between and after the labels.
An alignment visits one slot per frame. It stays, moves to the next slot, or skips a blank that
lies between two different labels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as onp

from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import Op
from minigluon.core.types import INT64, ArrayType, Data
from minigluon.ops.checks import expect_float, expect_shape

_ATTRS = {"use_data_lengths": False, "use_label_lengths": False, "blank_label": "first"}


def _loss_type(x: ArrayType, labels: ArrayType, *lengths: ArrayType, **attrs: Any) -> ArrayType:
    check_choice("blank_label", attrs["blank_label"], "first", "last")
    if x.ndim != 3 or labels.ndim != 2 or labels.shape[0] != x.shape[1] or not x.shape[2]:
        raise ShapeError(
            f"the scores have shape {x.shape} and the labels {labels.shape}; "
            "expected (time, batch, classes) and (batch, length)"
        )
    names = [name for name in ("data_lengths", "label_lengths") if attrs[f"use_{name}"]]
    if len(lengths) != len(names):
        raise ArgumentError(
            f"got {len(lengths)} arrays of lengths; use_data_lengths and use_label_lengths "
            f"call for {len(names)}"
        )
    for name, array in zip(names, lengths, strict=True):
        expect_shape(name, array, x.shape[1:2])
    return expect_float("the input", x).with_shape(x.shape[1:2])


def _expect_between(name: str, values: Data, low: int, high: int) -> Data:
    outside = values[~((low <= values) & (values <= high))]
    if outside.size:
        raise ArgumentError(f"ctc_loss: {name} is {outside[0]:g}; expected {low} to {high}")
    return values.astype(INT64)


class _Lattice(NamedTuple):
    """Frames and slots beyond a sample's own have a `log_p` of -inf."""

    log_softmax: Data  # (time, batch, classes)
    classes: Data  # of each slot: (batch, slots)
    log_p: Data  # of each slot's class: (time, batch, slots)
    frames: Data  # (batch,)
    slots: Data  # (batch,)


def _lattice(x: Data, labels: Data, *lengths: Data, **attrs: Any) -> _Lattice:
    (time, batch, count), width = x.shape, labels.shape[1]
    blank, padding = (0, 0) if attrs["blank_label"] == "first" else (count - 1, -1)
    labels = onp.trunc(labels) if labels.dtype.kind == "f" else labels
    frames = lengths[0] if attrs["use_data_lengths"] else onp.full(batch, time)
    sizes = lengths[-1] if attrs["use_label_lengths"] else (labels != padding).cumprod(1).sum(1)
    frames = _expect_between("a length of the data", frames, 0, time)
    sizes = _expect_between("a length of the labels", sizes, 0, width)
    used = onp.arange(width) < sizes[:, None]
    classes = onp.full((batch, 2 * width + 1), blank)
    classes[:, 1::2][used] = _expect_between(
        "a label", labels[used], padding + 1, padding + count - 1
    )

    heard = (onp.arange(time)[:, None] < frames)[..., None]
    scores = onp.where(heard, x.astype(float), 0)
    scores -= scores.max(2, keepdims=True)
    scores -= onp.log(onp.exp(scores).sum(2, keepdims=True))
    inside = heard & (onp.arange(2 * width + 1) <= 2 * sizes[:, None])
    log_p = onp.where(inside, onp.take_along_axis(scores, classes[None], 2), -onp.inf)
    return _Lattice(scores, classes, log_p, frames, 2 * sizes + 1)


def _arrivals(log_p: Data, classes: Data, start_frames: Any, start_slots: Any) -> Data:
    """The log-probability of arriving at each slot in each frame, before that frame is heard.

    It has one frame more than `log_p`. A sample's alignments begin in its start slot or the next.
    """
    skip = onp.where(classes[:, 2:] != classes[:, :-2], 0, -onp.inf)
    offset = onp.arange(classes.shape[1]) - onp.reshape(start_slots, (-1, 1))
    opening = (offset == 0) | (offset == 1)
    arrivals = onp.full((len(log_p) + 1, *classes.shape), -onp.inf)
    for frame, now in enumerate(arrivals):
        if frame:
            now[:] = before = arrivals[frame - 1] + log_p[frame - 1]
            now[:, 1:] = onp.logaddexp(now[:, 1:], before[:, :-1])
            now[:, 2:] = onp.logaddexp(now[:, 2:], before[:, :-2] + skip)
        now[opening & (start_frames == frame)[:, None]] = 0
    return arrivals


def _forward(lattice: _Lattice) -> tuple[Data, Data]:
    """The arrivals from the start, and each text's log-probability."""
    zeros = onp.zeros_like(lattice.frames)
    arrivals = _arrivals(lattice.log_p, lattice.classes, zeros, zeros)
    # The alignments that could arrive at the last blank next are those that are complete.
    total = arrivals[lattice.frames, onp.arange(len(zeros)), lattice.slots - 1]
    return arrivals[:-1], total


def _loss(*arrays: Data, **attrs: Any) -> Any:
    total = _forward(_lattice(*arrays, **attrs))[1]
    return onp.where(total == -onp.inf, 0, -total)


def _shares(lattice: _Lattice) -> Data:
    """The share of alignments in which each frame has each class."""
    (time, batch, slots), (forward, total) = lattice.log_p.shape, _forward(lattice)
    mirrored = lattice.log_p[::-1, :, ::-1], lattice.classes[:, ::-1]
    from_the_end = _arrivals(*mirrored, time - lattice.frames, slots - lattice.slots)[:-1]
    backward = from_the_end[::-1, :, ::-1]
    total = onp.where(total == -onp.inf, 0, total)
    shares = onp.exp(forward + lattice.log_p + backward - total[:, None])
    of_classes = onp.zeros_like(lattice.log_softmax)
    for slot in range(slots):
        of_classes[:, onp.arange(batch), lattice.classes[:, slot]] += shares[:, :, slot]
    return of_classes


def losses_and_shares(*arrays: Data, **attrs: Any) -> tuple[Data, Data]:
    return _loss(*arrays, **attrs), _shares(_lattice(*arrays, **attrs))


def _slopes(*arrays: Data, **attrs: Any) -> Any:
    """A frame's shares sum to 1, or to 0 if it is padding or its text cannot be aligned."""
    shares = _shares(lattice := _lattice(*arrays, **attrs))
    return onp.exp(lattice.log_softmax) * shares.sum(2, keepdims=True) - shares


ctc_slopes = Op(
    "ctc_slopes", attrs=_ATTRS, infer=lambda x, *_, **__: x, compute=_slopes, in_files=False
)

ctc_loss = Op(
    "ctc_loss",
    attrs=_ATTRS,
    infer=_loss_type,
    compute=_loss,
    grad=[lambda dy, y, *inputs, **attrs: dy.reshape(-1, 1) * ctc_slopes(*inputs, **attrs)],
    mxnet=["CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"],
)
