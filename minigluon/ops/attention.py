"""The matrix products of attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Rule, Spelling, Trait
from minigluon.core.types import INT64
from minigluon.ops.checks import expect_at_least, expect_shape
from minigluon.ops.creation import arange, coordinates
from minigluon.ops.elementwise import select


def _batch_dot(a: ndarray, b: ndarray, transpose_a: bool, transpose_b: bool) -> ndarray:
    if min(a.ndim, b.ndim) < 3 or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(
            f"batch_dot: got shapes {a.shape} and {b.shape}; expected matrices after the same "
            "batch axes. np.matmul broadcasts"
        )
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


batch_dot = Op(
    "batch_dot",
    attrs={"transpose_a": False, "transpose_b": False},
    formula=_batch_dot,
    mxnet=Spelling("batch_dot", {}, {"forward_stype": ANY_VALUE}),
    traits=Trait.CONTRACTION,
)


# Interleaved projections


def _part(x: ndarray, heads: int, index: int, count: int) -> ndarray:
    """One of `count` in (time, batch, heads × count × depth), as (batch × heads, time, depth)."""
    expect_at_least("heads", heads, 1)
    if x.ndim != 3 or x.shape[2] % (heads * count):
        raise ShapeError(
            f"the input has shape {x.shape}; expected (time, batch, features) with features for "
            f"{heads} heads of {count} equal parts"
        )
    time, batch, features = x.shape
    parts = x.reshape(time, batch * heads, count, features // (heads * count))
    return parts[:, :, index].swapaxes(0, 1)


def _scores(queries: ndarray, keys: ndarray) -> ndarray:
    return _batch_dot(queries * (1 / queries.shape[2] ** 0.5), keys, False, True)


def _context(x: ndarray, attention: ndarray, heads: int, count: int) -> ndarray:
    mixed = _batch_dot(attention, _part(x, heads, count - 1, count), False, False)
    return mixed.swapaxes(0, 1).reshape(mixed.shape[1], x.shape[1], x.shape[2] // count)


def _interleaved(kind: str, formula: Rule) -> None:
    name = f"interleaved_matmul_{kind}"
    Op(
        name,
        attrs={"heads": REQUIRED},
        formula=formula,
        mxnet=f"_contrib_{name}",
        traits=Trait.CONTRACTION,
    )


_interleaved("selfatt_qk", lambda x, heads: _scores(_part(x, heads, 0, 3), _part(x, heads, 1, 3)))
_interleaved("encdec_qk", lambda q, x, heads: _scores(_part(q, heads, 0, 1), _part(x, heads, 0, 2)))
_interleaved("selfatt_valatt", lambda x, attention, heads: _context(x, attention, heads, 3))
_interleaved("encdec_valatt", lambda x, attention, heads: _context(x, attention, heads, 2))


# Sliding windows, over (batch, time, heads, ...)


def _window(x: ndarray, dilation: ndarray, w: int, symmetric: bool) -> ndarray:
    """The steps that each step and head looks at: (time, heads, window)."""
    expect_at_least("w", w, 0)
    if x.ndim != 4:
        raise ShapeError(f"the input has shape {x.shape}; expected batch, time, heads and one more")
    expect_shape("dilation", dilation.type, x.shape[2:3])
    offsets: ndarray = arange(start=-w, stop=w * symmetric + 1, dtype="int64")
    return coordinates(x.shape[1:], 0) + dilation.astype(INT64)[:, None] * offsets


def _neighbours(x: ndarray, steps: ndarray) -> Iterator[ndarray]:
    """`x` as each place of the window sees it, with zeros beyond the sequence.

    One place at a time, so that inference never holds a copy of `x` for each.
    """
    inside = (steps >= 0) & (steps < x.shape[1])
    safe, heads = select(inside, steps, 0), coordinates(x.shape[2:3], 0)
    for place in range(steps.shape[2]):
        yield select(inside[..., place, None], x[:, safe[..., place], heads], 0)


def _window_scores(query: ndarray, key: ndarray, dilation: ndarray, **attrs: Any) -> ndarray:
    expect_shape("key", key.type, query.shape)
    keys = _neighbours(key, _window(query, dilation, **attrs))
    return call("stack", *((query * near).sum(3) for near in keys), axis=3)


def _window_context(score: ndarray, value: ndarray, dilation: ndarray, **attrs: Any) -> Any:
    steps = _window(value, dilation, **attrs)
    expect_shape("score", score.type, value.shape[:1] + steps.shape)
    return sum(
        score[..., place, None] * near for place, near in enumerate(_neighbours(value, steps))
    )


def _window_mask(score: ndarray, dilation: ndarray, lengths: ndarray, **attrs: Any) -> ndarray:
    steps = _window(score, dilation, **attrs)
    expect_shape("score", score.type, score.shape[:1] + steps.shape)
    expect_shape("valid_length", lengths.type, score.shape[:1])
    ends = lengths.astype(INT64)[:, None, None, None]
    valid = (steps >= 0) & (steps < ends) & (coordinates(score.shape, 1) < ends)
    return valid.astype(score.dtype)


def _windowed(kind: str, formula: Rule) -> None:
    name = f"sldwin_atten_{kind}"
    Op(name, attrs={"w": REQUIRED, "symmetric": True}, formula=formula, mxnet=f"_contrib_{name}")


_windowed("score", _window_scores)
_windowed("context", _window_context)
_windowed("mask_like", _window_mask)
