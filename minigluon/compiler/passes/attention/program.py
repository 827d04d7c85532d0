"""The `attention` operator: what happens to the scores between some matmuls and others."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.primitives import COMBINERS, required
from minigluon.core.array import ndarray, wrap
from minigluon.core.op import Arrays, Op
from minigluon.core.types import ArrayType, Data, DType

BOUND_BITS = 20  # a number is called bounded if its magnitude is below 2 to this power


class Mask(NamedTuple):
    """The first maximum is of `fill` wherever `value` is not `shows`. These are values' numbers.

    Such scores add nothing to any result if `fill` is far below that maximum, and these are
    bounded: the outputs' matrices, the `factors`, and the reciprocals of the `divisors`. A factor
    is the same for all keys, or it is a product and stands for its two matrices.
    """

    value: int
    shows: bool
    fill: int
    factors: tuple[int, ...]
    divisors: tuple[int, ...]


class Stage(NamedTuple):
    """One pass over the keys. Values that it leaves for later ones are kept in slots."""

    products: dict[int, int]  # to be multiplied first, each into its slot
    loaded: dict[int, int]
    computed: list[int]
    stored: dict[int, int]
    reduction: int | None  # which the last stage lacks


@dataclass(frozen=True)
class ScoreProgram:
    """A program on arrays of (batch..., queries, keys). An instruction may also reduce the keys.

    Attributes:
        body: Its first inputs are the `products`, each of queries' and keys' features.
        follows_keys: For each input.
        sums_queries: Each output is multiplied by a matrix: along the keys, or else the queries.
    """

    body: PointwiseProgram
    products: int
    follows_keys: tuple[bool, ...]
    sums_queries: tuple[bool, ...]
    mask: Mask | None

    def operands(self, value: int) -> tuple[int, ...]:
        first = len(self.body.inputs)
        return self.body.instructions[value - first].operands if value >= first else ()

    def dtype(self, value: int) -> DType:
        return (*self.body.inputs, *(each.dtype for each in self.body.instructions))[value]

    def per_key(self) -> set[int]:
        """Find the values that differ from key to key."""
        found = {n for n, follows in enumerate(self.follows_keys) if follows}
        for n, each in enumerate(self.body.instructions, len(self.body.inputs)):
            if each.op not in COMBINERS and not found.isdisjoint(each.operands):
                found.add(n)
        return found

    def closure(self, values: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """List the values per key that it takes to compute some, up to those that are `known`."""
        pending, found, ends = list(values), set[int](), set(known)
        per_key = self.per_key()
        while pending:
            if (value := pending.pop()) in per_key and value not in found:
                found.add(value)
                pending += () if value in ends else self.operands(value)
        return sorted(found)

    def stages(self) -> list[Stage]:
        """Compute each value when it is first needed, and keep it for as long as it is."""
        first, body = len(self.body.inputs), self.body
        reductions = [n for n, x in enumerate(body.instructions, first) if x.op in COMBINERS]
        goals = [*map(self.operands, reductions), body.outputs]
        slots: dict[int, int] = {}
        stages = []

        def placed(values: Iterable[int]) -> dict[int, int]:
            new = [value for value in values if value not in slots]
            for value in new:
                slots[value] = min(set(range(len(slots) + 1)).difference(slots.values()))
            return {value: slots[value] for value in new}

        for number, reduction in enumerate([*reductions, None]):
            needed = self.closure(goals[number], slots)
            products = placed(n for n in needed if n < self.products)
            loaded = {n: slots[n] for n in needed if n in slots}
            at_hand = {*slots, *(n for n in needed if self._fits_slot(n))}
            later = [n for each in goals[number + 1 :] for n in each]
            kept = at_hand.intersection(self.closure(later, at_hand)) if later else {*body.outputs}
            for value in slots.keys() - kept:
                del slots[value]
            computed = [n for n in needed if n not in loaded]
            stages.append(Stage(products, loaded, computed, placed(sorted(kept)), reduction))
        stages[-1].loaded.update({n: slots[n] for n in slots if n not in stages[-1].stored})
        return stages

    def _fits_slot(self, value: int) -> bool:
        return value < len(self.body.inputs) or self.dtype(value).itemsize <= 4

    def slots(self) -> int:
        return 1 + max(n for x in self.stages() for n in (x.products | x.stored).values())


def _split(inputs: tuple[Data, ...], program: ScoreProgram) -> list[list[ndarray]]:
    arrays, ends = [*map(wrap, inputs)], 2 * program.products + len(program.sums_queries)
    return [arrays[: 2 * program.products], arrays[2 * program.products : ends], arrays[ends:]]


def _reference(*inputs: Data, program: ScoreProgram) -> list[Data]:
    factors, matrices, others = _split(inputs, program)
    values = [*(a @ b.mT for a, b in zip(factors[::2], factors[1::2], strict=True)), *others]
    for op, operands, dtype in program.body.instructions:
        attrs: dict[str, object] = {"axis": -1, "keepdims": True} if op in COMBINERS else {}
        attrs |= {"dtype": dtype.name} if "dtype" in op.attrs else {}
        values.append(op(*(values[index] for index in operands), **attrs))
    results = zip(program.body.outputs, program.sums_queries, matrices, strict=True)
    return [((values[n].mT if turns else values[n]) @ x)._data for n, turns, x in results]


def _types(*inputs: ArrayType, program: ScoreProgram) -> list[ArrayType]:
    pairs = zip(program.sums_queries, inputs[2 * program.products :], strict=False)
    return [x.with_shape((*inputs[turns].shape[:-1], x.shape[-1])) for turns, x in pairs]


# The inputs are the two factors of each product, the matrix of each output, and the program's other
# inputs. All but those have the whole batch shape, a row for each query or key, and features.
attention = Op[Arrays](
    "attention",
    attrs=required("program"),
    infer=_types,
    compute=_reference,
    outputs=lambda program: len(program.sums_queries),
    in_files=False,
)
