"""Rules for recurrent steps, which concatenate a row with a state and split a matmul into gates."""

from __future__ import annotations

from minigluon.core.array import ndarray
from minigluon.core.op import Attrs
from minigluon.core.sizes import hint, same
from minigluon.core.subscripts import ELLIPSIS, Subscript, span_of
from minigluon.core.types import Shape
from minigluon.graph.constants import constant_values
from minigluon.graph.control_flow.loop import parts
from minigluon.graph.ir import Graph
from minigluon.graph.rewrite import Match, Rule, rewrite, rule
from minigluon.ops.elementwise import add
from minigluon.ops.indexing import slice_, unslice
from minigluon.ops.linear import fully_connected, matmul
from minigluon.ops.recurrent import affine
from minigluon.ops.shape import along, concatenate, cut, join, reshape


def _range_of(subscript: Subscript, shape: Shape) -> tuple[int, int, int] | None:
    """The axis, start and stop of a subscript that takes a run along one axis."""
    if subscript[:1] == (ELLIPSIS,):
        subscript = ((None, None, None),) * (len(shape) - len(subscript) + 1) + subscript[1:]
    if not all(isinstance(item, tuple) for item in subscript):
        return None
    spans = [*map(span_of, subscript, shape)]
    axes = [axis for axis, span in enumerate(spans) if not same(span, (0, 1, shape[axis]))]
    if len(axes) != 1:
        return None
    start, step, count = spans[axes[0]]
    return (axes[0], start, start + count) if step == 1 and count else None


@rule(add)
def concatenate_slice_gradients(match: Match) -> ndarray | None:
    """Turn a sum of neighbouring zero-padded slices into one concatenation, padded once."""
    shape, pieces = match.node.output.type.shape, []
    for source in (match.source(0, unslice), match.source(1, unslice)):
        if source is None or not same(source.node.output.type, match.node.output.type):
            return None
        span = _range_of(source.attrs["subscript"], shape)
        if span is None:
            return None
        pieces.append((span, source))
    ((axis, start, middle), left), (span, right) = sorted(pieces, key=lambda piece: hint(piece[0]))
    if not same(span[:2], (axis, middle)):
        return None
    joined = join([*_parts_along(axis, left), *_parts_along(axis, right)], axis)
    if same(joined.shape, shape):
        return joined
    return unslice(joined, subscript=along(axis, start, span[2]), shape=shape)


def _parts_along(axis: int, match: Match) -> list[ndarray]:
    joined = match.source(0, concatenate)
    return joined.inputs if joined and joined.attrs["dim"] == axis else match.inputs


RULES: list[Rule] = [concatenate_slice_gradients]


def split_matmuls(body: Graph, attrs: Attrs) -> Graph:
    """Split a loop body's matmuls, so that the columns that involve no state can be hoisted."""
    _, sequences, constants = parts(body.inputs, **attrs)
    fixed, ahead = (constant_values(body, known) for known in (constants, [*sequences, *constants]))
    producers = body.producers()

    @rule(fully_connected)
    def split_dense_of_concatenation(match: Match) -> ndarray | None:
        """Rewrite W [x, h] as W₁ x + W₂ h, whose first term can then leave the loop."""
        x, *weights = match.node.inputs
        joined, rank = producers.get(x), x.type.ndim
        if not (joined and joined.op is concatenate and fixed.issuperset(weights)):
            return None
        if joined.attrs["dim"] % rank != rank - 1 or (match.attrs["flatten"] and rank != 2):
            return None
        kinds = [part in ahead for part in joined.inputs]
        if sorted(kinds) != [False, True] or any(
            part.type.dtype != x.type.dtype or not part.type.size for part in joined.inputs
        ):
            return None
        (_, weight, *bias), edge = match.inputs, joined.inputs[0].type.shape[-1]
        halves = cut(weight, 1, None, edge), cut(weight, 1, edge, None)
        first, second = (
            affine(match.arrays[part], half, *(bias if is_ahead else ()))
            for part, half, is_ahead in zip(joined.inputs, halves, kinds, strict=True)
        )
        return first + second

    @rule(slice_)
    def slice_before_matmul(match: Match) -> ndarray | None:
        """Multiply only the columns that a slice reads, as h's share of [x, h]'s gradient."""
        kind = match.node.inputs[0].type
        span = _range_of(match.attrs["subscript"], kind.shape)
        if span is None or span[0] != kind.ndim - 1:
            return None

        def columns(user: Match, position: int) -> ndarray | None:
            term = user.source(position, add, matmul, reshape)
            if term is None or not same(term.node.output.type, kind):
                return None
            if term.node.op is matmul:
                a, b = term.inputs
                return a @ cut(b, 1, *span[1:]) if b.ndim == 2 else None
            first = columns(term, 0)
            if first is None or term.node.op is reshape:
                return first
            second = columns(term, 1)
            return None if second is None else first + second

        return columns(match, 0)

    return rewrite(body, [split_dense_of_concatenation, slice_before_matmul, *RULES])
