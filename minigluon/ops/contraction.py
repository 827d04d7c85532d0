"""Sums of products over named axes. Every contraction of two operands becomes one `matmul`."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Spelling, Trait
from minigluon.core.sizes import hint
from minigluon.core.types import Shape, as_tuple, normalize_axes, promote

Label: TypeAlias = "str | int"  # a letter, or the place from the right within an ellipsis


class _Term(NamedTuple):
    """An array with a label for each axis."""

    array: ndarray
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> Shape:
        return tuple(self.array.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[Label]) -> ndarray:
        order = [self.labels.index(label) for label in labels]
        return self.array if order == sorted(order) else self.array.transpose(order)

    def grouped(self, *groups: Sequence[Label]) -> ndarray:
        """With one axis for each group of labels."""
        array = self.ordered([label for group in groups for label in group])
        shape = tuple(math.prod(self.sizes(group)) for group in groups)
        return array if len(shape) == array.ndim and shape == array.shape else array.reshape(shape)

    def summed_to(self, needed: Collection[Label]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        kept = [label for label in self.labels if label in needed]
        return _Term(self.array.sum(axes), kept) if axes else self

    def without_repeats(self) -> _Term:
        """A label that stands twice selects the diagonal."""
        for first, second in itertools.combinations(range(len(self.labels)), 2):
            if self.labels[first] == self.labels[second]:
                if self.array.shape[first] != self.array.shape[second]:
                    label, shape = self.labels[first], self.array.shape
                    raise ShapeError(f"einsum: {label!r} names axes of different sizes in {shape}")
                rest = [x for axis, x in enumerate(self.labels) if axis not in (first, second)]
                diagonal = self.array.diagonal(0, first, second)
                return _Term(diagonal, [*rest, self.labels[first]]).without_repeats()
        return self


def _contract(a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
    """The product of two terms, summed over the labels that are not needed."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    outer = [batch] if batch else []
    left, right = a.grouped(*outer, rows, inner), b.grouped(*outer, inner, columns)
    product = left @ right if inner else left * right
    return _Term(product.reshape(a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def _labels(text: str, spanned: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-spanned if ellipsis else 0, 0), *after]


def _parse(subscripts: str, arrays: Sequence[ndarray]) -> tuple[list[_Term], list[Label]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, output)):
        raise ArgumentError(f"einsum: cannot read {subscripts!r}; expected the like of 'ij,jk->ik'")
    if len(texts) != len(arrays):
        raise ArgumentError(f"einsum: {subscripts!r} is for {len(texts)} arrays; got {len(arrays)}")
    terms = []
    for text, array in zip(texts, arrays, strict=True):
        terms.append(_Term(array, _labels(text, array.ndim - len(text.replace(".", "")))))
        if len(terms[-1].labels) != array.ndim:
            raise ShapeError(f"einsum: {text!r} does not name the axes of shape {array.shape}")
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    result = _labels(output, sum(isinstance(label, int) for label in counts))
    if len(set(result)) != len(result) or not set(result) <= set(counts):
        raise ArgumentError(f"einsum: the output of {subscripts!r} repeats or invents a label")
    return terms, result


def _einsum(*arrays: ndarray, subscripts: str) -> ndarray:
    dtype = promote(*(array.dtype for array in arrays))
    terms, result = _parse(subscripts, [array.astype(dtype, copy=False) for array in arrays])
    terms = [term.without_repeats() for term in terms]
    sizes: dict[Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.array.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if isinstance(label, str) else "..."
                raise ShapeError(f"einsum: {name!r} has the sizes {sizes[label]} and {size}")
    # An axis of size 1 that is to be broadcast might as well be absent.
    terms = [
        term.summed_to([x for x in term.labels if term.sizes([x]) == (sizes.get(x, 1),)])
        for term in terms
    ]

    def needed_besides(pair: tuple[int, int]) -> set[Label]:
        others = (term.labels for index, term in enumerate(terms) if index not in pair)
        return set(result).union(*others)

    def result_size(pair: tuple[int, int]) -> int:
        labels = {label for index in pair for label in terms[index].labels}
        return hint(math.prod(sizes.get(label, 1) for label in labels & needed_besides(pair)))

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _contract(terms[first], terms[second], needed_besides((first, second)))
        del terms[second]
    y = terms[0].summed_to(result).ordered(result)
    return y.astype(dtype, copy=y is arrays[0])


einsum = Op(
    "einsum",
    attrs={"subscripts": REQUIRED},
    formula=_einsum,
    mxnet=Spelling("_npi_einsum", {}, {"optimize": ANY_VALUE}, counts_inputs=True),
    traits=Trait.CONTRACTION,
)


def _tensordot(a: ndarray, b: ndarray, a_axes_summed: Shape, b_axes_summed: Shape) -> ndarray:
    left, right = normalize_axes(a_axes_summed, a.ndim), normalize_axes(b_axes_summed, b.ndim)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ShapeError(f"tensordot: axes {left} of {a.shape} and {right} of {b.shape} differ")
    shared = dict(zip(right, left, strict=True))
    first = _Term(a, list(range(a.ndim)))
    second = _Term(b, [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    return _contract(first, second, {*first.labels, *second.labels} - set(left)).array


tensordot = Op(
    "tensordot",
    attrs={"a_axes_summed": REQUIRED, "b_axes_summed": REQUIRED},
    formula=_tensordot,
    mxnet="_npi_tensordot",
    traits=Trait.CONTRACTION,
)
tensordot_ends = Op(
    "tensordot_ends",
    attrs={"axes": REQUIRED},
    formula=lambda a, b, axes: _tensordot(a, b, as_tuple(range(-axes, 0)), as_tuple(range(axes))),
    mxnet="_npi_tensordot_int_axes",
    traits=Trait.CONTRACTION,
)


def _kron(a: ndarray, b: ndarray) -> ndarray:
    ndim = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    left = a.reshape([size for own in outer for size in (own, 1)])
    right = b.reshape([size for own in inner for size in (1, own)])
    return (left * right).reshape([m * n for m, n in zip(outer, inner, strict=True)])


kron = Op("kron", formula=_kron, mxnet="_npi_kron")
